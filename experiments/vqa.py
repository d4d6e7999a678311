"""Up-Down and BAN with and without MIA (Liu et al. 2019, table 3), and with the photos shuffled."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("vqa")

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
