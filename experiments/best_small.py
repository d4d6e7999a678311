"""The recipe best-small, with and without its consensus decoding. For data on SigLIP's grid."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

TABLE = Table(
    "best_small",
    "The best small captioner",
    [
        System("With beam search", "best-small", decoding={"consensus": 0}),
        System("best-small", "best-small", baseline="With beam search"),
    ],
    [Claim("Consensus decoding raises CIDEr.", [("best-small", "With beam search")])],
    columns=["minutes", "Bleu_4", "METEOR_approx", "ROUGE_L", "CIDEr", "Broken_endings"],
    note=(
        "Both rows are one run: two Transformers without MIA. The MIA paper's Visual Attention with MIA has CIDEr "
        "106.7, from 113,287 photos, on Karpathy's 5,000 test photos. SigLIP's pre-training, on far more images and "
        "their text, does much of the work here."
    ),
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
