"""Whether CIIC's parts keep a captioner from naming a shape that is only usually there.

For data from `python data_prep/scenes.py --confounded`, where the truth is known.
"""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

PARTS = {
    "Transformer": {"features": "bottom-up", "itd": False},
    "+ ITD": {"features": "bottom-up"},
    "+ Ent": {"features": "+ent", "itd": False},
    "+ IOD": {"itd": False},
    "+ IOD + ITD": {},
    "+ IOD + ITD, learned": {"dictionaries": "learned"},
    "+ IOD + ITD, gated": {"gate": True},
}
TABLE = Table(
    "confounded",
    "CIIC on the confounded scenes",
    [
        System(
            label,
            "ciic",
            {"refiner": "none", "word_input": "learned", **keys},
            None if label == "Transformer" else "Transformer",
        )
        for label, keys in PARTS.items()
    ],
    [
        Claim(text, pairs, "CHAIR_s", lower=True)
        for text, pairs in {
            "Each part invents fewer shapes.": [(part, "Transformer") for part in ("+ ITD", "+ IOD", "+ IOD + ITD")],
            "The head's intervention itself helps.": [("+ IOD", "+ Ent")],
            "Learned dictionaries or a gate help further.": [(label, "+ IOD + ITD") for label in list(PARTS)[-2:]],
        }.items()
    ],
    columns=["CHAIR_s", "CHAIR_i", "CIDEr"],
    metrics=["cider", "chair"],
    note=(
        "Circles and stars nearly always occur together in training, and independently in the test scenes. CHAIR_s is "
        "the share of captions that name a shape that is not there. + Ent is the head without its intervention."
    ),
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
