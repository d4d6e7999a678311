"""Draw scenes of coloured shapes and prepare them: a data set with captions, questions and boxes, and no download.

python data_prep/scenes.py --out scenes --confounded      # the data set is scenes/data
"""

import argparse
import sys

from mia.cli import run_command
from mia.data_prep.scenes import prepare_scenes
from mia.data_prep.summary import format_summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for scenes/ and data/")
    parser.add_argument("--count", type=int, default=2000, metavar="N", help="default: 2000")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--confounded", action="store_true", help="circles and stars go together in training only")
    arguments = parser.parse_args()
    print(format_summary(prepare_scenes(arguments.out, arguments.count, arguments.seed, arguments.confounded)))


if __name__ == "__main__":
    sys.exit(run_command(main))
