"""The built-in recipes' values that have been tuned since a release, so that its commands still mean its runs."""

from collections.abc import Mapping
from typing import Any

from mia.config.recipes import FOLDER, RecipeFile

_SELF_CRITICAL = {"epochs": 6, "lr": 1e-4}
UNSPLICED = {"consensus": 128, "consensus_temperature": 0.7, "consensus_floor": 0, "consensus_splices": 0}


def former_values(file: RecipeFile, release: str, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run's `saved` keys that `file` gave it in that release, and would give no longer."""
    former: dict[str, Any] = {}
    if (release, saved.get("size"), saved.get("objective")) == ("0.1.0", "small", "scst"):
        former |= _SELF_CRITICAL
    if release in ("0.3.0", "0.4.0") and FOLDER / "best-small-mia.toml" in (path for path, _ in file.layers):
        former |= UNSPLICED
    return {key: value for key, value in former.items() if saved.get(key) == value}
