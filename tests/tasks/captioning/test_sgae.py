import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mia
from mia.data.collate import collate_regions
from mia.models.captioning.sgae.graphs import (
    Graph,
    _with_every_noun,
    collate_graphs,
    collate_sentences,
    read_graphs,
    sentence_graphs,
)
from mia.models.captioning.sgae.model import Dictionary, GraphConvolution
from mia.runs.run import load_tensors
from mia.structures import Features
from mia.text.vocabulary import Vocabulary
from mia.training import Minimising
from tests.fixtures.runs import tiny


@pytest.mark.parametrize("of_image", [False, True])
def test_convolution_equals_its_equations(of_image):
    torch.manual_seed(0)
    g, embed, labels = GraphConvolution(4, 0.0, of_image=of_image), torch.nn.Embedding(8, 4), Vocabulary("abcd")
    graphs = collate_graphs([Graph({2: "cd"}, [(0, "a", 1), (1, "b", 2)]), Graph({}, [])], labels)
    objects = Features(torch.randn(2, 3, 4), torch.tensor([[True] * 3, [True, False, False]]))
    nodes, e = g(objects, graphs, embed), objects.values[0]
    a, b = g.predicate(embed.weight[4:6])
    t1, t2 = torch.cat([e[0], e[1], a]), torch.cat([e[1], e[2], b])
    expected = [
        (g.own(e[0]) + g.subject(t1)) / 2,
        (g.own(e[1]) + g.object(t1) + g.subject(t2)) / 3,
        (g.own(e[2]) + g.object(t2)) / 2,
        *((label + g.relation(t)) / 2 if of_image else g.relation(t) for label, t in ((a, t1), (b, t2))),
        sum(g.attribute(torch.cat([e[2], word])) for word in g.adjective(embed.weight[6:8])) / 2,
    ]
    assert_close(nodes.values[0], torch.stack(expected))
    assert nodes.mask.tolist() == [[True] * 6, [True] + [False] * 5]
    assert_close(nodes.values[1, 0], g.own(objects.values[1, 0]))


def test_dictionary():
    dictionary = Dictionary(2, 2)
    dictionary.entries.data = torch.tensor([[1.0, 0], [0, 2]])
    assert_close(dictionary(torch.tensor([3.0, 1]).log()), torch.tensor([0.75, 0.5]))  # weights 3/4 and 1/4


def test_a_noun_that_is_only_in_a_relation_gets_a_node():
    graph = _with_every_noun(["dog"], [["fur", "red"]], [["dog", "of", "type"]])
    sentences = collate_sentences({0: graph}, Vocabulary(["dog", "fur", "type", "red", "of"]), [0])
    assert sentences.names.tolist() == [[4, 5, 6]]
    assert [part.tolist() for part in vars(sentences.graphs).values()] == [[[1]], [[[7]]], [[0]], [[8]], [[2]]]


def test_only_training_captions_are_parsed(scenes, spacy_model):
    assert list(sentence_graphs(scenes)) == scenes.rows("train")


def test_the_dictionary_is_learnt_in_the_second_phase_and_carries_over(trained, spacy_model):
    run = trained("sgae", lr=0)
    first, second, last = (
        load_tensors(run / place / "model.safetensors")[0] for place in ("stages/sentences", "stages/dictionary", ".")
    )
    assert 0 <= first["dictionary.entries"].min() < first["dictionary.entries"].max() <= 0.01
    assert not second["dictionary.entries"].equal(first["dictionary.entries"])
    for name in ("dictionary.entries", "embedding.weight", "global_projection.0.weight", "to_words.1.weight"):
        assert last[name].equal(second[name])
    assert not last["first.gates.weight"].equal(second["first.gates.weight"])


def test_one_command_resumes_in_the_middle_of_a_phase(trained, scenes, spacy_model, tmp_path, monkeypatch):
    unbroken, loss, calls = trained("sgae"), Minimising.loss, iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(Minimising, "loss", interrupted)
    keys = tiny("sgae", epochs=1, checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        mia.train("sgae", scenes, tmp_path, **keys)
    mia.train("sgae", scenes, tmp_path, **keys)
    assert next(calls) == 5  # two steps a phase, and the one that was interrupted
    assert (tmp_path / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()


def test_predicted_attributes_are_mostly_true(trained, scenes, scene_files, spacy_model):
    model, truths = mia.load(trained("sgae")).network, json.loads((scene_files / "graphs.json").read_text())
    images, colours = (
        collate_regions([scenes.features[row] for row in range(48)]),
        {"red", "green", "blue", "yellow", "purple", "orange"},
    )
    graphs, hits = model.predictor(*images), []
    for truth, ids in zip(truths, graphs.attributes.flatten(1).tolist(), strict=False):
        said = {*model.labels.decode(filter(None, ids))} & colours
        hits += [any(colour in shape["attributes"] for shape in truth["objects"]) for colour in said]
    assert len(hits) > 48
    assert sum(hits) / len(hits) > 0.7  # a guess would be right three times in ten


def test_graphs_from_a_file_are_read_and_a_new_photo_still_gets_a_caption(
    trained, scenes, scene_files, photo, spacy_model
):
    model = mia.load(trained("sgae", graphs=str(scene_files / "graphs.json")))
    first = json.loads((scene_files / "graphs.json").read_text())[0]["objects"][0]
    given = model.text_model.stored_photos(model.encoded(scenes))([0]).extras["graphs"]
    assert model.network.labels.decode(given.attributes[0, 0].tolist()) == first["attributes"]
    assert len(model.caption([photo])) == 1


def graph_file(tmp_path, scenes, first):
    records = [{"image_id": photo.id, "objects": []} for photo in scenes.photos]
    (tmp_path / "graphs.json").write_text(json.dumps([records[0] | first, *records[1:]]))
    return str(tmp_path / "graphs.json")


def test_objects_find_their_regions(tmp_path, scenes):
    objects = [{"attributes": ["Red"]}, {"region": 9}, {"box": [0.9, 0.9, 1, 1], "attributes": ["big"]}]
    path = graph_file(
        tmp_path, scenes, {"image_id": "scene_000001.jpg", "objects": objects, "relations": [[1, "on", 2]]}
    )
    assert read_graphs(path, scenes)[0] == Graph({0: ["red"], 48: ["big"]}, [(9, "on", 48)])


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ({"objects": [{"region": 49}]}, "record 1 .*object 0: the photo has regions 0 to 48"),
        ({"objects": [{"box": [0, 0, 20, 20]}]}, "fractions"),
        ({"objects": [{"attributes": "red"}]}, "list of words"),
        ({"objects": [{}], "relations": [[0, "on", 1]]}, "two of its 1 objects"),
        ({"image_id": 2}, "record 2 .*a graph already"),
        ({"image_id": 999}, "no graph for 1 of the 60 photos: 1"),
    ],
)
def test_bad_graph_files(tmp_path, scenes, first, message):
    with pytest.raises(mia.InputError, match=message):
        read_graphs(graph_file(tmp_path, scenes, first), scenes)


def test_a_missing_parser_is_reported_before_any_work(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("MIA_SPACY_MODEL", str(tmp_path))
    with pytest.raises(mia.InputError, match=r"MIA_SPACY_MODEL|\[graphs\]"):
        mia.train("sgae", scenes, tmp_path / "run", **tiny("sgae"))
    assert not (tmp_path / "run").exists()


def test_a_box_finds_no_region_among_features_without_boxes(scenes, scene_files, tmp_path, spacy_model):
    (tmp_path / "features").mkdir()
    for row, photo in enumerate(scenes.photos):
        np.save((tmp_path / "features" / photo.file_name).with_suffix(".npy"), scenes.features[row].values)
    data = mia.prepare(captions=scene_files / "captions.json", features=tmp_path / "features", out=tmp_path / "data")
    graphs = graph_file(tmp_path, data, {"objects": [{"box": [0.5, 0.5, 1, 1], "attributes": ["red"]}]})
    with pytest.raises(mia.InputError, match=r'record 1.*a "region" and no "box".*came without boxes'):
        mia.train("sgae", data, tmp_path / "run", **tiny("sgae", graphs=graphs))
    graph_file(tmp_path, data, {"objects": [{"region": 3, "attributes": ["red"]}]})
    assert read_graphs(graphs, data, box_fault=data.box_fault)[0] == Graph({3: ["red"]}, [])
