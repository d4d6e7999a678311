"""The recipe best-small-mia, also without concepts and without the adapter. For SigLIP's grid, with text=FILE."""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

BEST, NONE, JOIN = "best-small-mia", "refiner=none", "refiner=join"
TABLE = Table(
    "best_small_mia",
    "A small captioner with concepts and bare text",
    [
        System(NONE, BEST, {"refiner": "none"}),
        System(JOIN, BEST, {"refiner": "join"}, baseline=NONE),
        System(BEST, BEST, baseline=NONE),
    ],
    [
        Claim("Learning the text through concepts beats learning it as a language model.", [(BEST, NONE)]),
        Claim("The adapter's mutual attention adds to the concepts themselves.", [(BEST, JOIN)]),
    ],
    columns=["Bleu_4", "METEOR", "ROUGE_L", "CIDEr"],
    metrics=["bleu", "meteor", "rouge", "cider"],
    needs=["text"],
    note=(
        "Every row first learns from the same text, the 414,113 captions of COCO train2014 without their photos, and "
        "decodes by consensus. The last two share that stage, which takes 41 minutes on one core; the photos take 7 "
        "more. The first row is a weak baseline, so the gains over it overstate what concepts bring: best-small, with "
        "no text and no concepts, scores as well as the last row. The text stage's settings come from five short "
        "trials with concepts on validation photos. The stage on photos had one setting, and two for the first row."
    ),
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
