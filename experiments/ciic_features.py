"""Four kinds of region features on three captioners (Liu et al. 2022, supplement, table 6). Needs true boxes."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

VARIANTS = ("bottom-up", "only-iod", "+ent", "+iod")
MODELS = {
    ("Up-Down", "up-down"): (120.1, 116.3, 125.9, 129.5),
    ("AoANet", "aoanet"): (129.8, 119.1, 130.6, 130.8),
    ("Transformer", "transformer"): (128.6, 120.7, 130.3, 131.0),
}
TABLE = Table(
    "ciic_features",
    "CIIC: the detector head's features",
    [
        System(
            f"{label}, {variant}",
            recipe,
            {"refiner": "none", "features": variant},
            baseline=None if variant == "bottom-up" else f"{label}, bottom-up",
            published=figure,
        )
        for (label, recipe), figures in MODELS.items()
        for variant, figure in zip(VARIANTS, figures, strict=True)
    ],
    [
        Claim("The head's features add to the usual ones.", [(f"{m}, +iod", f"{m}, bottom-up") for m, _ in MODELS]),
        Claim("The intervention itself helps.", [(f"{m}, +iod", f"{m}, +ent") for m, _ in MODELS]),
    ],
    note="The published figures follow self-critical training (objective=scst).",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
