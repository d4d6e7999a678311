"""Which set should guide first? (Liu et al. 2019, supplement, table 1)."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("guiding-schemes").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
