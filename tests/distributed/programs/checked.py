"""Run checks on the graphs in a folder. There is no process group."""

import pathlib
import sys

from distributed.checks import load_graphs
from distributed.named_checks import run_checks
from distributed.scenarios import CHECKS_OF_SEVERAL_RANKS

if __name__ == "__main__":
    folder, records = map(pathlib.Path, sys.argv[1:])
    run_checks(CHECKS_OF_SEVERAL_RANKS, records, load_graphs(folder))
