"""Cost, bias and hallucination of CIIC's parts (Liu et al. 2022, supplement, table 7). Needs true boxes.

On `python data_prep/scenes.py --confounded`, CHAIR shows whether a model names a shape that is only usually there.
"""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

PARTS = {
    "Transformer": {"features": "bottom-up", "itd": False, "word_input": "learned"},
    "+ ITD": {"features": "bottom-up", "itd": True, "word_input": "learned"},
    "+ IOD": {"features": "+iod", "itd": False, "word_input": "learned"},
    "CIIC": {"features": "+iod", "itd": True, "word_input": "vectors"},
}
TABLE = Table(
    "ciic_bias",
    "CIIC: cost and bias",
    [
        System(label, "ciic", {"refiner": "none", **keys}, None if label == "Transformer" else "Transformer")
        for label, keys in PARTS.items()
    ],
    [Claim("Each part improves the captions.", [(label, "Transformer") for label in list(PARTS)[1:]])],
    columns=["minutes", "A@Gen", "A@Act", "Gender_error", "Gender_ratio", "CHAIR_i", "CIDEr"],
    metrics=["cider", "bias", "chair"],
    note="The paper gives A@Gen 62.0, 63.5, 66.2, 68.4 and A@Act 69.0, 71.8, 74.2, 75.3, with word lists of its own.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
