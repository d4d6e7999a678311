"""Cost, bias and hallucination of CIIC's parts (Liu et al. 2022, supplement, table 7). Needs true boxes."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("ciic-bias")

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
