"""`prepare` on the layouts that data sets come in. Photo N is grey N x 40, and its text says N."""

import gzip
import io
import json
import shutil
import tarfile
import tracemalloc
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
import torch
from PIL import Image
from pyarrow import feather, parquet

from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.data.readers import read_captions
from mia.data_prep import prepare
from mia.data_prep.summary import format_summary
from mia.errors import InputError

ORDER = [3, 1, 6, 2, 4, 5]
PARTS = {"train": [3, 1, 6], "validation": [2], "test": [4, 5]}
SPLITS = {3: "train", 1: "train", 6: "train", 2: "val", 4: "test", 5: "test"}


def pixels(number):
    return np.full((8, 12, 3), number * 40, np.uint8)


def png(number):
    content = io.BytesIO()
    Image.fromarray(pixels(number)).save(content, "PNG")
    return content.getvalue()


def text(number):
    return f"photo {number}"


def write(name, content):

    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def tar(name, members, mode="w"):
    with tarfile.open(write(name, ""), mode) as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return name


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def hub_set(numbers, path=lambda number: None):
    records = [{"image": {"bytes": png(n), "path": path(n)}, "caption": [text(n)]} for n in numbers]
    return datasets.Dataset.from_list(records).cast_column("image", datasets.Image())


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in ORDER:
        write(f"photos/{number}.png", png(number))


def prepared(**arguments):
    return prepare(**{"out": "data", "backbone": "pixels"} | arguments)


def check(data, splits=None):
    """Each of the six photos has its own text and no other."""
    seen = {}
    for row, photo in enumerate(data.photos):
        number = open_photo(data.images_dir / photo.file_name).getpixel((0, 0))[0] // 40
        answers = [answer for question in data.questions if question.photo == row for answer in question.answers]
        assert {*data.captions[row], *answers} == {text(number)}
        seen[number] = photo.split
    assert len(data.photos) == 6 and seen.keys() == SPLITS.keys()
    assert splits is None or seen == splits


def refusal(**arguments):
    with pytest.raises(InputError) as raised:
        prepared(**arguments)
    return str(raised.value)


def label_studio(at, n):
    result = [{"id": f"x{at}", "type": "textarea", "value": {"text": [text(n)]}}]
    return {
        "id": at,
        "predictions": [{"result": [{"value": {"text": ["a model's"]}}]}],
        "annotations": [{"id": 7 - at, "was_cancelled": False, "result": result}],
        "file_upload": f"9f8e7d6c-{n}.png",
        "data": {"captioning": f"/data/upload/3/9f8e7d6c-{n}.png"},
    }


def turns(n):
    return [{"from": "human", "value": "<image>\nWhich?"}, {"from": "gpt", "value": text(n)}]


CAPTIONS = {
    "an upload": lambda at, n: {"captioning": f"/data/upload/3/9f8e7d6c-{n}.png", "id": at, "caption": text(n)},
    "an address": lambda at, n: {"id": at, "link": f"https://host/a%20b/{n}.png?w=2", "caption": text(n)},
    "a local address": lambda at, n: {"id": at, "image": f"/data/local-files/?d=set/{n}.png", "caption": text(n)},
    "a renamed copy": lambda at, n: {"id": at, "image": f"{n}_png.rf.0123abcd.jpg", "caption": text(n)},
    "a photo's number": lambda at, n: {"id": at, "Photo No.": n, "caption": text(n)},
    "a number for a name": lambda at, n: {"id": at, "image": n, "caption": text(n)},
    "an id and an address elsewhere": lambda at, n: {"image_id": n, "url": f"http://a/b{at}.jpg", "text": text(n)},
    "an id that no file has": lambda at, n: {"image_id": 100 + at, "source": f"{n}.png", "text": text(n)},
    "a photo as an object": lambda at, n: {"id": at, "image": {"id": at, "file_name": f"{n}.png"}, "text": text(n)},
    "Label Studio's whole export": label_studio,
    "regions": lambda at, n: {"id": n, "regions": [{"id": at, "phrase": text(n)}]},
    "a conversation": lambda at, n: {"id": at, "image": f"{n}.png", "conversations": turns(n)},
}


@pytest.mark.parametrize("layout", CAPTIONS)
def test_each_photo_gets_its_own_caption(layout):
    check(prepared(images="photos", captions=write("c.json", list(map(CAPTIONS[layout], range(1, 7), ORDER)))))


def test_an_id_that_another_field_contradicts_needs_a_choice():
    records = [{"image_id": at, "source": f"{n}.png", "caption": text(n)} for at, n in enumerate(ORDER, 1)]
    assert "add --column file_name=source to go by that" in refusal(images="photos", captions=records)
    check(prepared(images="photos", captions=records, columns={"file_name": "source"}))
    by_id = prepared(images="photos", captions=records, columns={"file_name": ""}, out="other")
    assert by_id.captions[0] == (text(3),)


def test_a_plain_id_beside_another_column_of_photos_needs_a_choice():
    records = [{"id": at, "rating": 3, "item": n, "caption": text(n)} for at, n in enumerate(ORDER, 1)]
    assert "any of 'id', 'item'; choose with --column image_id=NAME" in refusal(images="photos", captions=records)
    check(prepared(images="photos", captions=records, columns={"image_id": "item"}))


def test_a_rows_number_is_not_taken_for_the_photo_that_another_file_names():
    captions = [{"id": at, "image": f"{n}.png", "caption": text(n)} for at, n in enumerate(ORDER, 1)]
    questions = [{"image_id": n, "question": "Which?", "answer": text(n)} for n in ORDER]
    for more in {"questions": questions}, {"splits": SPLITS}:
        assert "add --column id=" in refusal(images="photos", captions=captions, **more)
    check(prepared(images="photos", captions=captions, questions=questions, splits=SPLITS, columns={"id": ""}), SPLITS)


def asked(n, **more):
    return {"question": "Which?", "answer": text(n), **more}


QUESTIONS = {
    "GQA": {f"0{at}": asked(n, imageId=str(n)) for at, n in enumerate(ORDER)},
    "by photo": {f"{n}.png": [asked(n), asked(n)] for n in ORDER},
    "by photo's id": {n: [asked(n, id=10 + n)] for n in ORDER},
    "Visual Genome": [{"id": n, "qas": [asked(n, qa_id=at)]} for at, n in enumerate(ORDER)],
    "Visual7W": {"images": [{"image_id": 7 - n, "filename": f"{n}.png", "qa_pairs": [asked(n)]} for n in ORDER]},
    "beside COCO's images": {
        "images": [{"id": at, "file_name": f"{n}.png"} for at, n in enumerate(ORDER, 1)],
        "annotations": [asked(n, image_id=at) for at, n in enumerate(ORDER, 1)],
    },
    "A-OKVQA": [
        {"image_id": n, "question": "Which?", "choices": ["a"], "direct_answers": [text(n)] * 10} for n in ORDER
    ],
    "a list as text": [{"image_id": n, "question": "Which?", "direct_answers": str([text(n), ""])} for n in ORDER],
    "a record of lists": [{"image_id": n, "question": "Which?", "answers": {"answer": [text(n)] * 2}} for n in ORDER],
    "LLaVA": [{"id": at, "image": f"{n}.png", "conversations": turns(n) * 2} for at, n in enumerate(ORDER)],
}


@pytest.mark.parametrize("layout", QUESTIONS)
def test_each_photo_gets_its_own_questions(layout):
    data = prepared(images="photos", questions=write("q.json", QUESTIONS[layout]))
    check(data)
    assert {question.text for question in data.questions} == {"Which?"}


def test_answers_under_an_unknown_name_are_pointed_to():
    records = [{"image_id": n, "question": "Which?", "reply": text(n)} for n in ORDER]
    summary = format_summary(prepared(images="photos", questions=records))
    assert "not read: 'reply'" in summary and "add --column answer=NAME" in summary
    check(prepared(images="photos", questions=records, columns={"answer": "reply"}, out="other"))


def in_split_folders():
    """Each folder numbers its photos from 0. Gives each one's records."""
    for part, numbers in PARTS.items():
        for at, number in enumerate(numbers):
            write(f"set/{part}/{at}.png", png(number))
        yield (
            part,
            [{"id": at, "file_name": f"{at}.png", "caption": text(n), **asked(n)} for at, n in enumerate(numbers)],
        )


@pytest.mark.parametrize("kind", ["captions", "questions"])
@pytest.mark.parametrize("name", ["set/{}/metadata.jsonl", "set/{}/notes.jsonl", "set/{}.jsonl", "notes/{}/a.jsonl"])
def test_a_file_for_each_split_folder(kind, name):
    files = [write(name.format(part), lines(records)) for part, records in in_split_folders()]
    check(prepared(images="set", **{kind: files}), SPLITS)
    check(prepared(images="set", **{kind: name.partition("/")[0]}, out="other"), SPLITS)


def test_cocos_layout_in_each_split_folder():
    for part, records in in_split_folders():
        images = [{"id": one["id"], "file_name": one["file_name"]} for one in records]
        notes = [{"image_id": one["id"], "caption": one["caption"]} for one in records]
        write(f"set/{part}/_annotations.coco.json", {"images": images, "annotations": notes})
    check(prepared(captions="set"), SPLITS)


@pytest.mark.parametrize("kind", ["captions", "questions"])
def test_records_under_split_names(kind):
    check(prepared(images="set", **{kind: write("all.json", dict(in_split_folders()))}), SPLITS)


def test_the_photos_folders_are_splits_where_nothing_else_gives_any():
    records = [one | {"file_name": f"{part}/{one['file_name']}"} for part, own in in_split_folders() for one in own]
    check(prepared(images="set", captions=records), SPLITS)
    assert len(prepared(images="set", captions=records, columns={"split": ""}, out="other").rows("train")) == 4


def test_vqas_own_subtype_is_the_split():
    files = [
        write(
            f"{at}.json",
            {"data_subtype": f"{part[:5].removesuffix('id')}2014", "questions": [asked(n, image_id=n) for n in own]},
        )
        for at, (part, own) in enumerate(PARTS.items())
    ]
    check(prepared(images="photos", questions=files), SPLITS)


def test_of_several_photos_the_first_gets_the_text():
    write("photos/side.png", png(0))
    parts = {
        part: [{"id": f"CXR{n}", "report": text(n), "image_path": [f"{n}.png", "side.png"]} for n in own]
        for part, own in PARTS.items()
    }
    data = prepared(images="photos", captions=write("annotation.json", parts))
    check(data, SPLITS)
    assert data.photos[0].id == "CXR1"
    assert "photos after the first of a record, which alone gets its text: 6" in format_summary(data)


@pytest.mark.parametrize("name", ["photos/{}.txt", "photos/{}.png.txt", "photos/{}.caption", "texts/{}.TXT"])
def test_a_text_file_for_each_photo(name):
    for number in ORDER:
        write(name.format(number), f"{text(number)}\r\n\r\n{text(number)}".encode("utf-16" if number > 3 else "utf-8"))
    data = prepared(images="photos", captions=name.partition("/")[0])
    check(data)
    assert {len(own) for own in data.captions} == {2} and not data.summary["left_out"]


@pytest.mark.parametrize("kind", ["captions", "questions"])
def test_a_json_file_beside_each_photo_in_split_folders(kind):
    for part, records in in_split_folders():
        for record in records:
            write(f"set/{part}/{record['id']}.json", {key: record[key] for key in ("caption", "question", "answer")})
    check(prepared(**{kind: "set"}), SPLITS)


ROWS = [["image", "caption"], *([f"{n}.png", text(n)] for n in ORDER)]
FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
TABLES = {
    "gzipped CSV": lambda: write("c.csv.gz", gzip.compress(FRAME.to_csv().encode("utf-16"))),
    "gzipped JSON Lines": lambda: write("c.jsonl.gz", gzip.compress(lines(FRAME.to_dict("records")).encode())),
    "Parquet": lambda: FRAME.to_parquet("c.parquet") or "c.parquet",
    "Feather": lambda: feather.write_feather(FRAME, "c.feather") or "c.feather",
    "a workbook": lambda: workbook("c.xlsx", Notes=[["Read me"]], Data=[["Spring batch"], [], *ROWS]),
    "a workbook of numbers": lambda: workbook("c.xlsx", Data=[["ID", "Text"], *([float(n), text(n)] for n in ORDER)]),
    "a frame": lambda: FRAME,
    "a frame by name": lambda: FRAME.set_index("image"),
    "a frame of arrays": lambda: FRAME.assign(caption=[np.array([one]) for one in FRAME.caption], note=np.nan),
    "a series": lambda: FRAME.set_index("image").caption,
    "two frames": lambda: [FRAME[:2], FRAME[2:]],
    "an Arrow table": lambda: pyarrow.table(FRAME),
    "records": lambda: [{"image_id": np.int64(n), "caption": text(n)} for n in ORDER],
    "pairs": lambda: ROWS[1:],
    "a mapping": lambda: {n: [text(n)] for n in ORDER},
    "columns": lambda: FRAME.to_dict("list"),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_of_every_format(form):
    check(prepared(images="photos", captions=TABLES[form]()))


def test_sheets_are_splits_or_need_a_choice():
    sheets = {part: [ROWS[0], *([f"{n}.png", text(n)] for n in own)] for part, own in PARTS.items()}
    check(prepared(images="photos", captions=workbook("c.xlsx", **sheets)), SPLITS)
    assert "the sheets 'old', 'new' all hold" in refusal(
        images="photos", captions=workbook("d.xlsx", old=ROWS, new=ROWS)
    )


def shard(n):
    return {f"./{n}.png": png(n), f"./{n}.txt": text(n).encode(), f"./{n}.json": b'{"url": "http://a/1.png", "id": 1}'}


EMBEDDED = {
    "Parquet": lambda: hub_set(ORDER).to_parquet("c.parquet") and "c.parquet",
    "Parquet with one name for all": lambda: hub_set(ORDER, lambda n: "../../image.png").to_parquet("c") and "c",
    "saved to disk": lambda: hub_set(ORDER).save_to_disk("saved") or "saved",
    "a shard": lambda: tar("0.tar", {name: one for n in ORDER for name, one in shard(n).items()}),
    "a shard in no order": lambda: tar(
        "0.tgz", dict(sorted((i for n in ORDER for i in shard(n).items()), key=lambda i: i[0][::-1])), "w:gz"
    ),
    "shards": lambda: [tar(f"shards/{n}.tar", shard(n)) for n in ORDER] and "shards",
    "a data set": lambda: hub_set([0, *ORDER]).select([6, 5, 4, 3, 2, 1]),
    "a streamed data set": lambda: hub_set(ORDER).to_iterable_dataset(),
    "a data set of paths": lambda: datasets.Dataset.from_dict(
        {"image": [str(write(f"far/{n}.png", png(n)).resolve()) for n in ORDER], "text": list(map(text, ORDER))}
    ).cast_column("image", datasets.Image()),
    "a frame of bytes": lambda: pd.DataFrame({"blob": map(png, ORDER), "caption": map(text, ORDER)}),
    "arrays, one for each caption": lambda: ({"image": pixels(n), "caption": text(n)} for n in ORDER * 2),
    "tensors": lambda: [(torch.from_numpy(pixels(n)).permute(2, 0, 1) / 255, text(n)) for n in ORDER],
    "images beside masks": lambda: [
        {"mask": pixels(0), "image": Image.fromarray(pixels(n)), "file_name": f"{n}.jpg", "text": text(n)}
        for n in ORDER
    ],
}


@pytest.mark.parametrize("form", EMBEDDED)
def test_photos_inside_the_records(form, tmp_path):
    data = prepared(captions=EMBEDDED[form]())
    check(data)
    assert prepared(captions=EMBEDDED[form]()).fingerprint == data.fingerprint
    check(PreparedData(shutil.move("data", "moved")))
    assert all("unpacked-photos" in path.parts for path in tmp_path.rglob("image*.png"))


@pytest.mark.parametrize(
    "images",
    [
        lambda: {n: pixels(n) for n in ORDER},
        lambda: np.stack([pixels(n) for n in range(7)]),
        lambda: tar("photos.tar", {f"a/{n}.png": png(n) for n in ORDER}),
    ],
)
def test_photos_apart_from_their_captions(images):
    check(prepared(images=images(), captions=FRAME))


def test_a_download_from_the_hub_keeps_its_splits():
    parts = {part: hub_set(own, lambda n: "0.png") for part, own in PARTS.items()}
    for part, own in parts.items():
        own.to_parquet(write(f"hub/data/{part}-00000-of-00001.parquet", ""))
    check(prepared(captions="hub"), SPLITS)
    check(prepared(captions=datasets.DatasetDict(parts), out="other"), SPLITS)


def test_classes_are_read_by_name():
    records = [{"image": {"bytes": png(n), "path": None}, "question": "Which?", "label": n} for n in ORDER]
    questions = datasets.Dataset.from_list(records).cast_column(
        "label", datasets.ClassLabel(names=[*map(text, range(7))])
    )
    check(prepared(questions=questions))
    check(prepared(questions=questions.to_parquet("q.parquet") and "q.parquet", out="other"))


def test_other_photos_never_replace_those_of_a_finished_data_set():
    data = prepared(captions=hub_set(ORDER, lambda n: f"{n}.png"))
    assert "holds a data set of other photos" in refusal(captions=hub_set(ORDER, lambda n: f"{7 - n}.png"))
    check(data)


def test_a_refusal_leaves_no_photos_behind(tmp_path):
    assert "record 2: the caption must be text" in refusal(captions=[(pixels(1), "a"), (pixels(2), 2)])
    assert not list(tmp_path.glob("data/[!.]*"))


@pytest.mark.parametrize("form", ["Parquet", "a shard", "a shard in no order", "a workbook", "gzipped CSV"])
def test_a_download_that_was_cut_short_is_named(form, tmp_path):
    path = tmp_path / (EMBEDDED | TABLES)[form]() if form != "Parquet" else tmp_path / EMBEDDED[form]()
    path.write_bytes(path.read_bytes()[: 3072 if form == "a shard" else path.stat().st_size // 2])
    assert refusal(images="photos", captions=path).startswith(f"{path}: ")


@pytest.mark.parametrize("form", ["parquet", "tar"])
def test_memory_does_not_follow_the_photos(form):

    blobs = {number: np.random.default_rng(number).bytes(50_000) for number in range(600)}
    if form == "tar":
        tar(
            "big", {f"{n}.{end}": blob if end == "jpg" else b"a" for n, blob in blobs.items() for end in ("jpg", "txt")}
        )
    else:
        parquet.write_table(pyarrow.table({"image": list(blobs.values()), "caption": ["a"] * 600}), "big")
    tracemalloc.start()
    try:
        assert len(read_captions("big")) == 600
        assert tracemalloc.get_traced_memory()[1] < 600 * 50_000 / 4
    finally:
        tracemalloc.stop()
