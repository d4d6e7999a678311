"""Which set should guide first? (Liu et al. 2019, supplement, table 1).

    python experiments/guiding_schemes.py --data DATA --out DIR --seeds 3 size=small

This is the built-in table `guiding-schemes`, written in Python. Copy it for a table whose rows are easier to compute
than to list.
"""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

#: Each captioner's recipe, and the paper's CIDEr without MIA, with the regions guiding, and with the concepts guiding.
CAPTIONERS = {
    "Visual Attention": ("visual-attention", 103.0, 99.0, 106.7),
    "Concept Attention": ("concept-attention", 103.2, 105.5, 107.9),
}

systems = []
for name, (recipe, plain, visual, concepts) in CAPTIONERS.items():
    systems += [
        System(name, recipe, {"refiner": "none"}, published=plain),
        System(f"{name}, I → T", recipe, {"refiner": "mia", "guide": "visual"}, baseline=name, published=visual),
        System(f"{name}, T → I", recipe, {"refiner": "mia", "guide": "concepts"}, baseline=name, published=concepts),
    ]
pairs = [(f"{name}, T → I", f"{name}, I → T") for name in CAPTIONERS]

TABLE = Table(
    "guiding_schemes",
    "The guiding schemes",
    systems,
    [Claim("Is it better that the concepts guide first?", pairs)],
    note="In T → I the concepts guide first; in I → T the visual features do.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
