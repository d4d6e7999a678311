"""SGAE and its ensemble with and without MIA (Liu et al. 2019, supplement, table 2). Needs the extra `graphs`."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("scene-graphs").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
