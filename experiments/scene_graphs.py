"""SGAE and its ensemble with and without MIA (Liu et al. 2019, supplement, table 2). Needs the extra `graphs`."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

TABLE = Table(
    "scene_graphs",
    "SGAE with and without MIA",
    [
        System("SGAE", "sgae", {"refiner": "none"}, published=127.8),
        System("SGAE + MIA", "sgae", {"refiner": "mia"}, baseline="SGAE"),
        System("SGAE-fuse", "sgae", {"refiner": "none"}, baseline="SGAE", published=129.6, members=2),
        System("SGAE-fuse + MIA", "sgae", {"refiner": "mia"}, baseline="SGAE-fuse", published=130.1, members=2),
    ],
    [Claim("MIA improves SGAE.", [("SGAE + MIA", "SGAE"), ("SGAE-fuse + MIA", "SGAE-fuse")])],
    note="SGAE-fuse is an ensemble of two runs. The published figures follow self-critical training.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
