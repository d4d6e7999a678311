import dataclasses
import json

import numpy as np
import pytest
import torch
from PIL import Image

import mia
from mia.concepts import OpenedPhotos
from mia.explain import explain
from mia.explain.pictures import render, spotlight

MARKUP = 'What is <script>alert(1)</script><img src=x onerror="alert(2)"> $\\frac{$ 狗'


def test_the_maps_are_mias_own_and_the_words_are_the_caption(captioner, photo):
    model = mia.load(captioner, precision="fp32")
    found, network = explain(model, photo), model.network
    images, [concepts] = model.read_photos(OpenedPhotos([found.photo]))
    assert ([found.text], found.concepts) == (model.caption([photo]), list(concepts)[:49])
    assert found.looked.sum(1) == pytest.approx(np.ones(len(found.words)))
    words = network.concept_embedding(images, network.embedding, images.regions.mask)
    with torch.no_grad():
        out = network.refiner.mia(
            network.projection(images.regions).values, words.values, None, words.mask, return_attention=True
        )
    for maps, expected in zip(found.iterations, out.attention, strict=True):
        assert maps.regions_of_concepts == pytest.approx(
            expected.to_visual[0].mean(0)[: len(concepts)].numpy(), abs=1e-5
        )
        assert maps.concepts_of_regions.sum(1) == pytest.approx(np.ones(49))


def test_overlapping_boxes_add_their_light():
    boxes = np.array([[0, 0, 0.5, 1], [0.25, 0, 0.75, 1]])
    picture = spotlight(Image.new("RGB", (400, 200), (200, 200, 200)), boxes, np.array([0.75, 0.25]))
    # 200 · (0.25 + 0.75 · weight)
    assert [picture.getpixel((x, 40))[0] for x in (20, 60, 100, 150)] == pytest.approx([162.5, 200, 87.5, 50], abs=0.6)


@pytest.mark.parametrize("recipe", ["concept-attention", "visual-condition", "transformer", "ciic", "vqa-ban"])
def test_every_kind_of_model_is_drawn(cli, trained, recipe, photo, tmp_path):
    question = [MARKUP] * recipe.startswith("vqa")
    out = tmp_path / ("a.png" if recipe in ("concept-attention", "vqa-ban") else "a.html")
    said = cli(
        "explain", trained(recipe), photo, *question, "--out", out, "--weights", tmp_path / "a.json", "--concepts", 2
    )
    weights = json.loads((tmp_path / "a.json").read_text())
    assert (" ".join(weights["words"]), len(weights["iterations"])) == (said.strip(), 2)
    assert (weights["looked"] is None) == (recipe == "visual-condition")
    assert [sum(row) for row in weights["looked"] or []] == pytest.approx([1] * len(weights["looked"] or []), abs=0.02)
    assert np.asarray(Image.open(out)).std() > 10 if out.suffix == ".png" else "MIA, iteration 2" in out.read_text()


def test_in_a_browser_the_page_is_whole_and_markup_stays_text(captioner, photo, tmp_path, browse):
    found = explain(mia.load(captioner), photo)
    found = dataclasses.replace(found, words=[MARKUP, *found.words[1:]], concepts=[MARKUP[:20]] * len(found.concepts))
    (tmp_path / "page.html").write_text(render("explanation.html", explanation=found, concepts=3), encoding="utf-8")
    page = browse(tmp_path / "page.html")
    assert page.locator("h1").inner_text() == found.text
    assert page.locator("script").count() == 0
    assert page.locator(".tiles img").count() == len(found.words) + 2 * 3
    assert page.locator(".labelled span").count() == 2 * 49


def test_a_words_move_is_what_its_scores_add_to_the_answers_lead(cli, trained, photo, tmp_path):
    run = trained("vqa-up-down", word_scores="both", word_vectors="", refiner="none", lr=0.01, batch_size=8)
    model, question = mia.load(run, precision="fp32"), "Is there a red zebu?"
    moves = {
        move.word if move.role == "question" else move.role: move for move in explain(model, photo, question).moves
    }
    assert "red" in moves
    assert "<unk>" not in moves

    def lead():
        logits = {answer: np.log(p / (1 - p)) for answer, p in model.answers(photo, question, top=99)}
        return logits[first] - logits[second]

    (first, _), (second, _) = model.answers(photo, question, top=2)
    before, maps = lead(), model.text_model.scorer.words.maps
    maps[model.text_model.vocabulary.encode(["red"])] = 0
    assert moves["red"].moved == pytest.approx(before - lead(), abs=1e-5)
    assert abs(moves["red"].moved) > 1e-4
    for name in ("a.png", "a.html"):
        cli("explain", run, photo, question, "--out", tmp_path / name, "--weights", tmp_path / "a.json")
    assert "<td>red</td><td>question</td>" in (tmp_path / "a.html").read_text()
    assert json.loads((tmp_path / "a.json").read_text())["moves"][0].keys() == moves["red"]._asdict().keys()
