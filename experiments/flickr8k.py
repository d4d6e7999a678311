"""The recipe best-small on Flickr8k, with the official METEOR. Needs Java and the extra `official`."""

import sys

from mia.cli.experiment import main
from mia.experiments import System, Table

TABLE = Table(
    "flickr8k",
    "Flickr8k",
    [
        System("With beam search", "best-small", decoding={"consensus": 0}),
        System("best-small", "best-small", baseline="With beam search"),
    ],
    columns=["minutes", "Bleu_1", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr"],
    metrics=["bleu", "meteor-official", "rouge", "cider"],
    note="Both rows are one run. Show, Attend and Tell (Xu et al. 2015) published BLEU-4 21.3 and METEOR 20.3.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
