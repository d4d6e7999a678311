"""The tables of the CIIC paper's supplement (Liu et al. 2022) at their own size, from the official downloads.

    python experiments/ciic_paper.py DOWNLOADS --out DIR [--dry-run]

The same command goes on where it stopped. docs/reproducing.md has the downloads and the method.
"""

import argparse
import sys
from dataclasses import replace

from downloads import ADAPTIVE_REGIONS, GLOVE
from reproducing import Part, main, with_keys

from mia.experiments import Table, read_table


def parts(arguments: argparse.Namespace) -> list[Part]:
    def with_glove(table: Table) -> Part:
        """For the rows that read frozen word vectors. The others learn theirs from nothing."""
        glove = {"word_vectors": str(arguments.downloads / GLOVE)}
        rows = (
            row if row.keys.get("word_input") == "learned" else replace(row, keys={**row.keys, **glove})
            for row in table.systems
        )
        return Part(replace(table, systems=list(rows)), ADAPTIVE_REGIONS, needs=[GLOVE])

    bias = read_table("ciic-bias")
    title = "CIIC's parts after self-critical training"
    whole = Table("ciic_self_critical", title, bias.unpublished().systems)
    return [
        with_glove(read_table("ciic-depth")),
        Part(with_keys(read_table("ciic-features"), objective="scst"), ADAPTIVE_REGIONS),
        with_glove(bias),
        with_glove(with_keys(whole, objective="scst")),
    ]


if __name__ == "__main__":
    sys.exit(main(parts, __doc__))
