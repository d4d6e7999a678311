"""MIA with 1 to 5 iterations."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

TABLE = Table(
    "iterations",
    "The number of iterations",
    [
        System("No MIA", "visual-attention", {"refiner": "none"}, published=103.0),
        *(
            System(f"N = {n}", "visual-attention", {"refiner": "mia", "iterations": n}, "No MIA", {2: 106.7}.get(n))
            for n in range(1, 6)
        ),
    ],
    [Claim("Two iterations, the paper's choice, are best.", [("N = 2", f"N = {n}") for n in (1, 3, 4, 5)])],
    note="Visual Attention.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
