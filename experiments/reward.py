"""What self-critical training adds to the Transformer."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("reward").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
