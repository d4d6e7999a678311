"""Concepts gather their colours."""

from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import mia
from mia.concepts.colours import COLOURS, ColourProbe, Views, stated_colours
from mia.concepts.inputs import ConceptEmbedding
from mia.structures import Features, Images
from tests.fixtures.runs import tiny

RED, BLUE = COLOURS.index("red"), COLOURS.index("blue")


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a red double decker bus stops", {"double": ["red"], "decker": ["red"], "bus": ["red"]}),
        ("a black and white dog running", {"dog": ["black", "white"]}),
        ("a grey building and blue cars", {"building": ["gray"], "cars": ["blue"]}),
        ("a man in red on skis", {}),
    ],
)
def test_the_colours_that_a_caption_states(caption, expected):
    stated = stated_colours([caption.split()])
    assert {word: [COLOURS[colour] for colour in own] for word, own in stated.items()} == expected


def test_each_concept_reads_the_colour_under_its_own_map():
    torch.manual_seed(0)
    regions, embedding = torch.eye(2), ConceptEmbedding(len(COLOURS), 2, feature_dim=2)
    seen = regions.repeat(20, 1) + 0.01 * torch.randn(40, 2)
    embedding.probe.fit(Views(seen, ["bus"] * 40, [Counter([RED]), Counter([BLUE])] * 20))
    embedding.from_colours.weight.data.copy_(torch.eye(len(COLOURS)) / 8)
    mask, maps = torch.ones(1, 2, dtype=torch.bool), torch.tensor([[[0.0, 1], [1, 0]]])
    images = Images(Features(regions[None], mask), torch.zeros(1, 2, 4), torch.tensor([[5, 6]]), concept_maps=maps)
    rows = embedding(images, lambda ids: torch.zeros(*ids.shape, len(COLOURS)), mask).values
    assert_close(rows[0], torch.eye(len(COLOURS))[[BLUE, RED]], atol=0.03, rtol=0)


def test_a_fitted_view_is_read_without_its_own_label():
    torch.manual_seed(0)
    labels = torch.randint(2, [40])
    read = ColourProbe(200).fit(Views(torch.randn(40, 200), ["bus"] * 40, [Counter([own]) for own in labels.tolist()]))
    assert (read.argmax(1) == labels).float().mean() < 0.75  # noise says nothing, though it could be fitted exactly


def test_a_captioner_learns_them_from_text_and_photos(scenes, photo, tmp_path):
    (text := tmp_path / "text.txt").write_text("\n".join(f"some {colour} star shines" for colour in COLOURS))
    keys = {"concepts": "noisy-or", "epochs": 1, "text": text, "text_epochs": 2, "text_min_count": 1, "consensus": 4}
    mia.train("aligned-captions", scenes, tmp_path / "run", **tiny("aligned-captions", **keys))
    model = mia.load(tmp_path / "run")
    assert all(model.run.weights()[f"concept_embedding.{name}.weight"].any() for name in ("probe", "from_colours"))
    assert model.caption([photo]) == [*model.predict_all(scenes).values()][-1:]
    with pytest.raises(mia.InputError, match="or concept_colours=false"):
        mia.train("aligned-captions", scenes, tmp_path / "other", **tiny("aligned-captions", concept_maps="none"))
