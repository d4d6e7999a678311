"""`mia train` as a real process that is killed or runs out of disk."""

import random
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.fixtures.runs import ROOT, as_words, tiny

KEYS = tiny("up-down", epochs=4, batch_size=4, checkpoint_seconds=0)
LAUNCHER = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "-m"]


def start(scenes, out, launcher=(), **options):
    command = [sys.executable, "-m", *launcher, "mia", "train", "up-down", "--data", scenes.folder, "--out", out]
    return subprocess.Popen(
        [*command, *as_words(KEYS)], cwd=ROOT, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    )


def finish(*arguments, **options):
    with start(*arguments, **options) as process:
        printed, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors[-2000:]
    return printed


def kill_while_training(process, out, delay):
    """Kill the process and its workers, `delay` seconds after its next checkpoint."""

    def saved():
        return (out / "resume.safetensors").exists() and (out / "resume.safetensors").stat().st_mtime_ns

    with process:
        before = saved()
        while saved() == before and process.poll() is None:
            time.sleep(0.005)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        time.sleep(delay)
        for member in family:
            member.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (out / "result.json").exists()


def outcome(run):
    return [(run / name).read_bytes() for name in ("model.safetensors", "log.jsonl", "config.json")]


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    finish(scenes, out)
    return outcome(out)


def test_killed_at_random_moments(scenes, tmp_path, unbroken):
    moments = random.Random(0)
    for _ in range(3):
        kill_while_training(start(scenes, tmp_path), tmp_path, moments.uniform(0, 0.1))
    finish(scenes, tmp_path)
    assert outcome(tmp_path) == unbroken


def test_out_of_disk(scenes, tmp_path, unbroken):
    def no_room_for_a_checkpoint():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(unbroken[0]), len(unbroken[0])))

    kill_while_training(start(scenes, tmp_path), tmp_path, 0)
    with start(scenes, tmp_path, preexec_fn=no_room_for_a_checkpoint) as process:
        errors = process.communicate()[1]
    assert process.returncode == 2
    assert "resume.safetensors" in errors.splitlines()[-1]
    finish(scenes, tmp_path)
    assert outcome(tmp_path) == unbroken


def test_a_killed_job_of_two_processes_resumes(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert finish(scenes, tmp_path / "unbroken", LAUNCHER).count("kept epoch") == 1
    kill_while_training(start(scenes, tmp_path / "broken", LAUNCHER), tmp_path / "broken", 0.05)
    finish(scenes, tmp_path / "broken", LAUNCHER)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")
