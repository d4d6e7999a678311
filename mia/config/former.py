"""The built-in recipes' values that have been tuned since a release, so that its commands still mean its runs."""

from collections.abc import Mapping
from typing import Any

from mia.config.recipes import FOLDER, RecipeFile

_SELF_CRITICAL = {"epochs": 6, "lr": 1e-4}
_NO_VOTE = {"consensus_concepts": 0}
UNSPLICED = {"consensus": 128, "consensus_temperature": 0.7, "consensus_floor": 0, "consensus_splices": 0, **_NO_VOTE}
_BEST_SMALL_MIA: dict[str, Mapping[str, Any]] = {"0.3.0": UNSPLICED, "0.4.0": UNSPLICED, "0.5.0": _NO_VOTE}


def former_values(file: RecipeFile, release: str, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run's `saved` keys that `file` gave it in that release, and would give no longer."""
    former: dict[str, Any] = {}
    if (release, saved.get("size"), saved.get("objective")) == ("0.1.0", "small", "scst"):
        former |= _SELF_CRITICAL
    if FOLDER / "best-small-mia.toml" in (path for path, _ in file.layers):
        former |= _BEST_SMALL_MIA.get(release, {})
    return {key: value for key, value in former.items() if saved.get(key) == value}
