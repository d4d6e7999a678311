"""A photo's name goes out of one command and into the next exactly."""

import json
import shutil
import sys

import pytest

NAMES = [
    "[2024] trip.jpg",
    "Screenshot at 9.41\u202fAM.jpg",
    '"quoted", too.jpg' if sys.platform != "win32" else "a.jpg",
]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_score_reads_what_caption_prints(options, cli, captioner, photo, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in NAMES:
        shutil.copy(photo, tmp_path / "photos" / name)
    printed = cli("caption", captioner, *(tmp_path / "photos" / name for name in NAMES), *options)
    rows = [(each["file_name"], each["caption"]) for each in json.loads(printed)] if options else None
    rows = rows or [line.split("\t") for line in printed.splitlines()]
    assert [name for name, _ in rows] == NAMES
    references, predictions = tmp_path / "references.json", tmp_path / "predictions"
    references.write_text(json.dumps([{"file_name": name, "caption": caption} for name, caption in rows]))
    predictions.write_text(printed, encoding="utf-8")
    scores = json.loads(cli("score", "--references", references, "--predictions", predictions, "--json"))
    assert (scores["ROUGE_L"], scores["images"]) == (1, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such name")
@pytest.mark.parametrize("command", ["caption", "concepts"])
def test_control_characters_are_escaped(command, cli, captioner, photo, tmp_path):
    shutil.copy(photo, tmp_path / "a\tb\n\x1b[2J.jpg")
    assert cli(command, captioner, tmp_path).split("\t")[0] == r"a\tb\n\x1b[2J.jpg"
