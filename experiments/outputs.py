"""MIA's outputs, with SPICE's breakdown (Liu et al. 2019, supplement, table 3). Needs the extra `graphs`."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

PARTS = ("Objects", "Attributes", "Relations", "Color", "Count", "Size")
MODELS = [("Visual Attention", "visual-attention", "visual"), ("Concept Attention", "concept-attention", "concepts")]
TABLE = Table(
    "outputs",
    "MIA's outputs",
    [
        system
        for label, recipe, own in MODELS
        for system in (
            System(label, recipe, {"refiner": "none"}),
            System(f"{label}, {own}", recipe, {"refiner": "mia", "output": own}, baseline=label),
            System(f"{label}, fused", recipe, {"refiner": "mia", "output": "fused"}, baseline=label),
        )
    ],
    [
        Claim(
            "A refined set beats the raw one.", [(f"{label}, {own}", label) for label, _, own in MODELS], "SPICE_approx"
        ),
        Claim(
            "The fused set beats one alone.",
            [(f"{label}, fused", f"{label}, {own}") for label, _, own in MODELS],
            "SPICE_approx",
        ),
    ],
    columns=["SPICE_approx", *(f"SPICE_approx_{part}" for part in PARTS), "CIDEr"],
    metrics=["cider", "spice"],
    note="The paper gives SPICE 19.3, 19.6, 20.1 and 19.4, 20.0, 20.3 for these rows.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
