"""Features stay with their photos, and no fault loses finished work or spoils a folder."""

import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
from tqdm import tqdm

from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.errors import InputError
from mia.extractors import open_extractor
from mia.extractors.pixels import Pixels
from mia.files import locked

resource = pytest.importorskip("resource", reason="these tests fork and signal processes")


@pytest.fixture
def ten(album):
    album.add(*(f"{number}.jpg" for number in range(10)))
    album.arguments = {"captions": album.captions(), "batch_size": 2}
    return album


@pytest.fixture
def extracted(monkeypatch):
    """Grows by one for each photo that is extracted."""
    photos, extract = [], Pixels.extract
    monkeypatch.setattr(Pixels, "extract", lambda self, batch: photos.extend(batch) or extract(self, batch))
    return photos


@pytest.fixture
def unbroken(ten):
    return ten.contents(ten.prepare(**ten.arguments, out=ten.folder / "unbroken").folder)


def cut_in_half(path):
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    return whole


def assert_aligned(data):
    extractor = open_extractor("pixels")
    for photo, captions, regions in zip(data.photos, data.captions, data.features, strict=True):
        assert captions == (f"see {photo.file_name}",)
        np.testing.assert_array_equal(
            regions.values, extractor([open_photo(data.images_dir / photo.file_name)])[0].values
        )


def test_a_broken_photo_is_named_and_its_repair_costs_no_finished_work(ten, unbroken, extracted):
    whole = cut_in_half(ten.images / "5.jpg")
    with pytest.raises(InputError, match=r"5\.jpg: .*cut short.*--skip-broken"):
        ten.prepare(**ten.arguments)
    with pytest.raises(InputError, match="not fully prepared"):
        PreparedData(ten.out)
    (ten.images / "5.jpg").write_bytes(whole)
    extracted.clear()
    ten.prepare(**ten.arguments)
    assert len(extracted) == 6
    assert ten.contents() == unbroken


@pytest.mark.parametrize("broken", [["5.jpg"], ["0.jpg", "1.jpg", "9.jpg"]])
def test_skipping_lists_the_broken_and_keeps_rows_aligned(ten, broken):
    for name in broken:
        cut_in_half(ten.images / name)
    with pytest.raises(InputError):
        ten.prepare(**ten.arguments)
    data = ten.prepare(**ten.arguments, skip_broken=True)
    assert [photo.file_name for photo in data.photos] == [name for name in ten.names if name not in broken]
    assert all(
        name in fault for name, fault in zip(broken, data.summary["left_out"]["broken photos"]["first"], strict=True)
    )
    assert_aligned(data)
    assert ten.prepare(**ten.arguments, skip_broken=True).fingerprint == data.fingerprint


def test_a_photo_changed_during_a_pause_is_extracted_again(ten):
    whole = cut_in_half(ten.images / "8.jpg")
    with pytest.raises(InputError):
        ten.prepare(**ten.arguments)
    for name in "3.jpg", "8.jpg":
        (ten.images / name).write_bytes(whole)
    assert_aligned(ten.prepare(**ten.arguments))


def test_the_same_call_again_changes_nothing(ten, unbroken, extracted):
    ten.prepare(**ten.arguments, out=ten.folder / "unbroken")
    assert not extracted
    assert ten.contents(ten.folder / "unbroken") == unbroken


@pytest.mark.parametrize("finished", [True, False])
def test_a_folder_of_other_data_is_refused_and_left_as_it_was(ten, finished):
    if finished:
        ten.prepare(**ten.arguments)
    else:
        cut_in_half(ten.images / "8.jpg")
        with pytest.raises(InputError):
            ten.prepare(**ten.arguments)
    before = ten.contents()
    (ten.folder / "own").mkdir()
    for number in range(10):
        np.save(ten.folder / f"own/{number}.npy", np.ones((49, Pixels.dim)))
    with pytest.raises(InputError, match="another extractor"):
        ten.prepare(**ten.arguments, features=ten.folder / "own")
    with pytest.raises(InputError, match="other photos"):
        ten.prepare(captions=ten.captions(ten.names[1:]))
    if finished:
        with pytest.raises(InputError, match="other annotations or splits"):
            ten.prepare(captions=ten.captions(), seed=1)
        shutil.copy(ten.images / "0.jpg", ten.images / "9.jpg")
        with pytest.raises(InputError, match=r"other photos: 9\.jpg has changed.*--features"):
            ten.prepare(captions=ten.captions())
    assert ten.contents() == before


def test_a_folder_of_other_files_is_refused(ten):
    ten.write("data/thesis.tex", "years of work")
    with pytest.raises(InputError, match=r"holds other files.*thesis\.tex"):
        ten.prepare()
    assert [path.name for path in ten.out.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("name", ["journal.jsonl", "unpacked-photos/0.jpg"])
def test_a_users_file_of_one_of_our_names_is_kept(ten, name):
    mine = ten.write(f"data/{name}", '{"day": 1}\n')
    with pytest.raises(InputError, match=r"new (or empty )?folder"):
        ten.prepare(images={"0.jpg": (ten.images / "0.jpg").read_bytes()})
    assert mine.read_text() == '{"day": 1}\n'


def test_a_users_file_in_a_begun_data_set_is_kept(ten, unbroken):
    whole = cut_in_half(ten.images / "8.jpg")
    with pytest.raises(InputError):
        ten.prepare(**ten.arguments)
    (ten.images / "8.jpg").write_bytes(whole)
    mine = shutil.copy(ten.arguments["captions"], ten.out / "captions.jsonl")
    with pytest.raises(InputError, match=r"captions\.jsonl: is inside"):
        ten.prepare(captions=mine)
    with pytest.raises(InputError, match=r"captions\.jsonl: would be written over; move it away"):
        ten.prepare(**ten.arguments)
    assert mine.rename(ten.folder / "mine").read_bytes() == ten.arguments["captions"].read_bytes()
    assert ten.contents(ten.prepare(**ten.arguments).folder) == unbroken


def test_the_fingerprint_follows_the_content_and_not_the_place(ten):
    fingerprint = ten.prepare(**ten.arguments).fingerprint
    moved = shutil.copytree(ten.images, ten.folder / "moved")
    assert ten.prepare(captions=ten.captions(), images=moved, out=ten.folder / "same").fingerprint == fingerprint
    shutil.copy(moved / "0.jpg", moved / "1.jpg")
    assert ten.prepare(captions=ten.captions(), images=moved, out=ten.folder / "other").fingerprint != fingerprint


def start(function):
    def child():
        tqdm.set_lock(threading.RLock())  # tqdm's own is shared with the parent, which a kill could leave waiting
        function()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process


def exit_code(function):
    process = start(function)
    process.join()
    return process.exitcode


def before_each_file_operation(action):
    operations = {"open", "write", "flush", "fsync", "truncate", "replace", "unlink", "mkdir", "close"}
    sys.setprofile(lambda _, event, function: event == "c_call" and function.__name__ in operations and action())


def test_killed_at_any_moment_it_goes_on_to_the_same_bits(ten, unbroken):
    moments = []
    before_each_file_operation(lambda: moments.append(len(moments)))
    try:
        ten.prepare(**ten.arguments)
    finally:
        sys.setprofile(None)

    def prepare_until(moment):
        count = iter(range(10**9))
        before_each_file_operation(lambda: next(count) == moment and os.kill(os.getpid(), signal.SIGKILL))
        ten.prepare(**ten.arguments)

    draw = random.Random(0)
    for first in moments[: -20 : len(moments) // 16] + moments[-20:-10:4]:
        shutil.rmtree(ten.out)
        assert exit_code(partial(prepare_until, first)) == -signal.SIGKILL
        assert exit_code(partial(prepare_until, draw.randrange(60))) in (0, -signal.SIGKILL)
        ten.prepare(**ten.arguments)
        assert ten.contents() == unbroken, first


@pytest.mark.parametrize("room", [10, 30_001, 170_000])
def test_out_of_room_it_says_so_and_goes_on_to_the_same_bits(ten, unbroken, room):
    def prepare_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(InputError, match=r"cannot write any more.*Finished work is kept"):
            ten.prepare(**ten.arguments)

    assert exit_code(prepare_with_little_room) == 0
    ten.prepare(**ten.arguments)
    assert ten.contents() == unbroken


def test_half_a_line_of_the_journal_is_ignored(ten, unbroken):
    ten.prepare(**ten.arguments)
    (ten.out / "manifest.json").unlink()
    cut_in_half(ten.out / "journal.jsonl")
    ten.prepare(**ten.arguments)
    assert ten.contents() == unbroken


def test_a_second_command_is_kept_out_until_the_first_is_gone(ten, unbroken):
    has_the_folder = multiprocessing.get_context("fork").Event()

    def hold():
        with locked(ten.out):
            has_the_folder.set()
            signal.pause()

    first = start(hold)
    try:
        assert has_the_folder.wait(60)
        with pytest.raises(InputError, match="another mia command is writing here"):
            ten.prepare(**ten.arguments)
    finally:
        first.kill()
        first.join()
    ten.prepare(**ten.arguments)
    assert ten.contents() == unbroken


def test_two_launched_processes_make_what_one_does(ten, unbroken):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "mia", "prepare", "--backbone=pixels", "--batch-size=2", f"--out={ten.out}"]
    command += [f"--images={ten.images}", f"--captions={ten.arguments['captions']}"]
    processes = [
        subprocess.Popen(command, env=os.environ | launch | {"RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert ["Prepared" in text for text in printed] == [True, False]
    assert ten.contents() == unbroken
