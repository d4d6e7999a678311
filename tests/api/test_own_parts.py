"""A user's refiner, concept source and plan get what ours get."""

import pytest
from torch.testing import assert_close

import mia
from mia.nn.refiners import Refiner, Streams
from mia.registry import answerers, captioners, concept_sources, refiners
from mia.structures import Features
from mia.tasks.captioning import CaptionerPlan
from mia.tasks.vqa import AnswererPlan
from tests.fixtures.runs import tiny


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for registry in (answerers, captioners, concept_sources, refiners):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


def test_a_refiners_own_keywords_are_keys(scenes, tmp_path):
    @refiners.register("scaled")
    class Scaled(Refiner):
        def __init__(self, dim, gain=1.0, layers=1):
            super().__init__()
            self.given = dim, gain, layers

        def forward(self, visual, concepts):
            return Streams(Features(visual.values * concepts.scores[:, :1, None], visual.mask), concepts)

    keys = tiny("transformer", refiner="scaled", epochs=1, gain="0.5")
    mia.train("transformer", scenes, tmp_path / "run", **keys, refiner_layers="3")  # `layers` is the Transformer's
    assert mia.load(tmp_path / "run").network.refiner.given == (16, 0.5, 3)
    mia.train("transformer", scenes, tmp_path / "plain", **keys)
    assert mia.load(tmp_path / "plain").network.refiner.given == (16, 0.5, 1)
    with pytest.raises(mia.InputError, match="unknown recipe key 'gain'"):
        mia.train("transformer", scenes, tmp_path / "other", gain=2)


def test_a_concept_source_serves_the_data_set_and_new_photos(scenes, photo, tmp_path):
    @concept_sources.register("corner")
    class Corner:
        def __init__(self, sureness=0.5):
            self.sureness = sureness

        def find(self, photos):
            return [{"star": image.getpixel((0, 0))[0] / 1000, "red": self.sureness} for image in photos.images]

    mia.train("up-down", scenes, tmp_path, **tiny("up-down", epochs=1, concepts="corner", sureness="0.75"))
    [seen] = mia.load(tmp_path).encoder.look(mia.concepts.OpenedPhotos([photo]))[1]
    assert list(seen) == ["red", "star"] and seen["red"] == 0.75
    assert mia.load(tmp_path).encoded(scenes).table.scored(59) == pytest.approx(seen)


@pytest.mark.parametrize(
    ("registry", "name", "base"), [(captioners, "up-down", CaptionerPlan), (answerers, "vqa-up-down", AnswererPlan)]
)
def test_a_plan_brings_its_own_loss(scenes, tmp_path, registry, name, base):
    @registry.register("mine")
    class Mine(registry[name]):
        pass

    class NothingToLearn(base, network=Mine):
        def loss(self, network, *rest):
            total, terms = super().loss(network, *rest)
            return 0 * total, terms

    for out, lr in (("still", 0), ("trained", 0.1)):
        mia.train("mine", scenes, tmp_path / out, **tiny("mine", epochs=1, lr=lr, weight_decay=0, word_vectors=""))
    assert_close(*(mia.load(tmp_path / out).network.state_dict() for out in ("still", "trained")))


def test_a_plans_method_on_the_captioner_itself_is_refused(scenes, tmp_path):
    @captioners.register("mine")
    class Mine(captioners["up-down"]):
        def initialise(self, setup):
            pass

    with pytest.raises(mia.InputError, match="initialise; move it to a CaptionerPlan"):
        mia.train("mine", scenes, tmp_path, **tiny("mine"))
