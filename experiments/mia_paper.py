"""Every table of the MIA paper (Liu et al. 2019) at its own size, from the official downloads.

    python experiments/mia_paper.py DOWNLOADS --out DIR [--dry-run]

The same command goes on where it stopped. docs/reproducing.md has the downloads and the method.
"""

import argparse
import sys
from dataclasses import replace

from downloads import GLOVE, GRID, REGIONS, VQA_V2
from reproducing import Part, folder_of, main, with_keys

from mia.experiments import Table, read_table


def parts(arguments: argparse.Namespace) -> list[Part]:
    def on_grid(table: Table) -> Part:
        return Part(with_keys(table, finetune=True), GRID)

    def on_regions(table: Table, **keys: str) -> Part:
        """The concepts come from a network of their own: the grid's."""
        return Part(with_keys(table, concepts=f"data:{folder_of(GRID, arguments)}", **keys), REGIONS, beside=GRID)

    baselines = read_table("baselines")
    *four, regional, regional_with_mia = (system.label for system in baselines.systems)
    regional_table = replace(baselines, name="regional", title="Visual Regional Attention", note="")
    vqa = read_table("vqa").only("Up-Down", "Up-Down + MIA", "BAN", "BAN + MIA")
    vqa = with_keys(vqa, concepts=f"backbone:{arguments.backbone}", word_vectors=str(arguments.downloads / GLOVE))
    return [
        on_grid(replace(baselines, title="The baselines on the grid").only(*four)),
        on_regions(regional_table.only(regional, regional_with_mia)),
        on_regions(read_table("self-critical")),
        Part(vqa, VQA_V2, needs=[GLOVE]),
        on_grid(read_table("guiding-schemes")),
        on_regions(read_table("scene-graphs"), objective="scst"),
        on_grid(read_table("outputs")),
        on_grid(read_table("iterations")),
        on_grid(read_table("controls").only("none", "self-attention", "MIA")),
    ]


if __name__ == "__main__":
    sys.exit(main(parts, __doc__))
