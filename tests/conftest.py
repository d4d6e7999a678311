"""A test skips, and says why, where something in fixtures/needs.py is missing. In CI a skip is a failure."""

import gc
import multiprocessing
import os
import tempfile

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(20_000)  # or else much of the time goes to walking torch's and transformers' objects

pytest_plugins = [
    "tests.fixtures.data",
    "tests.fixtures.hosts",
    "tests.fixtures.hub",
    "tests.fixtures.needs",
    "tests.fixtures.runs",
]


def pytest_addoption(parser):
    parser.addoption("--start-method", choices=multiprocessing.get_all_start_methods(), help="of loaders' workers")


def pytest_configure(config):
    if method := config.getoption("--start-method"):
        multiprocessing.set_start_method(method, force=True)
    if not hasattr(config, "workerinput"):  # xdist's workers inherit it
        cache = tempfile.TemporaryDirectory(prefix="mia-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["MIA_CACHE"] = cache.name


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
