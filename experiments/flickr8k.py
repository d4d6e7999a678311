"""Two small Transformers on Flickr8k, with the official METEOR. Needs Java and the extra `official`."""

import sys

from mia.cli.experiment import main
from mia.experiments import System, Table

TABLE = Table(
    "flickr8k",
    "Flickr8k",
    [System("Two Transformers", "transformer", {"refiner": "none"}, members=2, decoding={"length_penalty": "average"})],
    columns=["Bleu_1", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr"],
    metrics=["bleu", "meteor-official", "rouge", "cider"],
    note=(
        "An ensemble of two runs without MIA, whose beam ranks captions by their mean log-probability. Show, Attend "
        "and Tell (Xu et al. 2015) published BLEU-4 21.3 and METEOR 20.3."
    ),
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
