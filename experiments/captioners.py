"""All ten captioners with MIA. Needs true boxes and the extra `graphs`."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("captioners").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
