"""`mia score` on the files that people have. Each gets its right score, or advice that leads to it.

The six captions share no word, so ROUGE-L is the share of the photos that get their own caption.
"""

import gzip
import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest

from mia.cli import main
from mia.metrics.scores import one_line

TRUTH = {number: f"{word}one {word}two {word}three" for number, word in enumerate("abcdef", 1)}
ORDER = [3, 1, 6, 2, 4, 5]
RECORDS = [{"image_id": number, "caption": TRUTH[number]} for number in ORDER]
FRAME = pd.DataFrame(RECORDS)
ASKED = [{"image": f"{n}.jpg", "question": f"What is {n}?", "answer": f"thing{n}"} for n in TRUTH]


def write(name, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """The score out of 100, or the message of a refusal. `score.said` is what went to standard error."""
    monkeypatch.chdir(tmp_path)
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in TRUTH]
    write("truth.json", {"images": images, "annotations": RECORDS})

    def run(predictions, references="truth.json", options=""):
        status = main(["score", "--json", "--references", references, "--predictions", predictions, *options.split()])
        out, run.said = capsys.readouterr()
        if status:
            assert status == 2
            return run.said.splitlines()[-1]
        record = json.loads(out)
        return round(record["overall"] if "overall" in record else 100 * record["ROUGE_L"])

    return run


def advised(score, predictions, references, advice, name=""):
    """The score that comes of following `advice`, which the refusal must give."""
    assert advice in score(predictions, references)
    return score(predictions, references, advice.replace("NAME", name))


SHAPES = {
    **{orient: FRAME.to_json(orient=orient) for orient in ("index", "columns", "records", "split", "table", "values")},
    "indexed by id": FRAME.set_index("image_id").to_json(),
    "indexed by id, by row": FRAME.set_index("image_id").to_json(orient="index"),
    "a plain id under a row's number": FRAME.rename(columns={"image_id": "id"}).to_json(orient="index"),
    "the COCO toolkit's": {str(r["image_id"]): [{"id": 9, "caption": r["caption"]}] for r in RECORDS},
    "under a split": {"test": RECORDS},
    "keyed under a split": {"test": TRUTH},
    "among settings": {"model": "mine", "beam": 3, "samples": RECORDS},
    "keyed among settings": {"model": "mine", "predictions": TRUTH},
    "beside the references": {"annotations": [r | {"caption": "no"} for r in RECORDS], "predictions": RECORDS},
    "a key a line": "".join(json.dumps({f"{n}.jpg": text}) + "\n" for n, text in TRUTH.items()),
    "gzipped": gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "mia caption": "".join(f"{n}.jpg\t{text}\n" for n, text in TRUTH.items()),
    "mia caption --json": [{"image_id": f"{n}.jpg", "file_name": f"{n}.jpg", "caption": t} for n, t in TRUTH.items()],
    "an experiment's": {"ids": list(TRUTH), "texts": list(TRUTH.values()), "CIDEr": [0.5] * 6},
    "a row's number and a photo's": [{"id": at, "image": n, "caption": TRUTH[n]} for at, n in enumerate(ORDER, 1)],
    "a tool's export": [
        {"id": at, "captioning": f"/data/upload/3/9f8e7d6c-{n}.jpg", "caption": TRUTH[n]}
        for at, n in enumerate(ORDER, 1)
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_serves_as_predictions_and_as_references(score, shape):
    write("file", SHAPES[shape])
    assert score("file") == 100
    if shape not in ("beside the references", "a tool's export"):
        assert score(write("plain.json", RECORDS), "file") == 100


def test_a_text_file_for_each_photo(score):
    for number, text in TRUTH.items():
        write(f"out/{number}.txt", (text if number < 4 else "no") + "\r\n")
    assert score("out") == 50


@pytest.mark.parametrize("truth", ["caption", "answer", "ground_truth"])
@pytest.mark.parametrize("own", ["prediction", "Predicted Caption", "pred_blip", "generated_text"])
def test_a_table_of_results_scores_its_predictions(score, truth, own):
    table = pd.DataFrame({"image": [f"{n}.jpg" for n in TRUTH], "question": "What?", truth: TRUTH.values(), own: "zzz"})
    write("results.csv", table if truth == "answer" else table.drop(columns="question"))
    assert score("results.csv", "results.csv") == 0
    assert f"from {own!r}" in score.said and f"not read: {truth!r}" in score.said


@pytest.mark.parametrize("references", ["results.csv", "truth.json"])
@pytest.mark.parametrize("own", ["blip2", "output"])
def test_the_truth_is_not_scored_while_another_column_goes_unread(score, references, own):
    write("results.csv", FRAME.assign(**{own: ["x", "y", "z", *FRAME.caption[3:]]}))
    assert advised(score, "results.csv", references, "--prediction-column caption=NAME", own) == 50


def test_the_truth_is_known_in_other_letters_and_with_a_full_stop(score):
    write("results.csv", FRAME.assign(caption=FRAME.caption.str.capitalize() + ".", blip=list("uvwxyz")))
    assert advised(score, "results.csv", "truth.json", "--prediction-column caption=NAME", "blip") == 0


def test_a_file_with_one_column_of_text_may_be_scored_against_itself(score):
    assert score(write("same.csv", FRAME.assign(width=640)), "same.csv") == 100


def test_a_caption_beside_its_reference_could_be_either(score):
    write("results.csv", FRAME.assign(reference="zzz"))
    assert advised(score, "results.csv", "results.csv", "--column caption=NAME", "reference") == 0


def test_a_prediction_is_not_its_own_reference_where_the_truth_has_an_unknown_name(score):
    write("results.csv", FRAME.rename(columns={"caption": "human"}).assign(prediction="zzz"))
    assert advised(score, "results.csv", "results.csv", "--column caption=NAME", "human") == 0


def test_a_question_beside_a_caption_is_its_prompt(score):
    write("results.csv", FRAME.assign(question="Describe it.", prediction=["x", "y", "z", *FRAME.caption[3:]]))
    assert score("results.csv", "results.csv") == 50 and "caption from 'prediction'" in score.said


def test_references_that_hold_both_captions_and_answers(score):
    write("both.json", [one | {"caption": text} for one, text in zip(ASKED, TRUTH.values(), strict=True)])
    assert score(write("captions", SHAPES["mia caption"]), "both.json") == 100
    assert advised(score, write("answers", ANSWERS["mia ask"]), "both.json", "--prediction-column answer=value") == 100


def test_answers_under_their_photos_names(score):
    write("mine.json", {one["image"]: one["answer"] for one in ASKED})
    assert advised(score, "mine.json", write("asked.json", ASKED), "--prediction-column question_id=key") == 100


def test_two_systems_in_one_table_need_a_choice(score):
    write("results.csv", FRAME.assign(pred_a="zzz", pred_b=FRAME.caption))
    assert advised(score, "results.csv", "truth.json", "--prediction-column caption=NAME", "pred_b") == 100


@pytest.mark.parametrize(
    ("content", "advice", "name"),
    [
        (FRAME.rename(columns={"caption": "blip"}), "caption=NAME", "blip"),
        (FRAME.rename(columns={"caption": "answer"}).to_dict("records"), "caption=NAME", "answer"),
        (FRAME.rename(columns={"image_id": "sample"}).assign(id=range(1, 7)), "image_id=NAME", "sample"),
        (FRAME.rename(columns={"image_id": "sample"}), "image_id=NAME", "sample"),
        (FRAME.rename(columns={"image_id": "sample"}).to_json(orient="index"), "image_id=NAME", "sample"),
        (FRAME.rename(columns={"image_id": "sample"}).to_json(), "image_id=NAME", "sample"),
        ({str(n): {"id": 7 - n, "caption": text} for n, text in TRUTH.items()}, "image_id=key", ""),
        ([{"image_id": 7 - n, "file_name": f"{n}.jpg", "caption": TRUTH[n]} for n in TRUTH], "file_name=file_name", ""),
        ([{"image_id": 7 - n, "url": f"http://a/{n}.jpg?x", "caption": TRUTH[n]} for n in TRUTH], "file_name=url", ""),
    ],
)
def test_advice_about_predictions_works(score, content, advice, name):
    assert advised(score, write("file", content), "truth.json", f"--prediction-column {advice}", name) == 100


def test_a_number_that_is_a_rows_id_and_another_photos_name_needs_a_choice(score):
    write("rows.json", [{"id": at, "image": f"{n}.jpg", "caption": TRUTH[n]} for at, n in enumerate(ORDER, 1)])
    write("mine.json", RECORDS)
    assert advised(score, "mine.json", "rows.json", "--prediction-column file_name=image_id") == 100
    assert advised(score, "mine.json", "rows.json", "--prediction-column image_id=image_id") == 0


def test_rejected_captions_are_no_references(score):
    spam = [{"image_id": n, "caption": "spam", "is_rejected": n < 4, "is_precanned": n >= 4} for n in range(1, 8)]
    kept = [record | {"is_rejected": False, "is_precanned": False} for record in RECORDS]
    write("vizwiz.json", {"images": [{"id": n} for n in range(1, 8)], "annotations": spam + kept})
    write("spam.json", dict.fromkeys(range(1, 8), "spam"))
    assert score("spam.json", "vizwiz.json") == 0
    assert "Left out 7 records marked as rejected or precanned (--column rejected= keeps them)" in score.said
    assert score("spam.json", "vizwiz.json", "--column rejected=") == 100


@pytest.mark.parametrize("marked", ["<start> {} <end>", "<s>{}</s><pad><pad>", "startseq {} endseq", "[CLS] {} [SEP]"])
def test_markers_are_not_words(score, marked):
    write("marked.json", {number: marked.format(text) for number, text in TRUTH.items()})
    assert score(write("wrong.json", dict.fromkeys(TRUTH, marked.format("zzz"))), "marked.json") == 0
    assert f"the markers {marked.partition('{')[0].strip()!r}" in score.said
    assert score("marked.json") == 100


def test_an_emptied_prediction_is_named_by_its_line(score):
    assert score(write("mine.csv", FRAME.assign(caption=["", "", "", *FRAME.caption[3:]]))) == 50
    assert "mine.csv, line 2: the caption is empty, as it is in 2 more records" in score.said


ANSWERS = {
    "mia ask": "".join(f"{at}\t{one['answer']}\n" for at, one in enumerate(ASKED)),
    "mia ask, through a spreadsheet": "Run 3;\r\n"
    + "".join(f"{at};{one['answer']}\r\n" for at, one in enumerate(ASKED)),
    "keyed": {str(at): one["answer"] for at, one in enumerate(ASKED)},
    "an experiment's": {"ids": list(range(6)), "texts": [one["answer"] for one in ASKED], "overall": [0] * 6},
    "LLaVA's": [{"question_id": at, "prompt": "Say.", "text": one["answer"]} for at, one in enumerate(ASKED)],
    "no ids": ASKED[::-1],
    "no ids, by row": pd.DataFrame(ASKED[::-1]).to_json(orient="index"),
}


@pytest.mark.parametrize("shape", ANSWERS)
def test_every_shape_of_answers(score, shape):
    assert score(write("file", ANSWERS[shape]), write("asked.json", ASKED)) == 100


@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_answers_by_photo_alone(score, suffix):
    asked = [one | {"image": one["image"].replace(".jpg", suffix)} for one in ASKED]
    write("mine.json", [{"image": one["image"], "answer": one["answer"]} for one in asked[::-1]])
    assert advised(score, "mine.json", write("asked.json", asked), "--prediction-column question_id=image") == 100
    assert "fits 2 questions" in score(
        "mine.json", write("twice.json", asked * 2), "--prediction-column question_id=image"
    )


@pytest.mark.parametrize("evidence", [("image", "question"), ("question",), ("image",)])
def test_question_ids_that_the_record_contradicts_are_not_taken(score, evidence):
    own = [{"id": at} | {key: one[key] for key in (*evidence, "answer")} for at, one in enumerate(ASKED[::-1])]
    advice = "--prediction-column question_id=" + ("image" if evidence == ("image",) else " ")
    assert advised(score, write("mine.json", own), write("asked.json", ASKED), advice) == 100


def followed(score, predictions, references):
    """The score that comes of adding all the options that the refusal names."""
    return score(predictions, references, " ".join(re.findall(r"--\S*column \S+", score(predictions, references))))


def test_karpathys_imgid_is_not_taken_for_a_files_stem(score):
    images = [{"imgid": n - 1, "filename": f"{n}.tif", "sentences": [{"raw": text}]} for n, text in TRUTH.items()]
    write("karpathy.json", {"images": images})
    for shift in 0, 1:  # All six fit in one way only.
        assert score(write("all.json", {n - shift: text for n, text in TRUTH.items()}), "karpathy.json") == 100
    write("two.json", [{"image_id": n - 1, "caption": TRUTH[n]} for n in (5, 6)])
    by_id, by_name = "--prediction-column image_id=image_id", "--prediction-column file_name=image_id"
    assert f"choose with {by_id} or {by_name}" in score("two.json", "karpathy.json", "--subset")
    assert score("two.json", "karpathy.json", f"--subset {by_id}") == 100
    assert score("two.json", "karpathy.json", f"--subset {by_name}") == 0


@pytest.mark.parametrize("role", ["caption", "answer"])
def test_ids_that_are_also_other_photos_names_need_a_choice(score, role):
    more = {"question": "What?"} if role == "answer" else {}
    write("rows.json", [{"image_id": 7 - n, "image": f"{n}.jpg", role: text} | more for n, text in TRUTH.items()])
    write("mine.json", [{"image_id": n, role: text} | more for n, text in TRUTH.items()])
    assert advised(score, "mine.json", "rows.json", "--prediction-column file_name=image_id") == 100
    assert advised(score, "mine.json", "rows.json", "--prediction-column image_id=image_id") == 0


def test_records_under_the_name_of_their_text(score):
    write("answers.json", {"answers": [{"question_id": n, "answer": f"thing{n}"} for n in TRUTH]})
    write("half.json", {"model": "a", "answers": [{"question_id": n, "answer": f"thing{min(n, 3)}"} for n in TRUTH]})
    assert score("half.json", "answers.json") == 50
    assert score(write("captions.json", {"captions": RECORDS})) == 100


TWO_EACH = [{"image_id": n // 2 + 10, "question": f"What is {n % 2}?", "answer": f"thing{n}"} for n in range(6)]


@pytest.mark.parametrize("prompt", ["{}", "<image>\n{}\nAnswer in one word.", "{} Be brief."])
@pytest.mark.parametrize("more", [{}, {"image": None}])
def test_question_ids_that_are_the_photos_lose_no_answer(score, prompt, more):
    write("asked.json", [one | {"question_id": at} for at, one in enumerate(TWO_EACH)])
    own = [
        {"question_id": one["image_id"], "prompt": prompt.format(one["question"]), "text": one["answer"]}
        | dict.fromkeys(more, one["image_id"])
        for one in TWO_EACH[::-1]
    ]
    assert followed(score, write("mine.json", own), "asked.json") == 100


def test_one_table_whose_question_ids_are_the_photos(score):
    table = pd.DataFrame(TWO_EACH).rename(columns={"image_id": "question_id"})
    write("results.csv", table.assign(prediction=["no"] * 3 + list(table.answer[3:])))
    options = ""
    for _ in "predictions", "references":
        options += " " + " ".join(re.findall(r"--\S*column \S+", score("results.csv", "results.csv", options)))
    assert score("results.csv", "results.csv", options) == 50


def test_different_answers_under_one_id_are_never_to_be_dropped(score):
    write("mine.json", [{"question_id": one["image_id"], "answer": one["answer"]} for one in TWO_EACH])
    refusal = score("mine.json", write("asked.json", TWO_EACH))
    assert "write each answer's question" in refusal and "keep one" not in refusal


@pytest.mark.parametrize("own", [["yes"] * 4, [2, 3, 3, 3]])
def test_the_truth_is_not_scored_beside_answers_that_are_numbers_or_all_alike(score, own):
    table = pd.DataFrame({"question_id": range(10, 14), "answer": ["yes", "no", "2", "3"]})
    write("results.csv", table.assign(blip=own))
    assert advised(score, "results.csv", write("asked.csv", table), "--prediction-column answer=NAME", "blip") == 25


NAMES = [
    *("[2024] trip", "Screenshot at 9.41\u202fAM", '"quoted" dog', '{"a": 1}', "['a", "# 1", " a", "a,b;c|d", "PAR1"),
    *(
        "a\tb",
        "\ttb",
        "a\nb",
        "\x1b[31m",
        "a\u2028b",
        "\udcff",
        "a\\b",
        "cafe\u0301",
        "\ufeffb",
        "image,caption",
        "7#0",
    ),
]


def printed(names, form):
    if form == "json":
        return [{"image_id": name, "file_name": name, "caption": f"word{at}"} for at, name in enumerate(names)]
    if form == "top":
        lines = "{0}\tword{1}\t-0.250\n{0}\tsecond\t-1.500\n"
        return "".join(lines.format(one_line(name), at) for at, name in enumerate(names))
    return "".join(f"{one_line(name)}\tword{at}\n" for at, name in enumerate(names))


@pytest.mark.parametrize("form", ["text", "top", "json"])
@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_printed_name_comes_back(score, name, form):
    names = [f"{name}.jpg", "a.jpg", "café.jpg", "tb.jpg", "Screenshot at 9.41 AM.jpg"]
    write("named.json", [{"image": name, "caption": f"word{at}"} for at, name in enumerate(names)][::-1])
    assert score(write("out", printed(names, form)), "named.json") == 100


@pytest.mark.parametrize("seed", range(10))
def test_any_printed_names_come_back(score, seed):
    chance = random.Random(seed)
    pieces = [*"[]{}\"',;|#:.? \t\r\n\x7f\x85\xa0\u202f\udc80é狗", "a"]
    names = [f"{''.join(chance.choices(pieces, k=4))}{at}.png" for at in range(30)]
    write("named.json", [{"id": at + 100, "image": name, "caption": f"word{at}"} for at, name in enumerate(names)])
    assert score(write("out", printed(names, ["text", "json"][seed % 2])), "named.json") == 100
