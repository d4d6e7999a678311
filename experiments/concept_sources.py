"""Does MIA need concepts that know something that the visual features do not?

Give the other source as concepts=DATA2: the same photos, prepared with another backbone. A held-out concept is
predicted for a training photo by a head that has not seen that photo (4 folds).
"""

import sys

from mia.cli.experiment import main
from mia.experiments import Claim, System, Table

OWN = {"concepts": ""}
SOURCES = {
    "Same backbone, in-sample": {**OWN, "concept_folds": 0},
    "Same backbone, held-out": {**OWN, "concept_folds": 4},
    "Other backbone, in-sample": {"concept_folds": 0},
    "Other backbone, held-out": {"concept_folds": 4},
}
TABLE = Table(
    "concept_sources",
    "MIA by where its concepts come from",
    [
        System("No MIA", "visual-attention", {"refiner": "none"}),
        *(System(label, "visual-attention", {"refiner": "mia", **keys}, "No MIA") for label, keys in SOURCES.items()),
    ],
    [
        Claim(
            "Concepts from another backbone help more.",
            [(f"Other backbone, {how}", f"Same backbone, {how}") for how in ("in-sample", "held-out")],
        ),
        Claim(
            "Held-out concepts help more.",
            [(f"{whose} backbone, held-out", f"{whose} backbone, in-sample") for whose in ("Same", "Other")],
        ),
    ],
    note="Visual Attention; the key `concepts` names the other backbone's data set.",
    needs=["concepts"],
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
