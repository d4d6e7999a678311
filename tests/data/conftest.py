import json

import pytest


@pytest.fixture
def saved(tmp_path):
    """Write bytes as they are, text as UTF-8 and anything else as JSON, and give the path."""

    def save(content, name="file.txt"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
