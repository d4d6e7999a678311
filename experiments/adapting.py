"""Does an adapter make a finished captioner better? Give it concepts=DATA, the same photos under SigLIP."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

HOST, LONGER, ADAPTED = "The host", "Trained longer", "With an adapter"
FURTHER = {"epochs": 3, "lr": 2e-3}
TABLE = Table(
    "adapting",
    "An adapter in a finished run",
    [
        System(HOST, "visual-attention", {"refiner": "none"}),
        System(LONGER, "visual-attention", {"refiner": "none", **FURTHER}, baseline=HOST, start=HOST),
        System(ADAPTED, "visual-attention", {"refiner": "adapter", **FURTHER}, baseline=HOST, start=HOST),
    ],
    [
        Claim("An adapter makes a finished run better.", [(ADAPTED, HOST)]),
        Claim("It does more than the same further training without it.", [(ADAPTED, LONGER)]),
    ],
    columns=["Bleu_4", "METEOR", "ROUGE_L", "CIDEr"],
    metrics=["bleu", "meteor", "rouge", "cider"],
    needs=["concepts"],
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
