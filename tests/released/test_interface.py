"""The names that docs/api.md lists, used as a program uses them. The plug-in names are in test_plug_ins.py."""

import json
import re

import numpy as np
import pytest
from PIL import Image

import mia
from mia.cli.experiment import main
from mia.concepts import concepts_for
from mia.data.dataset import PreparedData
from mia.data.readers import read_answers
from mia.data_prep.scenes import draw_scenes
from mia.experiments import Claim, System, Table
from mia.explain import explain
from mia.extractors import Extractor, Regions, check_same_extractor, grid_boxes, load_extractor, open_extractor
from mia.metrics import CiderD, Comparison, Scores, check_metrics, compare_scores, score_answers, score_captions
from mia.metrics.coco import Bleu, Cider, Meteor, PTBTokenizer, Rouge
from mia.text.graphs import SceneGraph, merge, parse_captions, require_parser

REFERENCES = {1: ["A dog runs on grass."], 2: ["Two cats sit in boxes."]}
EXACT = {1: "a dog runs on grass", 2: "two cats sit in boxes"}
HALF = EXACT | {2: "nothing like it at all"}


def test_from_photos_to_captions_and_answers(tmp_path):
    files = draw_scenes(tmp_path / "files", count=10, seed=1, confounded=False)
    named = {name: files / f"{name}.json" for name in ("captions", "questions", "answers")}
    data = mia.prepare(
        out=tmp_path / "data", images=files / "images", splits=files / "splits", backbone="pixels", **named
    )
    assert isinstance(data, PreparedData)
    [row] = PreparedData(tmp_path / "data").rows("test")
    assert (data.photos[row].id, len(data.captions[row]), data.features[row].values.shape) == (10, 5, (49, 174))
    concepts = concepts_for(data, folds=0, device="cpu")
    assert 0 <= concepts.precision["val"] <= 1
    assert set(concepts.of(row)) <= set(re.findall(r"\w+", str(data.captions).lower()))

    keys = {"size": "small", "width": 8, "refiner_feedforward": 8, "min_count": 1, "epochs": 1, "concept_folds": 0}
    result = mia.train("up-down", data, tmp_path / "captioner", **keys)
    assert result == json.loads((tmp_path / "captioner/result.json").read_bytes())
    mia.train(recipe="vqa-up-down", data=data.folder, out=tmp_path / "answerer", word_vectors="", **keys)
    captioner, answerer = (
        mia.load(tmp_path / name, device="cpu", precision="fp32") for name in ("captioner", "answerer")
    )

    path = files / "images" / data.photos[row].file_name
    captions = captioner.predict_all(data=data, split="test", beam=2)
    assert captioner.caption([path, str(path), Image.open(path)], beam=2) == [captions[10]] * 3
    assert mia.load(tmp_path / "captioner", tmp_path / "captioner", precision="fp32").predict_all(beam=2) == captions
    scores = captioner.evaluate(data.folder, split="test", beam=2)
    assert scores.values == score_captions({10: data.captions[row]}, captions).values
    assert sum(weight.numel() for weight in captioner.network.parameters()) == result["parameters"]
    assert [" ".join(explain(captioner, path).to_json()["words"])] == captioner.caption([path])

    question = data.questions[-1]
    (best, high), (_, low) = answerer.answers(path, question.text, top=2)
    assert best == answerer.ask(path, question.text) == answerer.predict_all()[question.id]
    assert 1 >= high >= low >= 0
    assert answerer.evaluate().values == score_answers(data.questions[-4:], answerer.predict_all()).values
    seen = explain(answerer, path, question=question.text).to_json()
    assert seen.keys() >= {"question", "words", "boxes", "concepts", "attends", "looked", "iterations"}
    assert (seen["words"], len(seen["iterations"])) == ([best], 2)

    assert issubclass(mia.InputError, ValueError)
    with pytest.raises(mia.InputError):
        mia.load(tmp_path / "files")


def test_caption_scores():
    """An exact caption has CIDEr-D 10, and one that shares no word has 0."""
    first, second = (score_captions(REFERENCES, each, check_metrics(["bleu", "cider"])) for each in (HALF, EXACT))
    assert isinstance(first, Scores)
    assert (first.values["Bleu_1"], first.values["CIDEr"]) == pytest.approx((0.5, 5))
    assert first.each("CIDEr") == pytest.approx({1: 10, 2: 0})
    assert first.signatures["CIDEr"].startswith("cider-d")
    assert first.to_json(each=True)["each"][0]["CIDEr"] == pytest.approx(10)
    assert (list(first.ids), first.unit, "CIDEr" in first.report()) == ([1, 2], "images", True)

    comparison = compare_scores(first, second, resamples=100, seed=1)
    assert isinstance(comparison, Comparison)
    difference = comparison.differences["CIDEr"]
    assert (difference.first, difference.second, difference.difference) == pytest.approx((5, 10, 5))
    assert difference.low <= 5 <= difference.high and 0 < difference.p <= 1

    alone = score_captions(REFERENCES, {1: EXACT[1]}, ["cider"], subset=True, idf_references=REFERENCES)
    assert alone.values["CIDEr"] == pytest.approx(10)
    objects = score_captions(REFERENCES, {1: "a bird", 2: "a bird"}, ["chair"], boxes={1: ["bird"], 2: ["cat"]})
    assert objects.values["CHAIR_i"] == 0.5
    corpus = [[text.split()] for text in EXACT.values()]
    assert CiderD(corpus).score([corpus[0][0]] * 2, corpus).tolist() == pytest.approx([10, 0])
    assert CiderD(corpus).score_rows([corpus[0][0]] * 2, [1, 0]).tolist() == pytest.approx([0, 10])


def test_the_toolkits_classes():
    gts = PTBTokenizer().tokenize({id_: [{"caption": texts[0]}] for id_, texts in REFERENCES.items()})
    assert gts == {id_: [text] for id_, text in EXACT.items()}
    res = {id_: [text] for id_, text in HALF.items()}
    assert Bleu(4).compute_score(gts, res, verbose=0)[0] == pytest.approx([0.5] * 4)
    for scorer, best in (Rouge(), 1), (Cider(), 10):
        score, by_image = scorer.compute_score(gts, res)
        assert [score, *by_image] == pytest.approx([best / 2, best, 0])
    assert [scorer().method() for scorer in (Bleu, Rouge, Cider)] == ["Bleu", "Rouge", "CIDEr"]


def test_the_toolkits_meteor(java):
    pytest.importorskip("pycocoevalcap")
    assert Meteor().method() == "METEOR"  # tests/metrics runs it, which is slow


def test_answer_scores(tmp_path):
    """Leave each annotator out in turn: three rounds score 2/3, and seven score 1."""
    answers = [{"answer": answer} for answer in ["red"] * 3 + ["pink"] * 7]
    path = tmp_path / "answers.json"
    path.write_text(json.dumps({"annotations": [{"question_id": 7, "image_id": 1, "answers": answers}]}))
    assert score_answers(read_answers(path).questions, {7: "red"}, "legacy", subset=False).values["overall"] == 90


def test_extractors():
    extractor = open_extractor(backbone="pixels", detector=None, device="cpu")
    again = load_extractor(json.loads(json.dumps(extractor.spec)), device="cpu")
    check_same_extractor(extractor.spec, again.spec, "here")
    with pytest.raises(mia.InputError, match="here"):
        check_same_extractor(extractor.spec, again.spec | {"dim": 1}, place="here")
    (regions,) = again([Image.new("RGB", (8, 8))])
    assert isinstance(again, Extractor) and isinstance(regions, Regions)
    assert (regions.values.shape, regions.labels, regions.scores) == ((49, again.dim), None, None)
    assert not again.label_names
    np.testing.assert_array_equal(regions.boxes, grid_boxes())
    assert grid_boxes(side=2)[1].tolist() == [0.5, 0, 1, 0.5]


def test_graphs(spacy_model):
    assert "rules" in require_parser()
    graph, other = parse_captions(["Two brown dogs are chasing a ball.", "A dog on a beach"])
    assert graph == SceneGraph(("dog", "ball"), (("dog", "two"), ("dog", "brown")), (("dog", "chase", "ball"),))
    assert merge([graph, other]).tuples()[:3] == [("dog",), ("ball",), ("beach",)]


def test_an_experiment(released, capsys):
    folder, _ = released("data")
    systems = [
        System("1 layer", "aoanet", {"layers": 1}, published=100.0),
        System("2 layers", "aoanet", {"layers": 2}, baseline="1 layer", members=2, decoding={"beam": 2}),
    ]
    claim = Claim("Deeper is better.", [("2 layers", "1 layer")], score="CIDEr", lower=False)
    table = Table("depth", "AoANet's depth", systems, [claim], columns=["CIDEr"], metrics=["cider"])
    arguments = ["--data", str(folder / "data"), "--out", str(folder / "out"), "--seeds", "1", "--no-report"]
    keys = ["size=small", "width=8", "refiner=none", "epochs=1", "min_count=1", "max_length=4"]
    assert main(table, "A description", argv=[*arguments, *keys]) == 0
    assert "Deeper is better." in capsys.readouterr().out
    summary = json.loads((folder / "out/tables/depth.json").read_bytes())
    assert ([row["label"] for row in summary["rows"]], len(summary["differences"])) == (["1 layer", "2 layers"], 1)
