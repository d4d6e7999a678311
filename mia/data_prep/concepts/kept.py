"""Which of the concepts under a data set's `derived` folder are its own. `concepts.json` beside the manifest says."""

from pathlib import Path

from mia.data.dataset import PreparedData
from mia.data_prep.concepts.building import Builder
from mia.data_prep.concepts.table import Concepts
from mia.errors import InputError
from mia.files import read_versioned, write_json

FORMAT = 1
CHOICE_NAME = "concepts.json"


def choose(data: PreparedData, folder: Path, source: str) -> None:
    write_json(data.folder / CHOICE_NAME, {"format": FORMAT, "source": source, "folder": folder.name}, indent=2)


def kept_concepts(data: PreparedData, device: str | None) -> tuple[Concepts, bool]:
    """The chosen concepts, or else those learnt from the data set's features; and whether they were learnt here."""
    if (data.folder / CHOICE_NAME).exists():
        choice = read_versioned(data.folder / CHOICE_NAME, "choice of concepts", FORMAT)
        folder = data.folder / "derived" / Path(str(choice.get("folder"))).name
        if not folder.is_dir():
            raise InputError(
                f"{folder}: the concepts from {choice.get('source')} are gone; "
                "run the data set's `mia prepare` command again to make them"
            )
    else:
        folder = Builder(data, device).learnt(data.extractor)
    return Concepts.open(folder), folder.name.startswith("concepts-learnt-")
