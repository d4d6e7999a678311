"""The recipe best-small, with and without its consensus decoding. For data on SigLIP's grid."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("best-small").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
