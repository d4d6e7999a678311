"""Which set should guide first? (Liu et al. 2019, supplement, table 1)."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

MODELS = [
    ("Visual Attention", "visual-attention", 103.0, 99.0, 106.7),
    ("Concept Attention", "concept-attention", 103.2, 105.5, 107.9),
]
TABLE = Table(
    "guiding_schemes",
    "The guiding schemes",
    [
        system
        for label, recipe, plain, visual, concepts in MODELS
        for system in (
            System(label, recipe, {"refiner": "none"}, published=plain),
            System(f"{label}, I → T", recipe, {"refiner": "mia", "guide": "visual"}, label, visual),
            System(f"{label}, T → I", recipe, {"refiner": "mia", "guide": "concepts"}, label, concepts),
        )
    ],
    [Claim("It is better that the concepts guide first.", [(f"{m}, T → I", f"{m}, I → T") for m, *_ in MODELS])],
    note="In T → I the concepts guide first; in I → T the visual features do.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
