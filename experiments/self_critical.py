"""Up-Down and the Transformer under self-critical training, with and without MIA (Liu et al. 2019, table 2)."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("self-critical").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
