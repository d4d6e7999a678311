import json
from random import Random

import numpy as np
import pytest

import mia
from mia.experiments.records import Records, pack, unpack
from mia.experiments.results import Results, paired_intervals, read_summary
from mia.metrics import compare_scores, score_captions
from mia.metrics.meteor import WIDTH, meteor
from mia.metrics.scores import Measure
from tests.fixtures.runs import ROOT

WORDS = ["a", "man", "woman", "dog", "red", "blue", "rides", "holds", "the", "bicycle", "on", "with"]


def scored(seed, photos=60):
    def sentence(random):
        return " ".join(random.choices(WORDS, k=random.randint(3, 9)))

    references = {id_: [sentence(Random(f"{id_} {n}")) for n in range(3)] for id_ in range(photos)}
    predictions = {id_: sentence(Random(f"{id_} seed {seed}")) for id_ in references}
    boxes = {id_: Random(id_).sample(["person", "dog", "bicycle"], 2) for id_ in references}
    return score_captions(references, predictions, ["bleu", "rouge", "cider", "endings", "bias", "chair"], boxes=boxes)


@pytest.mark.parametrize("seed", range(3))
def test_packed_statistics_give_every_score_of_any_resample(seed):
    generator = np.random.default_rng(seed)
    measures = [*scored(seed).measures, Measure("METEOR", generator.integers(1, 9, (60, WIDTH)) * 1.0, "", meteor)]
    blocks, times = json.loads(json.dumps(pack(measures))), generator.integers(3, size=(5, 60))
    for measure in measures:
        found = unpack(blocks, measure.key)
        expected = measure.scale * measure.aggregate(times @ measure.statistics)
        assert found.scale * found.aggregate(times @ found.statistics) == pytest.approx(expected, abs=5e-3, nan_ok=True)
    assert list(blocks[0]["scores"]) == ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4"]


def test_a_table_of_one_seed_has_the_interval_of_mia_compare():
    first, second = scored(0, photos=10), scored(1, photos=10)
    (found,) = paired_intervals([([second.measure("Bleu_2")], [first.measure("Bleu_2")])])
    expected = compare_scores(first, second).differences["Bleu_2"]
    assert found[:3] == pytest.approx([100 * figure for figure in expected[2:5]], abs=1e-3)


def test_a_pair_has_one_interval_whichever_row_comes_first():
    kept = ROOT / "experiments/results"
    summary = read_summary(kept / "tables/vqa_v2.json")
    found = Results.of(summary, Records(kept)).differences
    loss, gain = found["BAN, no word scores", "BAN"], found["BAN", "BAN, no word scores"]
    assert gain[:3] == (-loss.difference, -loss.high, -loss.low) and gain.low > 0


@pytest.mark.parametrize(
    "damage",
    [{"values": "AAAA"}, {"shape": [59, 3]}, {"shape": [10**6, 10**6]}, {"scores": {"CIDEr": {"formula": "eval"}}}],
)
def test_a_damaged_record_is_named(tmp_path, damage):
    (block,) = pack([scored(0).measure("CIDEr")])
    (tmp_path / "records").mkdir()
    record = {"format": 1, "data": "", "features": "", "test": {}, "training": {}, "statistics": [block | damage]}
    (tmp_path / "records/run.json").write_text(json.dumps(record))
    with pytest.raises(mia.InputError, match=r"run\.json: the statistics of CIDEr are damaged"):
        Records(tmp_path).measure("run", "CIDEr")
