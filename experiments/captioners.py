"""All ten captioners with MIA. Needs true boxes and the extra `graphs`."""

import sys

from mia.cli.experiment import main
from mia.experiments import System, Table

# With MIA both Condition models read the one fused stream, so they are one model and share a run.
RECIPES = {
    "Visual Attention": "visual-attention",
    "Concept Attention": "concept-attention",
    "Visual Condition": "visual-condition",
    "Concept Condition": "visual-condition",
    "Visual Regional Attention": "regional-attention",
    "Up-Down": "up-down",
    "AoANet": "aoanet",
    "Transformer": "transformer",
    "SGAE": "sgae",
    "CIIC": "ciic",
}
TABLE = Table(
    "captioners",
    "The ten captioners with MIA",
    [System(label, recipe, {"refiner": "mia"}) for label, recipe in RECIPES.items()],
    columns=["minutes", "Bleu_4", "METEOR_approx", "ROUGE_L", "CIDEr", "Broken_endings"],
    note="Minutes are those of the main training alone. The two Condition models with MIA are one model.",
)

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
