"""What does MIA add to a normalisation, to the concepts themselves, and to self-attention of the same depth?"""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

CONTROLS = ("norm", "sum", "self-attention")
TABLE = Table(
    "controls",
    "MIA against its controls",
    [
        System("none", "visual-attention", {"refiner": "none"}, published=103.0),
        *(System(name, "visual-attention", {"refiner": name}, baseline="none") for name in CONTROLS),
        System("MIA", "visual-attention", {"refiner": "mia"}, baseline="none", published=106.7),
    ],
    [
        Claim("MIA does more than normalise the features.", [("MIA", "norm")]),
        Claim("Mutual attention beats adding the concepts without attention.", [("MIA", "sum")]),
        Claim("Mutual attention beats self-attention.", [("MIA", "self-attention")]),
    ],
    note="Visual Attention under each refiner.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
