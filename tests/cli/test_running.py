"""What every command shares: its last words, and the choice of an encoding."""

import json

import pytest

from mia.cli import main, run_command


@pytest.mark.parametrize(
    ("command", "resumes"), [("score --predictions a", False), ("evaluate a", False), ("prepare --out a", True)]
)
def test_only_a_command_that_saves_its_work_offers_to_go_on(monkeypatch, capsys, command, resumes):
    def interrupt(arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"mia.cli.{command.split()[0]}.run", interrupt)
    assert main(command.split()) == 130
    said = capsys.readouterr().err
    assert said.startswith("mia: interrupted") and ("goes on" in said) == resumes and "kept" not in said


def test_running_out_of_memory_promises_nothing(capsys):
    assert run_command(lambda: bytes(1 << 60)) == 2
    said = capsys.readouterr().err
    assert said.startswith("mia: out of memory") and "kept" not in said


def test_a_named_encoding_is_for_files_that_are_not_unicode_and_for_one_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, encoding in ("references", "cp855"), ("predictions", "utf-8"):
        (tmp_path / name).write_bytes("question_id,answer\n1,да\n2,нет\n".encode(encoding))
    command = ["score", "--json", "--references", "references", "--predictions", "predictions"]
    for options, score, said in (["--encoding", "cp855"], 100, "as cp855: '1,да'"), ([], 0, "with --encoding"):
        assert main([*command, *options]) == 0
        out, err = capsys.readouterr()
        assert json.loads(out)["overall"] == score and said in err
    for encoding, said in ("klingon", "unknown encoding"), ("hex", "unknown encoding"), ("utf-8", "line 2: damaged"):
        assert main([*command, "--encoding", encoding]) == 2
        assert said in capsys.readouterr().err
