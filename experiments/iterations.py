"""MIA with 1 to 5 iterations."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("iterations").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
