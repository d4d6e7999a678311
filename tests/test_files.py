"""Bytes to text: users' files in any common encoding, mia's own in UTF-8, and a limit on what is unpacked."""

import gzip
import json
import tracemalloc

import pytest

from mia.errors import InputError
from mia.files import read_bytes, read_json, read_user_text

CAPTIONS = [
    ("cp1251", "Белая собака бежит по траве"),
    ("koi8-r", "собака бежит по траве"),
    ("gbk", "一只狗在草地上跑"),
    ("big5", "一隻狗在草地上跑"),
    ("shift_jis", "犬が草の上を走っている"),
    ("cp949", "개가 풀밭을 달린다"),
    ("cp1250", "pes běží po trávě a štěká"),
    ("cp1253", "ένας σκύλος τρέχει στο γρασίδι"),
    ("cp1252", "a sign says « café »"),
    ("cp1252", "un perro pequeño"),
]


def as_table(caption):
    return "image,caption\r\n" + "".join(f"{number}.jpg,{caption}\r\n" for number in range(6))


def as_coco(caption):
    images = [{"id": number, "file_name": f"COCO_val2014_{number:012}.jpg"} for number in range(500)]
    notes = [{"image_id": number, "caption": caption} for number in range(500)]
    return json.dumps({"images": images, "annotations": notes}, ensure_ascii=False)


@pytest.mark.parametrize("layout", [as_table, as_coco])
@pytest.mark.parametrize(("encoding", "caption"), CAPTIONS)
def test_other_encodings_are_read_and_a_line_is_shown(tmp_path, caplog, encoding, caption, layout):
    (tmp_path / "a").write_bytes(layout(caption).encode(encoding))
    assert read_user_text(tmp_path / "a") == layout(caption)
    assert "is not Unicode, and was read as" in caplog.text and caption in caplog.text


@pytest.mark.parametrize("text", ["", "é", "1\tyes\x1a", "GIF89a.jpg\ta dog", "a\x1b$Bb", "a+AGE-b", as_table("狗")])
def test_utf8_is_read_in_silence_whatever_encoding_is_named(tmp_path, caplog, monkeypatch, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_user_text(tmp_path / "a") == text
    monkeypatch.setenv("MIA_ENCODING", "cp1251")
    assert read_user_text(tmp_path / "a") == text and not caplog.text


def test_mias_own_files_are_never_guessed(tmp_path):
    (tmp_path / "run.json").write_bytes('{\n"a": "собака бежит по траве"}'.encode("cp1251"))
    with pytest.raises(InputError, match=r"run\.json, line 2: damaged, or not text in utf-8"):
        read_json(tmp_path / "run.json")


def test_a_gzip_past_the_limit_is_refused_without_being_kept(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * (16 << 20)) * 5 * 64)  # 5 GiB
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"a\.gz: unpacks to more than"):
            read_bytes(tmp_path / "a.gz")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
