import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mia.errors import InputError
from mia.extractors import Extractor, Regions, check_same_extractor, grid_boxes, load_extractor, open_extractor
from mia.registry import extractors

WHOLE = np.array([[0, 0, 1, 1]])


class MeanColours(Extractor):
    dim = 3

    def __init__(self, side=2, device=None):
        self.side, self.device = side, device

    def extract(self, photos):
        cells = [np.asarray(photo.resize((self.side, self.side), Image.Resampling.BOX)) for photo in photos]
        return [Regions(colours.reshape(-1, 3) / 255, grid_boxes(self.side)) for colours in cells]


class Gives(Extractor):
    dim = 2
    label_names = ("cat",)

    def __init__(self, found):
        self.found = found

    def extract(self, photos):
        return self.found


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    extractors.names()
    monkeypatch.setattr(extractors, "_entries", extractors._entries | {"mean-colours": MeanColours})


def test_a_registered_extractor_is_opened_and_rebuilt_with_its_options():
    extractor = open_extractor("mean-colours", side=1, device="cpu")
    assert extractor.device == "cpu"
    assert extractor.spec["options"] == {"side": 1}
    assert open_extractor("mean-colours").spec["options"] == {"side": 2}

    again = load_extractor(json.loads(json.dumps(extractor.spec)))
    red, white = again([Image.new("RGB", (9, 5), "red"), Image.new("L", (4, 4), 255)])
    assert (red.values.tolist(), white.values.tolist()) == ([[1, 0, 0]], [[1, 1, 1]])
    assert (red.values.dtype, red.boxes.dtype) == ("float16", "float32")
    assert again([]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backbone": "mean-colours", "sides": 3}, "Did you mean 'side'"),
        ({"backbone": "mean-colours", "side": object()}, "saved as JSON"),
        ({"backbone": "pixels", "size": 3}, "has no options"),
        ({"backbone": "pixels", "detector": "pixels"}, "not both"),
        ({"backbone": "gives"}, "needs the option found"),
        ({"backbone": "function"}, "must be a mia.extractors.Extractor"),
    ],
)
def test_bad_requests(arguments, message):
    extractors.register("gives")(Gives)
    extractors.register("function")(lambda: print)
    with pytest.raises(InputError, match=message):
        open_extractor(**arguments)


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ([], "0 sets of regions for 1 photos"),
        ([Regions(np.ones((1, 3)), WHOLE)], r"shape \(1, 3\), not one or more rows of width 2"),
        ([Regions(np.ones((0, 2)), WHOLE[:0])], "not one or more rows"),
        ([Regions(np.full((1, 2), 1e5), WHOLE)], "not finite in half precision"),
        ([Regions(np.ones((2, 2)), WHOLE)], "for 2 regions"),
        ([Regions(np.ones((1, 2)), WHOLE * 224)], "as fractions"),
        ([Regions(np.ones((1, 2)), 1 - WHOLE)], "x1, y1, x2, y2"),
        ([Regions(np.ones((1, 2)), WHOLE, scores=np.ones(2))], "labels or scores"),
        ([Regions(np.ones((1, 2)), WHOLE, labels=np.array([1]))], "not among its 1 label names"),
        ([Regions(np.ones((1, 2)), WHOLE, embedding=np.array([3, 4]))], "an embedding of length 5, not 1"),
        ([Regions(np.ones((1, 2)), WHOLE, embedding=np.array([np.nan]))], "an embedding of length nan"),
        ([Regions(np.ones((1, 2)), WHOLE, embedding=np.ones((1, 1)))], "not one vector"),
    ],
)
def test_what_an_extractor_gives_is_checked(found, message):
    with pytest.raises(InputError, match=f"the extractor Gives gave .*{message}"):
        Gives(found)([Image.new("RGB", (4, 4))])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "imported", "name": "bottom-up.tsv", "dim": 2048}, r"\(bottom-up.tsv\) were made outside mia"),
        ({"kind": "registered", "name": "gone", "options": {}}, "no extractor named 'gone' is registered"),
        ({"kind": "os.system", "name": "a/b", "options": {}}, "no extractor of the kind 'os.system'"),
    ],
)
def test_specs_that_cannot_be_rebuilt(spec, message):
    with pytest.raises(InputError, match=message):
        load_extractor(spec)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"options": {"side": 3}}, "option side 3, not 2"),
        ({"name": "other"}, r"other \(side=2\), not mean-colours \(side=2\)"),
        ({"dim": 4}, "dim 4, not 3"),
    ],
)
def test_any_difference_between_specs_is_refused_and_named(change, message):
    spec = open_extractor("mean-colours").spec
    check_same_extractor(spec, dict(spec), "data")
    with pytest.raises(InputError, match=f"^data: .*{message}"):
        check_same_extractor(spec, spec | change, "data")


def test_opening_pixels_imports_no_torch():
    code = "import sys, mia.extractors; mia.extractors.open_extractor('pixels'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_every_photo_has_an_embedding_or_none_has():
    found = [Regions(np.ones((1, 2)), WHOLE, embedding=embedding) for embedding in (np.array([0.6, 0.8]), None)]
    with pytest.raises(InputError, match="for only some of the photos"):
        Gives(found)([Image.new("RGB", (4, 4))] * 2)
