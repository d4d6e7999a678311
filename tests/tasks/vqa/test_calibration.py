import pytest
import torch

import mia
from mia.api import VQAModel
from mia.models.vqa.batches import questions_of
from mia.models.vqa.calibration import Calibration


def test_scores_become_the_share_that_is_right():
    calibration = Calibration()
    calibration.fit([4.0] * 1000 + [-2.0] * 1000, [1.0] * 800 + [0.0] * 200 + [1.0] * 300 + [0.0] * 700)
    assert calibration(torch.tensor([4.0, -2.0])).sigmoid().tolist() == pytest.approx([0.8, 0.3], abs=0.02)


def test_a_run_keeps_its_calibration_and_its_answers(trained, photo, scenes):
    keys = {"epochs": 4, "batch_size": 8, "lr": 0.01, "word_vectors": ""}
    plain, fitted = (mia.load(trained("vqa-up-down", **keys, **more)) for more in ({}, {"calibrate": True}))
    slope, offset = fitted.run.weights()["calibration.line"]
    before, after = (dict(model.answers(photo, "What color is the star?")) for model in (plain, fitted))
    assert list(after) == list(before) and after != before
    expected = (slope.exp() * torch.tensor([*before.values()]).logit() + offset).sigmoid()
    assert [*after.values()] == pytest.approx(expected.tolist(), abs=1e-4)
    asked = questions_of(scenes, "val")
    best = [fitted.answers(scenes.open_photo(one.photo), one.text, 1)[0][1] for one in asked]
    assert 100 * sum(best) / len(best) == pytest.approx(fitted.evaluate(split="val").values["overall"], abs=10)


@pytest.mark.parametrize(("scores", "expected"), [((0.8, 0.2), False), ((0.25, 0.01), True), ((0.52, 0.48), True)])
def test_what_counts_as_a_guess(scores, expected):
    assert VQAModel.is_guess(list(zip("ab", scores, strict=True))) == expected
