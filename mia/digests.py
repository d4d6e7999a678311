"""Short names for values, the same on every machine and in every release."""

import hashlib
import json
from typing import Any


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
