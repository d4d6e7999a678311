"""What tests need from outside. Where it is missing they skip and say why; in CI a skip is a failure."""

import os
import shutil
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["tests.fixtures.data", "tests.fixtures.runs"]


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("MIA_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("no real data: set MIA_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def java():
    if not shutil.which("java"):
        pytest.skip("Java is not installed")


@pytest.fixture(scope="session")
def downloads():
    """Ask for this in a test that loads a pretrained model by its hub name."""
    if os.environ.get("MIA_TEST_DOWNLOADS") != "1":
        pytest.skip("downloads a model: set MIA_TEST_DOWNLOADS=1")


@pytest.fixture(scope="session")
def spacy_model():
    spacy = pytest.importorskip("spacy")
    if not os.environ.get("MIA_SPACY_MODEL") and not spacy.util.is_package("en_core_web_sm"):
        pytest.skip("no English model for spaCy: install en_core_web_sm or set MIA_SPACY_MODEL")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else fail_if_skipped_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("MIA_TEST_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"skipped, though everything should be installed: {report.longrepr}"
    return report
