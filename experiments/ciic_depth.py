"""Depth, with word vectors and the interventional decoder (Liu et al. 2022, supplement, table 5)."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("ciic-depth").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
