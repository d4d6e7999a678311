"""The five LSTM captioners with and without MIA (Liu et al. 2019, table 1)."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

# With MIA both Condition models read the one fused stream, so they are one model and share a run.
MODELS = [
    ("Visual Attention", "visual-attention", "visual-attention", 103.0, 106.7),
    ("Concept Attention", "concept-attention", "concept-attention", 103.2, 107.9),
    ("Visual Condition", "visual-condition", "visual-condition", 105.2, 107.2),
    ("Concept Condition", "concept-condition", "visual-condition", 104.4, 107.2),
    ("Visual Regional Attention", "regional-attention", "regional-attention", 111.2, 114.1),
]
TABLE = Table(
    "baselines",
    "The five baselines with and without MIA",
    [
        system
        for label, recipe, with_mia, before, after in MODELS
        for system in (
            System(label, recipe, {"refiner": "none"}, published=before),
            System(f"{label} + MIA", with_mia, {"refiner": "mia"}, baseline=label, published=after),
        )
    ],
    [Claim("MIA improves every baseline.", [(f"{label} + MIA", label) for label, *_ in MODELS])],
    note="The two Condition models with MIA are one model.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
