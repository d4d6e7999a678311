"""Users' own models, with every method that the docs let them replace."""

from collections import Counter

import pytest
import torch
from torch import nn

import mia
from mia.explain import explain
from mia.nn.layers import RegionProjection
from mia.registry import answerers, captioners
from mia.structures import Features, Images
from mia.tasks.captioning import Captioner, CaptionerPlan, Step
from mia.tasks.vqa import Answerer, Answers, Questions

KEYS = {"size": "small", "width": 8, "min_count": 1, "epochs": 2, "concept_folds": 0, "precision": "fp32"}


@pytest.fixture
def folder(released):
    return released("data")[0]


@pytest.fixture
def photo(folder):
    return folder / "files/images/scene_000010.jpg"


class EveryHook(Captioner):
    """Overrides all that a captioner can, each with an effect that shows. Its state is a bare tensor."""

    streams = ("visual", "concepts")
    attends = "concepts"

    def __init__(self, feature_dim, vocab_size, refiner, width, vocabularies, refuse=False):
        super().__init__()
        self.refiner, self.projection = refiner, RegionProjection(feature_dim, width, before=0.0, after=0.0)
        self.embedding, self.to_words = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)
        self.held, self.pushed = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.register_buffer("sentences", torch.tensor(0))
        self.register_buffer("favourite", torch.tensor(0))
        self.own_words, self.last_images = vocabularies["own"], None

    def refine(self, regions, images):
        self.calls["refine"] += 1
        return super().refine(regions, images)

    def encode(self, images):
        self.last_images = images
        streams = self.refine(self.projection(images.regions), images)
        return streams.visual.mean() + streams.concepts.mean(), streams.concepts.mask

    def start(self, context, per_image):
        return context[0].repeat_interleave(per_image, 0)

    def step(self, context, tokens, state):
        state = (state + self.embedding(tokens)).tanh()
        real = context[1].repeat_interleave(len(tokens) // len(context[1]), 0)
        return Step(output=state, state=state, attention=real / real.sum(1, keepdim=True))

    def forward(self, context, captions):
        self.calls["forward"] += 1
        return super().forward(context, captions)

    def logits(self, output):
        logits = super().logits(output)
        return logits if self.training else logits.index_fill(-1, self.favourite[None], 99)


class EveryHooksPlan(CaptionerPlan, network=EveryHook):
    def check(self, recipe, data):
        if recipe.options["refuse"]:
            raise mia.InputError(f"refused {len(data.photos)} photos at width {recipe.width}")

    def vocabularies(self, recipe, data, words):
        return {"own": [word for word in words if word in ("a", "zebra")]}

    def initialise(self, network, setup):
        super().initialise(network, setup)
        network.sentences.fill_(len(setup.sentences()))
        network.favourite.fill_(setup.vocabulary.encode(["red"])[0])
        network.calls[f"initialise {len(setup.data.photos)} {setup.recipe.width} {setup.folder.name}"] += 1

    def lr_factor(self, network, parameter_name):
        return 0.0 if parameter_name == "held" else 1.0

    def extras(self, network, data, rows):
        return {"ids": torch.tensor([data.photos[row].id for row in rows])}

    def extras_of_photos(self, network, photos):
        return {"ids": torch.tensor([-photo.width for photo in photos])}

    def loss(self, network, objective, batch, epoch):
        network.calls[f"epoch {epoch}"] += 1
        loss = objective(network, batch, epoch)
        return loss._replace(total=loss.total - network.held - network.pushed)


def test_each_hook_of_a_captioner_takes_effect(folder, photo, register, monkeypatch):
    register(captioners, "every-hook")(EveryHook)
    monkeypatch.setattr(EveryHook, "calls", Counter(), raising=False)
    run, keys = folder / "run", KEYS | {"refiner": "none", "max_length": 3, "validate_every": 2}
    with pytest.raises(mia.InputError, match="refused 10 photos at width 8"):
        mia.train("every-hook", folder / "data", run, **keys, refuse=True)
    assert not run.exists()

    mia.train("every-hook", folder / "data", run, **keys)
    assert EveryHook.calls == {"initialise 10 8 stages": 1, "epoch 0": 1, "epoch 1": 1, "forward": 2, "refine": 3}
    model = mia.load(run, precision="fp32")
    network = model.network
    assert (network.own_words, network.sentences) == (["a"], 8 * 5)
    assert network.held == 0 < network.pushed

    assert model.predict_all() == {10: "red red red"}
    stored = network.last_images
    assert model.caption([photo]) == ["red red red"]
    raw = network.last_images
    assert isinstance(raw, Images)
    assert (stored.extras["ids"].tolist(), raw.extras["ids"].tolist()) == ([10], [-224])
    assert (raw.regions.values.shape, raw.regions.mask.shape, raw.boxes.shape) == ((1, 49, 174), (1, 49), (1, 49, 4))

    seen = explain(model, photo).to_json()
    assert seen["attends"] == "concepts"
    assert raw.concepts.tolist() == stored.concepts.tolist()
    assert raw.concepts[0, seen["concepts"].index("red")] == network.favourite

    mia.train("every-hook", folder / "data", folder / "child", **keys, init=run)
    assert EveryHook.calls["initialise 10 8 stages"] == 1


def test_images_are_built_from_word_ids():
    regions = Features(torch.tensor([[[1.0], [3.0], [9.0]]]), torch.tensor([[True, True, False]]))
    images = Images(regions, torch.zeros(1, 3, 4), torch.tensor([[5, 4, 0]])).to("cpu")
    assert (images.concepts.tolist(), dict(images.extras)) == ([[5, 4, 0]], {})
    assert (images.regions.mean().tolist(), images.regions.zero_padding().tolist()) == ([[2]], [[[1], [3], [0]]])


class OwnRegions(nn.Module):
    def __init__(self, feature_dim, concept_words, refiner, width):
        super().__init__()
        self.refiner, self.projection = refiner, RegionProjection(feature_dim, width)
        self.concepts = nn.Embedding(concept_words, width)

    def forward(self, images):
        concepts = Features(self.concepts(images.concepts), images.concepts != 0)
        return self.refiner(self.projection(images.regions), concepts).visual


class OwnQuestion(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.register_buffer("started", torch.tensor(False))

    def start_from(self, vectors):
        self.started.fill_(True)

    def forward(self, tokens):
        return Features(self.embedding(tokens), tokens != 0)


class Answering(Answerer):
    """Writes `answer`, and always looks at the region `looks_at`."""

    def __init__(self, feature_dim, question_words, concept_words, answers, refiner, width, looks_at=0):
        super().__init__()
        self.regions = OwnRegions(feature_dim, concept_words, refiner, width)
        self.question, self.classify = OwnQuestion(question_words, width), nn.Linear(width, answers)
        self.looks_at = looks_at

    def answer(self, regions, boxes, words, questions):
        attention = torch.eye(boxes.shape[1])[self.looks_at].expand(len(questions.tokens), -1)
        return Answers(logits=self.classify(questions.spread(regions.mean()) * words.mean()), attention=attention)


class Forwarding(Answering):
    """Overrides `forward` and `streams` too: it is sure of nothing, and reads concepts under any refiner."""

    streams = ("visual", "concepts")

    def forward(self, images, questions):
        assert isinstance(questions, Questions) and images.concepts.any()
        answers = super().forward(images, questions)
        return Answers(answers.logits * 0, answers.attention)


@pytest.mark.parametrize(("model", "refiner"), [(Answering, "sum"), (Forwarding, "none")])
def test_each_hook_of_an_answerer_takes_effect(folder, photo, register, model, refiner):
    register(answerers, "own")(model)
    mia.train("own", folder / "data", folder / "run", **KEYS, refiner=refiner, looks_at=5)
    loaded = mia.load(folder / "run", precision="fp32")
    assert loaded.network.question.started
    assert explain(loaded, photo, "What is it?").to_json()["looked"] == [torch.eye(49)[5].tolist()]
    assert ({score for _, score in loaded.answers(photo, "What is it?")} == {0.5}) == (model is Forwarding)
