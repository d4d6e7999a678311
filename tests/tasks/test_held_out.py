"""Held-out captions and questions in a file of bare text, whatever stands around them."""

import json
import random

import pytest

from mia.tasks.captioning.bare_text import read_groups
from mia.tasks.held_out import TextFinder
from mia.tasks.vqa.bare_text import bare_questions

OTHER = "A zebu grazes beside the old mill."
AROUND = [
    "{name} {text}",
    "{name}#0 {text}",
    "images/{name}: {text}",
    "{id} {text}",
    "{id}. {text}",
    "{text} ({name})",
    "{text} [{id}]",
    "Caption: <start> {text} <end>",
    'Someone wrote "{text}" under it',
    "{shouted}",
    "{name} Words that no one has written of it.",
]


@pytest.mark.parametrize("line", AROUND)
def test_no_held_out_caption_is_kept(scenes, tmp_path, line):
    lines = [
        line.format(name=photo.file_name, id=photo.id, text=text, shouted=" ".join(text.upper().split()) + " !")
        for photo, own in zip(scenes.photos[48:], scenes.captions[48:], strict=True)
        for text in own
    ]
    (tmp_path / "t.txt").write_text("\n".join([OTHER, *lines]))
    assert read_groups(str(tmp_path / "t.txt"), scenes) == [[OTHER]]


def test_a_training_photos_name_is_not_learnt_as_a_word(scenes, tmp_path):
    (tmp_path / "t.txt").write_text(f"{scenes.photos[0].file_name} {OTHER}\nelse.png#2 {OTHER}\n")
    assert read_groups(str(tmp_path / "t.txt"), scenes) == [[OTHER], [OTHER]]


def test_a_short_text_is_found_beside_labels_but_not_inside_another_sentence():
    finder = TextFinder([("A dog.", 1), ("2 cats", 2), ("一只狗在草地上跑", 3)])
    for line in "a dog", "x_1.jpg A DOG!", "17 a dog", "Caption: <s> a dog </s>":
        assert finder.owners_in(line) == {1}
    assert finder.owners_in("9.png 2 cats") == {2}
    assert finder.owners_in("9.png一只狗在草地上跑。") == {3}
    assert finder.owners_in("a dog runs") == finder.owners_in("a hot dog") == set()


def test_long_texts_are_found_exactly_where_a_plain_search_finds_them():
    draw = random.Random(0)
    texts = ["".join(draw.choices("ab", k=draw.randint(16, 18))) for _ in range(300)]
    finder = TextFinder((text, text) for text in texts)
    lines = ["".join(draw.choices("ab ", k=400)) for _ in range(50)]
    found = [finder.owners_in(line) for line in lines]
    assert found == [{text for text in texts if text in line.replace(" ", "")} for line in lines]
    assert any(found)


@pytest.mark.parametrize("photo", [None, "under another name {row}"])
@pytest.mark.parametrize("around", ["{}", "Question: {} Answer briefly."])
def test_no_held_out_question_is_kept(scenes, tmp_path, photo, around):
    records = [
        {"question": around.format(each.text), "answer": each.answers[0]}
        | ({"image_id": photo.format(row=each.photo)} if photo else {})
        for each in scenes.questions
        if each.photo >= 48 and len(each.text) > 22
    ]
    other = {"question": "Is a zebu a cow?", "answer": "yes"} | ({"image_id": "elsewhere"} if photo else {})
    (tmp_path / "q.json").write_text(json.dumps([other, *records]))
    assert len(records) > 10
    assert [each.text for each in bare_questions(str(tmp_path / "q.json"), scenes)] == [other["question"]]
