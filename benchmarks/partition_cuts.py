"""Print the share of edges that each method cuts, on three public graphs.

    python benchmarks/partition_cuts.py DATA     # the folder that the tests' KHOP_TEST_DATA names

Nodes, edges and a training set of the first tenth of the ids are all spread evenly.
"""

import argparse
import contextlib
import pathlib
import sys
import tempfile
import warnings
from unittest import mock

import khop

sys.path.insert(0, str(pathlib.Path(__file__).absolute().parents[1] / "tests"))
from partitioned import real_graph


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--parts", type=int, default=4)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in ("musae_facebook", "tolokers", "slashdot"):
        g = real_graph(args.data, name)
        with tempfile.TemporaryDirectory() as folder:
            khop.partition.partition_graph(g, "graph", 1, whole := pathlib.Path(folder, "whole"))
            for method, hidden in ("metis", {}), ("metis", {"pymetis": None}), ("stream", {}):
                options = {"method": method, "balance": "train_mask", "overwrite": True}
                with mock.patch.dict(sys.modules, hidden) if hidden else contextlib.nullcontext():
                    found = khop.tables.partition_folder(
                        whole, args.parts, pathlib.Path(folder, "parts"), **options
                    )
                print(f"{name:16}{found.method:12}{found.cut_edges / g.num_edges():.3f}")


if __name__ == "__main__":
    main()
