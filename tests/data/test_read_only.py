"""What is derived from a read-only data set goes to the user's cache."""

import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from mia.data.dataset import PreparedData

FORMAT_1 = Path(__file__).parents[1] / "fixtures/data-format-1"
NOBODY = 65534

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these tests fork, and set POSIX permissions")


@pytest.fixture
def home():
    """Any user may write here; only their owner may enter pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def derive(folder, name, text):
    if os.getuid() == 0:  # permissions do not stop root
        os.setuid(NOBODY)
    data = PreparedData(folder)
    announced = data.derived_path(name)
    assert data.derived(name, lambda new: (new / "text").write_text(text)) == announced
    return announced, (announced / "text").read_text()


def derive_as_a_reader(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(derive, *arguments).result()


@pytest.mark.parametrize("has_derived", [True, False])
def test_a_read_only_data_set_derives_into_the_cache(home, monkeypatch, has_derived):
    monkeypatch.setenv("MIA_CACHE", str(home / "cache"))
    data = PreparedData(shutil.copytree(FORMAT_1, home / "data"))
    if has_derived:
        data.derived("old", lambda new: (new / "text").write_text("the owner's"))
    assert data.derived_path("new") == data.folder / "derived/new"
    for path in data.folder, *data.folder.rglob("*"):
        path.chmod(0o555)

    cached = home / "cache/derived" / data.fingerprint / "new"
    assert derive_as_a_reader(data.folder, "new", "first") == (cached, "first")
    assert derive_as_a_reader(data.folder, "new", "second") == (cached, "first")
    if has_derived:
        assert derive_as_a_reader(data.folder, "old", "mine") == (data.folder / "derived/old", "the owner's")
