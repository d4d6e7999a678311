"""Up-Down and BAN with and without MIA (Liu et al. 2019, table 3), and with the photos shuffled."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

MODELS = [("Up-Down", "vqa-up-down", 67.3, 68.8), ("BAN", "vqa-ban", 69.6, 70.2)]
TABLE = Table(
    "vqa",
    "Visual question answering with and without MIA",
    [
        system
        for label, recipe, before, after in MODELS
        for system in (
            System(label, recipe, {"refiner": "none"}, published=before),
            System(f"{label} + MIA", recipe, {"refiner": "mia"}, baseline=label, published=after),
            System(f"{label}, photos shuffled", recipe, {"refiner": "none", "shuffle_photos": True}, baseline=label),
        )
    ],
    [
        Claim("MIA improves both models.", [(f"{label} + MIA", label) for label, *_ in MODELS]),
        Claim("The models use the photo.", [(label, f"{label}, photos shuffled") for label, *_ in MODELS]),
    ],
    columns=["yes/no", "number", "other", "overall"],
    metrics=[],
    criterion="overall",
    note="The published figures are for VQA v2's test-dev.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
