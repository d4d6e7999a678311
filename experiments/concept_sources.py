"""Does MIA need concepts that know something that the visual features do not?

Give the other source as concepts=DATA2: the same photos, prepared with another backbone. A held-out concept is
predicted for a training photo by a head that has not seen that photo (4 folds).
"""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("concept-sources").with_approximate_meteor()

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
