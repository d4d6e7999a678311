"""Cost, bias and hallucination of CIIC's parts (Liu et al. 2022, supplement, table 7). Needs true boxes."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

PARTS = {
    "Transformer": {"features": "bottom-up", "itd": False, "word_input": "learned"},
    "+ ITD": {"features": "bottom-up", "itd": True, "word_input": "learned"},
    "+ IOD": {"features": "+iod", "itd": False, "word_input": "learned"},
    "CIIC": {"features": "+iod", "itd": True, "word_input": "vectors"},
}
AGAINST_PLAIN = [(label, "Transformer") for label in list(PARTS)[1:]]
TABLE = Table(
    "ciic_bias",
    "CIIC: cost and bias",
    [
        System(label, "ciic", {"refiner": "none", **keys}, None if label == "Transformer" else "Transformer")
        for label, keys in PARTS.items()
    ],
    [
        Claim("Each part names genders more accurately.", AGAINST_PLAIN, "A@Gen"),
        Claim("Each part names actions more accurately.", AGAINST_PLAIN, "A@Act"),
        Claim("CIIC errs less on gender.", [("CIIC", "Transformer")], "Gender_error", lower=True),
    ],
    columns=["minutes", "A@Gen", "A@Act", "Gender_error", "Gender_ratio", "Gender_ratio_true", "CHAIR_i", "CIDEr"],
    metrics=["cider", "bias", "chair"],
    note=(
        "The paper gives A@Gen 62.0, 63.5, 66.2, 68.4 and A@Act 69.0, 71.8, 74.2, 75.3, with word lists of its own, "
        "and times of 1, 1.26, 1.37 and 1.56 times the Transformer's. On MSCOCO-Bias it gives gender errors of 12.5 "
        "and 8.5, and ratios of 0.28 and 0.43, for the Transformer and CIIC. Minutes are those of the main training."
    ),
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
