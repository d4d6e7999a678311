"""A folder of photos is a job that can be stopped, and that goes on."""

import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import mia
from mia.cli import main
from mia.extractors.pixels import Pixels
from tests.fixtures.runs import ROOT, python

QUESTIONS = ["How many shapes are there?", "Is there a star?"]
ASKED = [word for question in QUESTIONS for word in ("--question", question)]


@pytest.fixture
def folder(scene_files, tmp_path):
    (tmp_path / "photos").mkdir()
    for path in sorted((scene_files / "images").iterdir())[:20]:
        shutil.copy(path, tmp_path / "photos")
    return tmp_path / "photos"


@pytest.fixture
def extracted(monkeypatch):
    """How many photos the backbone has seen, call by call."""
    seen, extract = [], Pixels.extract
    monkeypatch.setattr(Pixels, "extract", lambda self, photos: seen.append(len(photos)) or extract(self, photos))
    return seen


def records(path):
    return list(map(json.loads, path.read_text().splitlines()))


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_question_is_asked_of_every_photo_in_one_pass(cli, answerer, folder, tmp_path, extracted):
    printed = cli("ask", answerer, folder, *ASKED, "--out", tmp_path / "a.jsonl").splitlines()
    assert sum(extracted) == 20
    model, paths = mia.load(answerer), mia.find_photos(folder)
    expected = [(path.name, text, *model.answers(path, text, 1)[0]) for path in paths for text in QUESTIONS]
    assert sum(extracted) == 40  # the second question about a photo reuses its features
    assert [tuple(record.values()) for record in records(tmp_path / "a.jsonl")] == [
        (*row[:3], pytest.approx(row[3], abs=0.01), model.is_guess(model.answers(folder / row[0], row[1], 2)))
        for row in expected
    ]
    assert [line.split("\t")[:3] for line in printed] == [list(row[:3]) for row in expected]
    assert [best[0][0] for own in model.answer_all(folder, QUESTIONS) for best in own] == [row[2] for row in expected]
    with pytest.raises(mia.InputError, match="use answer_all"):
        model.ask(folder, QUESTIONS[0])


def test_the_three_formats_hold_the_same(cli, captioner, folder, tmp_path):
    for suffix in ("jsonl", "json", "csv"):
        printed = cli("concepts", captioner, folder, "--top", 2, "--json", "--out", tmp_path / f"a.{suffix}")
    found = records(tmp_path / "a.jsonl")
    assert printed == (tmp_path / "a.json").read_text() == json.dumps(found, indent=1) + "\n"
    rows = [(one["file_name"], each["word"], str(each["score"])) for one in found for each in one["concepts"]]
    assert [tuple(row.values()) for row in table(tmp_path / "a.csv")] == rows and len(rows) == 40
    assert [list(own) for own in mia.load(captioner).concepts(folder, 2)] == [
        [each["word"] for each in one["concepts"]] for one in found
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv"])
def test_score_reads_each_format(suffix, cli, captioner, folder, scene_files, tmp_path):
    cli("caption", captioner, folder, "--out", out := tmp_path / f"a.{suffix}")
    files = ["--references", scene_files / "captions.json", "--predictions", out]
    assert json.loads(cli("score", *files, "--subset", "--metrics", "cider", "--json"))["images"] == 20


def test_a_csv_is_safe_in_a_spreadsheet_and_keeps_any_script(cli, captioner, photo, tmp_path):
    paths = [shutil.copy(photo, tmp_path / name) for name in ("=1+1.jpg", "собака, 狗.jpg")]
    cli("locate", captioner, *paths, "--words", "@ red", "--out", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbffile_name,word,score,x,y,x1,y1,x2,y2")
    assert [(row["file_name"], row["word"]) for row in table(tmp_path / "a.csv")] == [
        ("'=1+1.jpg", "'@ red"),
        ("собака, 狗.jpg", "'@ red"),
    ]


def test_only_new_and_changed_photos_are_done_again(cli, captioner, folder, scene_files, tmp_path, extracted):
    command = ["caption", captioner, folder, "--out", tmp_path / "a.jsonl"]
    cli(*command)
    gone = records(tmp_path / "a.jsonl")[0]
    (folder / gone["file_name"]).unlink()
    shutil.copy(scene_files / "images/scene_000050.jpg", folder / "scene_000005.jpg")
    shutil.copy(scene_files / "images/scene_000051.jpg", folder / "new.jpg")
    extracted.clear()
    assert [line.split("\t")[0] for line in cli(*command).splitlines()] == ["new.jpg", "scene_000005.jpg"]
    assert sum(extracted) == 2 and cli(*command) == ""
    assert records(tmp_path / "a.jsonl") == [*json.loads(cli("caption", captioner, folder, "--json")), gone]
    (tmp_path / "a.jsonl").unlink()  # which starts the job again
    assert len(cli(*command).splitlines()) == len(records(tmp_path / "a.jsonl")) == 20


def test_it_asks_before_mixing_or_losing_records(cli, captioner, trained, folder, scene_files, tmp_path):
    out = tmp_path / "a.csv"
    cli("caption", captioner, folder, "--out", out)
    before, other = out.read_bytes(), trained("visual-attention", refiner="none")
    assert "other keys" in cli("caption", captioner, folder, "beam=1", "--out", out, fails=True)
    assert "other weights" in cli("caption", other, folder, "--out", out, fails=True)
    assert "--force" in cli("concepts", captioner, folder, "--out", out, fails=True)
    (tmp_path / "more").mkdir()
    shutil.copy(scene_files / "images/scene_000050.jpg", tmp_path / "more/scene_000001.jpg")
    assert "give both folders" in cli("caption", captioner, tmp_path / "more", "--out", out, fails=True)
    assert out.read_bytes() == before
    cli("caption", captioner, folder, tmp_path / "more", "--out", out)
    assert len(table(out)) == 21
    out.write_bytes(out.read_bytes() + b"my,own,note")
    assert "--force" in cli("caption", captioner, folder, tmp_path / "more", "--out", out, fails=True)
    cli("caption", other, folder, "--out", out, "--force")
    assert [row["caption"] for row in table(out)] == mia.load(other).caption(folder)


@pytest.mark.parametrize("command", ["caption", "encode"])
def test_unreadable_photos_are_listed_and_the_others_done(
    command, captioner, folder, photo, tmp_path, capsys, monkeypatch
):
    (folder / "scene_000002.jpg").write_bytes(photo.read_bytes()[:900])
    extract, vanishing = Pixels.extract, folder / "scene_000019.jpg"
    monkeypatch.setattr(Pixels, "extract", lambda *given: vanishing.unlink(missing_ok=True) or extract(*given))
    out = tmp_path / ("a.jsonl" if command == "caption" else "a.safetensors")
    arguments = [command, str(captioner), str(folder), "--out", str(out)]

    def count():
        return len(records(out) if command == "caption" else load_file(out)["pooled"])

    assert (main(arguments), count()) == (1, 18)
    said = capsys.readouterr().err
    assert all(part in said for part in ("scene_000002.jpg", "scene_000019.jpg", "2 of 20 photos"))
    assert main([*arguments, "--skip-broken"]) == 0
    shutil.copy(photo, folder / "scene_000002.jpg")
    assert (main(arguments), count()) == (0, 19)


def test_a_lone_broken_photo_is_bad_input(cli, captioner, tmp_path):
    (tmp_path / "a.jpg").write_text("no photo")
    assert "a.jpg: not a photo" in cli("caption", captioner, tmp_path / "a.jpg", fails=True)


def test_ctrl_c_leaves_a_whole_file_and_a_torn_line_is_done_again(
    cli, captioner, folder, tmp_path, monkeypatch, capsys
):
    extract, calls, out = Pixels.extract, [], tmp_path / "a.json"

    def interrupted(self, photos):
        if calls.append(1) or len(calls) == 2:
            raise KeyboardInterrupt
        return extract(self, photos)

    monkeypatch.setattr(Pixels, "extract", interrupted)
    assert main(["caption", str(captioner), str(folder), "--json", "--out", str(out)]) == 130
    printed = capsys.readouterr()
    assert len(json.loads(out.read_text())) == len(json.loads(printed.out)) == 8 and "goes on" in printed.err
    journal = tmp_path / ".a.json.job/done.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert len(cli("caption", captioner, folder, "--out", out).splitlines()) == 13
    assert out.read_text() == cli("caption", captioner, folder, "--json")


def test_a_file_of_questions_gives_records_too(cli, answerer, folder, tmp_path):
    (tmp_path / "q.csv").write_text("question_id,file_name,question\nq1,scene_000003.jpg,Is there a star?\n")
    files = ["--images", folder, "--questions", tmp_path / "q.csv"]
    cli("ask", answerer, *files, "--out", tmp_path / "a.csv")
    (row,), (expected,) = table(tmp_path / "a.csv"), json.loads(cli("ask", answerer, *files, "--json"))
    assert list(row.values())[:4] == ["scene_000003.jpg", "q1", "Is there a star?", expected["answer"]]
    assert "would overwrite" in cli("ask", answerer, *files, "--out", tmp_path / "q.csv", "--force", fails=True)


def test_a_thousand_photos_killed_twice_end_as_if_unbroken(cli, answerer, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    pixels = torch.randint(256, (1000, 4, 4, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    for number, own in enumerate(pixels.numpy()):
        Image.fromarray(own).save(folder / f"{number}.png")
    command = [sys.executable, "-m", "mia", "ask", answerer, folder, *ASKED, "--out", tmp_path / "killed.csv"]
    for lines in (300, 700):
        with subprocess.Popen(
            command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE
        ) as job:
            assert all(job.stdout.readline() for _ in range(lines))
            job.kill()
    assert 0 < len(cli(*command[3:]).splitlines()) <= 1000
    cli(*command[3:-1], tmp_path / "unbroken.csv")
    assert (tmp_path / "killed.csv").read_bytes() == (tmp_path / "unbroken.csv").read_bytes()
    assert len(table(tmp_path / "killed.csv")) == 2000


def test_two_processes_share_the_folder(cli, captioner, folder, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    printed = python(*launcher, "-m", "mia", "caption", captioner, folder, "--json", "--out", tmp_path / "a.json")
    assert printed == (tmp_path / "a.json").read_text() == cli("caption", captioner, folder, "--json")
