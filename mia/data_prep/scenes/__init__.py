"""Drawn scenes of coloured shapes: a data set that needs no download, and whose truth is known."""

from pathlib import Path

from mia.data.dataset import MANIFEST, PreparedData
from mia.data_prep.preparation import prepare
from mia.data_prep.scenes.layout import CONFOUNDED_PAIR
from mia.data_prep.scenes.writing import MARKER, draw_scenes
from mia.errors import InputError
from mia.files import StrPath, read_json

__all__ = ["CONFOUNDED_PAIR", "draw_scenes", "prepare_scenes"]


def prepare_scenes(out: StrPath, count: int, seed: int = 0, confounded: bool = False) -> PreparedData:
    """Draw scenes into `out`/scenes, and take them through `prepare` into `out`/data, as real photos go."""
    files, data = Path(out, "scenes"), Path(out, "data")
    if (data / MANIFEST).exists():
        drawn = (files / MARKER).exists() and read_json(files / MARKER)
        if drawn != {"count": count, "seed": seed, "confounded": confounded}:
            raise InputError(f"{out}: holds other data than these {count} scenes; use a new folder")
        return PreparedData(data)
    draw_scenes(files, count, seed, confounded)
    return prepare(
        images=files / "images",
        captions=files / "captions.json",
        questions=files / "questions.json",
        answers=files / "answers.json",
        boxes=files / "instances.json",
        splits=files / "splits",
        backbone="pixels",
        out=data,
    )
