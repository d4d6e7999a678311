import os
import subprocess
import sys
import textwrap
from functools import partial
from types import SimpleNamespace

from mia.experiments.records import Records
from mia.experiments.scheduling import Worker, _Queue
from tests.fixtures.runs import ROOT


def outcome(worker, work):
    worker.begin("job", work)
    return worker.outcome()


def test_a_worker_lasts_until_a_job_fails_or_kills_it():
    worker, mark = Worker(None, 1), partial(exec, "import os; os.mark = 1")
    marked = partial(exec, "import os; os.mark")
    assert [outcome(worker, mark), outcome(worker, marked)] == [None, None]
    assert outcome(worker, partial(int, "x")).startswith("invalid literal")
    assert "has no attribute 'mark'" in outcome(worker, marked)
    assert "ended with status 9" in outcome(worker, partial(os._exit, 9))


def test_a_worker_ends_with_a_command_that_is_killed():
    program = """
        import functools, sys, time
        from mia.experiments.scheduling import Worker
        assert "numpy" not in sys.modules  # it would fix its threads before the worker does
        worker = Worker(None, 1)
        worker.begin("job", functools.partial(exec, "import time; print('working', flush=True); time.sleep(600)"))
        time.sleep(600)
    """
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(program)], cwd=ROOT, stdout=subprocess.PIPE
    ) as command:
        assert command.stdout.readline().strip() == b"working"
        command.kill()
        assert command.communicate(timeout=60) == (b"", None)  # the worker holds the pipe for as long as it lives


def job(name, *earlier):
    return SimpleNamespace(name=name, before=lambda: earlier, metrics=())


def test_a_job_waits_for_its_earlier_run_and_holds_up_no_other(tmp_path):
    first, other = job("first"), job("other")
    jobs = [first, job("second", first), other]
    ours, theirs = _Queue(jobs, Records(tmp_path)), _Queue(jobs, Records(tmp_path))
    assert [ours.take(), theirs.take(), ours.take()] == [first, other, None]
    ours.close("first", "it broke")
    assert ours.take() is None
    assert (tmp_path / "failures/second.txt").read_text() == "it needs first, which failed\n"
    theirs.release()  # as when that command is killed
    assert ours.take() == other
    ours.release()
