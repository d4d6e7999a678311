"""What earlier releases wrote. Never write these two archives again: they stand for what users have.

fixtures/families-format-1.tar.xz is from 0.8.0: a run of each family, an export, an encoder, an adapter and an
experiment's folder. fixtures/scenes-format-1.tar.xz is from 0.2.0, and holds

files/          ten drawn scenes with their annotations, a list of words and a file of concepts
weights/        a tiny SigLIP, and a ResNet with four live channels, whose zeros take no room in the archive
data*/          those scenes prepared with each backbone; data-siglip-half stopped after four photos
runs/           finished runs
stopped/        runs stopped one step into their second epoch
expected.json   each run's command, and what the release gave for it (see outputs.py)
"""

import json
import tarfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
WRITTEN_IN = "/tmp/scenes-format-1/"


@pytest.fixture
def released(tmp_path_factory, monkeypatch):
    """`released(*names)` unpacks these parts of the archive and what all share, as if they had been written here."""
    folder = tmp_path_factory.mktemp("released")
    monkeypatch.setenv("MIA_WEIGHTS_DIR", str(folder / "weights"))
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: False)  # as on the machine that wrote it

    def unpack(*names, archive="scenes"):
        wanted = tuple(f"{name}/" for name in ("files", "expected.json", "weights/siglip", *names))
        with tarfile.open(FIXTURES / f"{archive}-format-1.tar.xz") as file:
            file.extractall(folder, (each for each in file if f"{each.name}/".startswith(wanted)), filter="data")
        for path in folder.rglob("*.json"):
            path.write_bytes(path.read_bytes().replace(WRITTEN_IN.encode(), json.dumps(f"{folder}/")[1:-1].encode()))
        return folder, json.loads((folder / "expected.json").read_bytes())

    return unpack


@pytest.fixture
def register():
    """`register(registry, name)` is `registry.register(name)` for one test."""
    taken = []
    yield lambda registry, name: taken.append((registry, name)) or registry.register(name)
    for registry, name in taken:
        for table in vars(registry).values():
            if isinstance(table, dict):
                table.pop(name, None)
