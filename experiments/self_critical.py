"""Up-Down and the Transformer under self-critical training, with and without MIA (Liu et al. 2019, table 2)."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

MODELS = [("Up-Down", "up-down", 120.9, 122.2), ("Transformer", "transformer", 126.3, 129.6)]
TABLE = Table(
    "self_critical",
    "Self-critical training with and without MIA",
    [
        system
        for label, recipe, before, after in MODELS
        for system in (
            System(label, recipe, {"refiner": "none", "objective": "scst"}, published=before),
            System(f"{label} + MIA", recipe, {"refiner": "mia", "objective": "scst"}, label, after),
        )
    ],
    [Claim("MIA still helps under self-critical training.", [(f"{label} + MIA", label) for label, *_ in MODELS])],
    columns=["Bleu_4", "METEOR_approx", "ROUGE_L", "CIDEr", "Broken_endings"],
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
