"""What does MIA add to a normalisation, to the concepts themselves, and to self-attention of the same depth?"""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("controls").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
