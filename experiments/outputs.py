"""MIA's outputs, with SPICE's breakdown (Liu et al. 2019, supplement, table 3). Needs the extra `graphs`."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("outputs")

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
