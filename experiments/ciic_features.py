"""Four kinds of region features on three captioners (Liu et al. 2022, supplement, table 6). Needs true boxes."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("ciic-features").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
