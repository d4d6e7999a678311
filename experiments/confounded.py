"""Whether CIIC's parts keep a captioner from naming a shape that is only usually there.

For data from `python data_prep/scenes.py --confounded`, where the truth is known.
"""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("confounded")

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
