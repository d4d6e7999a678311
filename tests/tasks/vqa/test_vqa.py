import pytest
import torch
from torch.testing import assert_close

import mia
from mia.concepts import EncodedData
from mia.data.records import Question
from mia.models.vqa.ban import Counter
from mia.models.vqa.batches import AnswerList, QuestionReader, frequent_answers, question_words
from mia.tasks.vqa import QuestionExamples
from mia.text.vocabulary import Vocabulary
from tests.tasks.building import ANSWERERS, batch, build, images


def test_questions_become_tokens():
    assert question_words("What’s that, a Dog?") == ["what", "'s", "that", "a", "dog"]
    read = QuestionReader(Vocabulary(["a"]), max_words=3)
    assert read(["a zebu a a", "?"], [0, 0], 1).tokens.tolist() == [[4, 3, 4], [3, 0, 0]]


def test_soft_targets():
    answers = AnswerList(["yes", "no", "2", "A"])
    assert answers.targets(["yes"] * 8 + ["no"] * 2) == pytest.approx({0: 1.0, 1: 0.6})
    assert answers.targets(["two", "2", "Two.", "a"] + ["seven"] * 6) == pytest.approx({2: 0.9, 3: 0.3})
    assert answers.targets(["no"]) == {1: 1.0}
    assert answers.targets(["maybe"] * 10) == {}
    assert AnswerList(["yes", "no"], votes=False).targets(["no", "nope"]) == {1: 1.0}


def test_answers_keep_their_commonest_spelling():
    questions = [Question(0, 0, "", (answer,)) for answer in ("two", "two", "2", "A", "A", "red")]
    assert frequent_answers(questions, min_count=2) == ["two", "A"]


@pytest.mark.parametrize("objects", range(4))
@pytest.mark.parametrize("copies", [1, 3])
def test_the_counter_counts_disjoint_boxes_however_often_each_is_found(objects, copies):
    boxes = torch.tensor([[at / 4, 0, at / 4 + 0.2, 1] for at in range(4)]).repeat_interleave(copies, 0)[None]
    logits = torch.where(torch.arange(4 * copies) < objects * copies, 30.0, -30.0)[None]
    counted = Counter()(boxes, logits, torch.ones_like(logits, dtype=torch.bool))
    assert_close(counted[0], torch.eye(11)[objects], atol=1e-4, rtol=0)


def first_question(name):
    task = build(name, refiner="none", project=False)
    model, whole = task.network, batch(task)
    words = model.question(whole.questions.tokens[:1]).values[0, :4]
    return model, whole.images.regions.values[0, :4].float(), words, model(whole.images, whole.questions)


def test_up_down_equals_its_equations():
    model, regions, words, found = first_question("vqa-up-down")
    weights = torch.cat([model.score(model.region_keys(v) * model.question_query(words[-1])) for v in regions]).softmax(
        0
    )
    assert_close(
        found.logits[0], model.classify(model.question_value(words[-1]) * model.region_value(weights @ regions))
    )
    assert_close(found.attention[0], torch.cat([weights, torch.zeros(1)]))


def test_ban_equals_its_equations():
    model, regions, words, found = first_question("vqa-ban")
    attend, states = model.attend, words
    for g, glimpse in enumerate(model.glimpses):
        pairs = [(attend.weight[g] * attend.regions(v) * attend.words(q)).sum() for v in regions for q in words]
        logits = torch.stack(pairs) + attend.bias[g]
        weights = logits.softmax(0).view(4, 4)
        joint = sum(
            weights[i, j] * glimpse.regions(regions[i]) * glimpse.words(states[j]) for i in range(4) for j in range(4)
        )
        count = model.counter(images().boxes[:1, :4], logits.view(1, 4, 4).amax(2), torch.ones(1, 4, dtype=torch.bool))
        states = states + glimpse.joint(joint) + glimpse.count(count[0])
    assert_close(found.logits[0], model.classify(states.sum(0)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ANSWERERS)
def test_an_image_is_refined_once_for_all_its_questions(name):
    task, seen = build(name), []
    task.network.regions.refiner.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0].values)))
    assert task.loss(batch(task), 0).terms == 5
    assert seen == [3]


def test_a_question_with_no_listed_answer_scores_zero_and_still_counts():
    task = build("vqa-up-down")
    questions = [Question(1, 0, "x", ("a",)), Question(2, 0, "y", ("unlisted",))]
    examples = QuestionExamples(questions, lambda rows: None, task.read_questions, task.answers)
    assert examples.batch([0], 0).targets.sum(1).tolist() == [1, 0]
    assert task.score(["a", "a"], examples)["overall"] == 50


def test_vocabularies_come_from_training_questions_alone(album):
    album.add("a.jpg", "b.jpg")
    rows = "file_name,question,answer,split\na.jpg,what colour?,red,train\nb.jpg,which shade?,blue,val\n"
    data = album.prepare(questions=album.write("questions.csv", rows))
    task = build("vqa-up-down")
    assert task.word_lists(task.recipe, EncodedData(data)) == {
        "questions": ["colour", "what"],
        "concepts": [],
        "answers": ["red"],
    }


def test_shuffling_gives_each_question_another_photo_of_its_split(scenes):
    shown = build("vqa-up-down", shuffle_photos=True).stored_photos(EncodedData(scenes)).rows
    assert all(
        row != other and scenes.photos[row].split == scenes.photos[other].split for row, other in enumerate(shown)
    )


def test_word_vectors_start_questions_and_concepts(trained, tmp_path):
    (tmp_path / "glove.txt").write_text("circle 1 0 0\nstar 2 0 0\nred 0 1 0\n")
    model = mia.load(trained("vqa-ban", word_vectors=str(tmp_path / "glove.txt"), lr=0))
    network, task = model.network, model.text_model
    for table, words in (
        (network.question.frozen, task.vocabulary),
        (network.regions.concepts.weight, task.concept_vocabulary),
    ):
        circle, star = table[words.encode(["circle", "star"])]
        assert_close(2 * circle, star)
