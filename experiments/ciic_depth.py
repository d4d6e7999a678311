"""Depth, with word vectors and the interventional decoder (Liu et al. 2022, supplement, table 5)."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

PUBLISHED = {1: 114.1, 2: 116.5, 4: 117.0, 6: 117.1}
KEYS = {"refiner": "none", "features": "bottom-up"}
TABLE = Table(
    "ciic_depth",
    "CIIC: depth",
    [System(f"L = {n}", "ciic", {**KEYS, "layers": n}, "L = 1" if n > 1 else None, PUBLISHED[n]) for n in PUBLISHED],
    [Claim("Deeper is better.", [("L = 2", "L = 1"), ("L = 4", "L = 2"), ("L = 6", "L = 4")])],
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
