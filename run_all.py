"""Run the study from a checkout: the same as `leukemia-study run`."""

import sys

from lib.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
