"""Captions, and through them what every table shares: encodings, delimiters, headers, ids and limits."""

import csv
import gzip
import io
import json
import pickle
import random

import numpy as np
import pytest

from mia.data import readers
from mia.data.readers import Entry, parse_columns, read_captions
from mia.errors import InputError

FIRST, SECOND, THIRD = "A dog; a cat", 'A café, with “two” "chairs"', "It costs 5 €"
ROWS = [["image_id", "file_name", "caption"], [42, "a.jpg", FIRST], [7, "b.jpg", THIRD], [42, "a.jpg", SECOND]]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
ENTRIES = [Entry(42, "a.jpg", None, (FIRST, SECOND)), Entry(7, "b.jpg", None, (THIRD,))]


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def listed(spell):
    return table([ROWS[0], *([entry.id, entry.file_name, spell(list(entry.captions))] for entry in ENTRIES)])


FORMS = {
    "commas": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "CRLF": table(lineterminator="\r\n"),
    "CR": table(lineterminator="\r"),
    **{name: table().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "a title": "Captions, spring batch\n\n" + table(),
    "Excel's delimiter line": "sep=;\n" + table(delimiter=";"),
    "blank rows": table([[], ROWS[0], ["", "", ""], *ROWS[1:], []]),
    "other letter case": table([["Image ID", "FileName", " CAPTION "], *ROWS[1:]]),
    "other names": table([["photo_id", "image", "text"], *ROWS[1:]]),
    "other order": table([row[::-1] for row in ROWS]),
    "an index column": table([[number or "", *row] for number, row in enumerate(ROWS)]),
    "ids as floats": table([ROWS[0], *([float(id_), *rest] for id_, *rest in ROWS[1:])]),
    "one name for two columns": table(
        [["id", "image", "caption", "caption"], [42, "a.jpg", FIRST, SECOND], [7, "b.jpg", THIRD, ""]]
    ),
    "two files joined": "\ufeff" + table(ROWS[:2]) + "\ufeff" + table([ROWS[0], *ROWS[2:]]),
    "numbered columns": table(
        [["id", "image", "caption_1", "caption_2"], [42, "a.jpg", FIRST, SECOND], [7, "b.jpg", THIRD, ""]]
    ),
    "a JSON list in a cell": listed(json.dumps),
    "a Python list in a cell": listed(str),
    "a NumPy array in a cell": listed(lambda texts: str(np.array(texts))),
    "a wrapped NumPy array": listed(lambda texts: np.array2string(np.array(texts), max_line_width=10)),
    "JSON": RECORDS,
    "wrapped JSON": {"data": RECORDS},
    "JSON Lines": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "JSON by column": {name: [record[name] for record in RECORDS] for name in ROWS[0]},
    "pandas' JSON": {name: {str(row): record[name] for row, record in enumerate(RECORDS)} for name in ROWS[0]},
    "COCO": {
        "images": [{"id": 42, "file_name": "a.jpg"}, {"id": 7, "file_name": "b.jpg"}],
        "annotations": [{"id": 1, "image_id": str(id_), "caption": text} for id_, _, text in ROWS[1:]],
    },
    "Karpathy": {
        "images": [
            {"imgid": 0, "cocoid": 42, "filename": "a.jpg", "sentences": [{"raw": FIRST}, {"raw": SECOND}]},
            {"imgid": 1, "cocoid": 7, "filename": "b.jpg", "sentences": [{"tokens": THIRD.split()}]},
        ]
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_captions(saved, form):
    assert read_captions(saved(FORMS[form])) == ENTRIES


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_csv_module_writes_is_read_back(saved, seed):
    chance = random.Random(seed)
    pieces = ["dog", "собака", "狗", "🐶", " ", ",", ";", "|", '"', "'", "\nx", "\u2028", "\x0c", "#", "\\", "=1", "["]
    texts = {id_: "".join(["a", *chance.choices(pieces, k=6), "z"]) for id_ in chance.sample(range(10**6), 40)}
    content = table([["image_id", "caption"], *texts.items()], delimiter=",;\t|"[seed % 4])
    entries = read_captions(saved(content.encode(["utf-8", "utf-16"][seed // 4])))
    assert [(entry.id, *entry.captions) for entry in entries] == list(texts.items())


@pytest.mark.parametrize(
    "read",
    ["captions", "questions", "answers", "predictions", "splits", "boxes", "scored_concepts", "word_list"],
)
def test_a_damaged_file_is_read_or_refused_by_name(saved, read):
    chance = random.Random(read)
    record = {"id": 1, "image_id": 1, "question_id": 1, "question": "Who?", "answers": [{"answer": "me"}]}
    record |= {"caption": "me", "split": "val", "tags": [["me", 1]], "category_id": 1, "bbox": [0, 0, 1, 1]}
    record |= {"name": "cat", "width": 2, "height": 2, "file_name": "a.jpg"}
    odd = [None, True, -1, 1.5, 1e400, "", "\ud800", [], [[]], [None], {}, {"a": 1}]
    refused = 0
    for _ in range(120):
        spoilt = record | {chance.choice(list(record)): chance.choice(odd)}
        coco = dict.fromkeys(["images", "categories", "annotations"], (spoilt,))
        text = chance.choice([json.dumps([spoilt]), json.dumps(coco), table([record, map(ascii, spoilt.values())])])
        at = chance.randrange(len(text) * 3)
        path = saved(
            text if at >= len(text) else text[:at] + chance.choice(['"', "\n", "\0", "[", ""]) + text[at + 1 :]
        )
        try:
            getattr(readers, f"read_{read}")(path)
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("image_id,caption\n42,a\n7,b", [42, 7]),
        ("image_id,caption\n007,a\n7,b", ["007", "7"]),
        ("image_id,caption\nimg_a.jpg,a\n42,b", ["img_a.jpg", "42"]),
        ("image_id,caption\n12345678901234567,a", [12345678901234567]),
        ([{"image_id": "42", "caption": "a"}, {"image_id": 42, "caption": "b"}], ["42"]),
        ({"007": ["a"], "7": ["b"]}, ["007", "7"]),
        ({"42": ["a"], "7": "b"}, [42, 7]),
        ("id,image,caption\n1,a.jpg,a\n2,a.jpg,b", ["a.jpg"]),
        ("[2024] trip.jpg,a\nb.jpg,b", ["[2024] trip.jpg", "b.jpg"]),
        ("image,caption\nsub\\a.jpg,a", ["sub/a.jpg"]),
        ('{"file_name": "a.jpg", "text": ["a", "b"]}\n', ["a.jpg"]),
    ],
)
def test_ids_keep_their_type_and_their_zeros(saved, content, ids):
    assert [entry.id for entry in read_captions(saved(content))] == ids


def test_empty_captions_stay_with_their_photo_to_be_counted(saved):
    entries = read_captions(saved('image_id,caption\n1,""\n1,...\n2,None\n2,NA'))
    assert [entry.captions for entry in entries] == [("", "..."), ("None", "NA")]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("image,caption_1,caption_2\na.jpg,a\nb.jpg,b,c\n", "columns that they need not fill: line 2"),
        ('{"id": 1, "text": "a"}\n\n{"id": 2, "text": null}', "line 3: the caption is empty"),
        ({"data": RECORDS, "extra": RECORDS}, "read 'data', and not 'extra'"),
    ],
)
def test_what_may_be_lost_is_named(saved, caplog, content, warning):
    read_captions(saved(content))
    assert warning in caplog.text


@pytest.mark.parametrize("caption", ["“CAFÉ”", "„Gruß“", "«\xa0café\xa0»", "« café »", "naïve", "5 €"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_short_texts_are_not_taken_for_another_encoding(saved, caption, encoding):
    content = f"image,caption\n0.jpg,{caption}\n1.jpg,x\n".encode(encoding)
    assert read_captions(saved(content))[0].captions == (caption,)


@pytest.mark.parametrize(
    ("content", "name", "groups"),
    [
        ("A dog, running\r\n\r\n2 cats", "a.txt", [(None, ["A dog, running"]), (None, ["2 cats"])]),
        ('"A dog"\n"A cat"\n', "a.jsonl", [(None, ["A dog"]), (None, ["A cat"])]),
        ('["a", "b"]\n["c"]\n', "a.jsonl", [(None, ["a", "b"]), (None, ["c"])]),
        ('text\n"A dog, running"', "a.csv", [(None, ["A dog, running"])]),
        ([{"caption": "a", "source": "web"}], "a.json", [(None, ["a"])]),
        ("a.jpg#0\ta\na.jpg#1\tb", "a.txt", [("a.jpg", ["a", "b"])]),
        *((FORMS[form], "a", [(42, [FIRST, SECOND]), (7, [THIRD])]) for form in ("a title", "COCO", "Karpathy")),
    ],
)
def test_captions_without_photos(saved, content, name, groups):
    assert readers.read_text_groups(saved(content, name)) == groups


@pytest.mark.parametrize("names", [("train", "test"), ("trainset", "testset"), ("TRAINDATA", "my_testSet")])
def test_files_that_share_a_photo_keep_their_splits(saved, names):
    paths = [saved(f"image,caption\na.jpg,{name}\n", f"{name}.csv") for name in names]
    [entry] = read_captions(paths)
    assert entry == Entry("a.jpg", "a.jpg", "train", names)
    assert entry.two_splits == f"{paths[1]}, line 2: photo 'a.jpg' is in test here, but in train at {paths[0]}, line 2"


def test_unquoted_tabs_keep_their_quotation_marks(saved):
    entries = read_captions(saved('a.jpg#0\t"A dog\nb.jpg#0\ta cat"\nb.jpg#1\t"Hi" he said\n'))
    assert [(entry.id, entry.captions) for entry in entries] == [
        ("a.jpg", ('"A dog',)),
        ("b.jpg", ('a cat"', '"Hi" he said')),
    ]


def test_columns_can_be_named_or_ignored(saved, caplog):
    path = saved("key,text,en,split,fold\n1,ein Hund,a dog,2024,dev")
    columns = ["image_id=key", "caption=EN"]
    assert read_captions(path, parse_columns([*columns, "split=fold"])) == [Entry(1, None, "val", ("a dog",))]
    assert read_captions(path, parse_columns([*columns, "split="])) == [Entry(1, None, None, ("a dog",))]
    assert not caplog.text
    with pytest.raises(InputError, match=r"has no column 'fodl'.*Did you mean 'fold'"):
        read_captions(path, parse_columns([*columns, "split=fodl"]))


@pytest.mark.parametrize(("option", "message"), [("caption", "ROLE=NAME"), ("captoin=a", "Did you mean 'caption'")])
def test_a_mistyped_option_is_refused(option, message):
    with pytest.raises(InputError, match=message):
        parse_columns([option])


def test_several_files_add_up_but_none_counts_twice(saved):
    paths = [saved(table(ROWS[:3]), "one.csv"), saved(RECORDS[2:], "two.json")]
    assert read_captions(paths) == ENTRIES
    with pytest.raises(InputError, match="given twice"):
        read_captions([*paths, paths[0]])


FAULTS = {
    "the file is empty": " \n",
    "line 3: the row has no file name, unlike others": "image_id,image,caption\n1,2.jpg,a\n2,,b",
    "'extra' beside 'train' is not train, val or test": {"train": RECORDS, "extra": RECORDS},
    "holds no records": "image,caption\n",
    "no 'caption' among 'image', 'en'; name it with --column caption=NAME$": "image,en\na.jpg,a dog",
    "add a header": "1,a dog\n2,a cat",
    "any of 'text', 'description'; choose with --column": "image,text,description\na.jpg,a,b",
    "line 2: the row has 3 cells and the header has 2": "image,caption\na.jpg,a dog, running",
    "line 3: the row has one cell": "image,caption\na.jpg,a dog\nrunning",
    "line 2: the row has 2 cells, .*and the header has 3": "image,source,caption\na.jpg,a dog\nb.jpg,web,a cat\n",
    "line 3: the row has 2 cells": "image,caption,source\na.jpg,a dog,web\nb.jpg,a c",
    "line 2: the list .* is cut short": "image,captions\na.jpg,\"['a dog', 'a c\"",
    "line 2: a spreadsheet replaced the 'caption' with #NAME": "image,caption\na.jpg,#NAME?",
    "line 1: a row stands above the header on line 2": "1,a dog\nimage_id,caption\n2,a cat",
    "line 3: holds a zero byte": "image,caption\na.jpg,a dog\nb.jpg,a c\0\0\0",
    "the columns do not have the same rows: 2 in 'image', and 1 in 'caption'": {"image": [1, 2], "caption": ["a"]},
    "record 2: the row names no photo": [{"id": 1, "image": "2.jpg", "text": "a"}, {"id": 2, "text": "b"}],
    "line 3: the row names no photo": "image,caption\na.jpg,a dog\n,a cat",
    "line 2: a quotation mark is out of place": 'image,caption\na.jpg,"a dog\nb.jpg,a cat"\n',
    "line 2: a spreadsheet rounded the image_id": "image_id,caption\n1.23457E+11,a dog",
    "line 3: photo 1 has the file 'b.jpg' here, but 'a.jpg'": "image_id,image,caption\n1,a.jpg,a\n1,b.jpg,b",
    "line 3: damaged, or not text in utf-8": "image,caption\na.jpg,собака бежит\nb.jpg,кошка".encode()[:-1],
    "line 2: not valid JSON at column 20: the line is empty or cut": '{"id": 1, "text": "a"}\n{"id": 2, "text": 1',
    "cut short": json.dumps(RECORDS)[:-9],
    "the key '1' occurs more than once": '{"1": ["a"], "1": ["b"]}',
    "record 1: the caption must be text, not nan": '[{"image_id": 1, "caption": NaN}]',
    "record 1: the image_id must be a whole number or text": [{"image_id": 1.5, "caption": "a"}],
    "half of a Unicode character": [{"image_id": 1, "caption": "\ud83d"}],
    "annotation 1: the image_id 2 is not among": {"images": [{"id": 1}], "annotations": [{"image_id": 2, "text": ""}]},
    "record 1: expected captions, but there is no 'caption'": {"images": [{"id": 1}]},
    "a pickle": pickle.dumps(RECORDS),
    "compressed file is damaged or cut short": gzip.compress(table().encode(), mtime=0)[:-9],
    "spreadsheet; unpack it, or save it as CSV": b"PK\x03\x04",
    "nested too deeply": "[" * 100_000,
    "line 2: a cell may hold at most 131,072": "image,caption\na.jpg," + "a" * 131_073,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_place(saved, message):
    with pytest.raises(InputError, match=rf"file\.txt.*{message}"):
        read_captions(saved(FAULTS[message]))


def test_an_endless_line_is_refused(saved):
    with pytest.raises(InputError, match="line 2: a line may hold at most 16,777,216"):
        read_captions(saved("image,caption\n" + "a" * (2**24 + 1)))


def test_karpathys_real_file(shared_data):
    path = shared_data / "formats/karpathy-flickr8k.json"
    assert read_captions(path) == [
        Entry(image["filename"], image["filename"], image["split"], tuple(s["raw"].strip() for s in image["sentences"]))
        for image in json.loads(path.read_text(encoding="utf-8"))["images"]
    ]


def test_flickr8ks_real_file(shared_data):
    path = shared_data / "flickr8k/Flickr8k.token.txt"
    lines = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    found = [(entry.id, text) for entry in read_captions(path) for text in entry.captions]
    assert found == [(name.partition("#")[0], text.strip()) for name, text in lines]


def test_cocos_real_file_as_pycocotools_reads_it(shared_data):
    from pycocotools.coco import COCO

    path = shared_data / "coco/captions.json"
    coco = COCO(path)
    assert read_captions(path) == [
        Entry(id_, image["file_name"], None, tuple(note["caption"].strip() for note in coco.imgToAnns[id_]))
        for id_, image in coco.imgs.items()
    ]
