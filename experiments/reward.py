"""What self-critical training adds to the Transformer."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

TABLE = Table(
    "reward",
    "What self-critical training adds",
    [
        System("Cross-entropy", "transformer", {"objective": "xe"}),
        System("Self-critical", "transformer", {"objective": "scst"}, baseline="Cross-entropy"),
    ],
    [Claim("Self-critical training raises CIDEr.", [("Self-critical", "Cross-entropy")])],
    columns=["minutes", "Bleu_4", "METEOR_approx", "ROUGE_L", "CIDEr", "Broken_endings"],
    note="The Transformer. The second run starts from the first, and its minutes are its own.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
