"""The recipe best-small-mia, also without concepts and without the adapter. For SigLIP's grid, with text=FILE."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("best-small-mia")

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
