"""Two small Transformers on Flickr8k, with the official METEOR. Needs the extra `official`."""

import sys

from mia.cli.experiment import main
from mia.experiments import read_table

TABLE = read_table("flickr8k")

if __name__ == "__main__":
    sys.exit(main(TABLE, __doc__))
