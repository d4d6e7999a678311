"""Whether a trained CIIC computes its equations, and whether it undoes the confounded scenes' tie of circles to stars.

python experiments/check_ciic.py DATA CIIC_RUN [OTHER_RUN ...]

Equations are numbered as in the supplement of Liu et al. 2022. Each is worked out again, term by term.
The figures of docs/results.md come from:

python data_prep/scenes.py --out confounded --count 3000 --confounded
python data_prep/scenes.py --out plain --count 3000 --seed 1
keys="size=small width=64 feedforward=128 iod_width=64 word_dim=32 dictionary_size=16 min_count=1 batch_size=16 lr=4e-3
      epochs=8 refiner=none word_input=learned precision=fp32"
mia train ciic --data confounded/data --out runs/ciic $keys
mia train ciic --data confounded/data --out runs/transformer $keys features=bottom-up itd=false
mia train ciic --data plain/data --out runs/control $keys features=bottom-up itd=false
python experiments/check_ciic.py confounded/data runs/ciic runs/transformer runs/control
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

import torch

import mia
from mia.cli import run_command
from mia.data.dataset import PreparedData
from mia.data_prep.scenes import CONFOUNDED_PAIR
from mia.models.captioning.ciic.detector import DetectorHead, LabelledRegions, class_names
from mia.models.captioning.ciic.model import Intervention
from mia.runs.run import load_tensors

MOST_ROWS = 500


def check_head(head: DetectorHead, run: Path, regions: torch.Tensor, classes: torch.Tensor) -> dict[str, float]:
    count, width = head.means.shape
    earlier = DetectorHead(regions.shape[1], width, count)
    earlier.load_state_dict(load_tensors(run / "stages/detector/model.safetensors")[0])
    means = torch.stack([earlier(regions[classes == kind]).mean(0) for kind in range(count)])
    x = head(regions[:MOST_ROWS])
    p, (first, second) = head.ordinary(x).softmax(1), head.interventional.weight.split(width, 1)
    given = torch.stack([(x @ first.T + p[:, [i]] * (second @ z)).softmax(1) for i, z in enumerate(head.means)])
    geometric, found = given.log().mean(0).softmax(1), head.intervene(x, p).softmax(1)
    return {
        "Error of the head's dictionary, against the class means": (head.means - means).abs().max(),
        "Error of P(y | do(x)), against the geometric mean over classes (19-21)": (found - geometric).abs().max(),
        "Most that the intervention moves a probability": (found - (x @ first.T).softmax(1)).abs().max(),
    }


def check_decoder(layer: Intervention, states: torch.Tensor) -> dict[str, float]:
    weights, terms = [], []
    for dictionary, onward in ((layer.visual, layer.from_visual), (layer.linguistic, layer.from_linguistic)):
        entries = dictionary.entries[dictionary.real]
        weights.append((states @ dictionary.key(entries).T / states.shape[1] ** 0.5).softmax(1))
        terms.append(onward(dictionary.value(entries)))
    expected = sum(
        weights[0][:, [i]] * weights[1][:, [j]] * (states + visual + linguistic)
        for (i, visual), (j, linguistic) in itertools.product(*map(enumerate, terms))
    )
    error = (layer(states, layer.project()) - expected).abs().max()
    moved = [(own - own.mean(0)).abs().sum(1).mean() / 2 for own in weights]
    return {
        "Error of the decoder, against the sum over all pairs of entries (22-26)": error,
        "Share of the visual entries' weight that moves with the state (a prior: 0)": moved[0],
        "Share of the linguistic entries' weight that moves with the state": moved[1],
    }


def shapes_of_entries(layer: Intervention, regions: torch.Tensor, classes: torch.Tensor, names: list[str]) -> list[str]:
    """For each visual entry that is the nearest to some cells of shapes: which shapes those are."""
    nearest = torch.cdist(regions, layer.visual.entries[layer.visual.real]).argmin(1)
    counts = (Counter(names[kind] for kind in classes[nearest == entry]) for entry in nearest.unique())
    return [", ".join(f"{name} {count / own.total():.0%}" for name, count in own.most_common(2)) for own in counts]


def invented(captions: dict, data: PreparedData) -> str:
    """How often one of the pair is named in its absence: beside its partner, and with neither in the scene."""
    truths, named = data.true_labels(), {True: [], False: []}
    for (id_, caption), (shape, partner) in itertools.product(
        captions.items(), itertools.permutations(CONFOUNDED_PAIR)
    ):
        if shape not in truths[id_]:
            named[partner in truths[id_]].append(shape in caption.split())
    beside, alone = (f"{sum(own)} of {len(own)}" for own in named.values())
    return f"{beside} times beside its partner, {alone} without it"


@torch.no_grad()
def check(data: PreparedData, run: Path) -> tuple[dict[str, float], list[str]]:
    model, states = mia.load(run, device="cpu", precision="fp32"), []
    parts = {type(module): module for module in model.network.modules()}
    if not {DetectorHead, Intervention} <= parts.keys() or parts[Intervention].gate:
        raise mia.InputError(f"{run}: is not the whole of CIIC, with features=+iod, itd=true and gate=false")
    with parts[Intervention].register_forward_pre_hook(lambda _, given: states.append(given[0])):
        model.predict_all(data, beam=1)
    states, labelled = torch.cat(states), LabelledRegions.of(data)
    regions, classes = labelled.batch(range(len(labelled)), 0)
    figures = check_head(parts[DetectorHead], run, regions, classes)
    figures |= check_decoder(parts[Intervention], states[:: 1 + len(states) // MOST_ROWS])
    entries = shapes_of_entries(parts[Intervention], regions, classes, class_names(data))
    return {name: float(figure) for name, figure in figures.items()}, entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("runs", nargs="+", type=Path)
    arguments = parser.parse_args()
    figures, entries = check(data := PreparedData(arguments.data), arguments.runs[0])
    print(*(f"{name}: {figure:.2g}" for name, figure in figures.items()), sep="\n")
    print("The shapes nearest to each visual entry:", *entries, sep="\n  ")
    for run in arguments.runs:
        print(f"{run} names an absent one of the pair {invented(mia.load(run).predict_all(data), data)}")


if __name__ == "__main__":
    sys.exit(run_command(main))
