"""Fast graph neural networks on PyTorch, with DGL's API."""

import importlib
import os
import sys
from typing import Any

__version__ = "0.1.0"


def _is_the_command() -> bool:
    """Say whether this process is starting as ``khop`` or ``python -m khop``."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m" and len(sys.orig_argv) > len(sys.argv):
        # Python is still looking for the module, whose name may be joined to the flag.
        module = sys.orig_argv[-len(sys.argv)]
        return (module.partition("m")[2] if module.startswith("-") else module) == "khop"
    return os.path.basename(program) in ("khop", "khop.exe")


# The command needs none of these names, and its help must not wait for PyTorch. For programs they
# cannot load lazily: `torch.load` opens a graph only because this import has registered it.
if not _is_the_command():
    from khop import (
        batching,
        convert,
        function,
        measures,
        ops,
        subgraph,
        transforms,
        traversal,
        utils,
    )
    from khop.batching import *
    from khop.convert import *
    from khop.core import EID, ETYPE, NID, NTYPE, DGLGraph
    from khop.core.udf import EdgeBatch, NodeBatch
    from khop.errors import DGLError, DGLWarning
    from khop.measures import *
    from khop.rng import seed
    from khop.subgraph import *
    from khop.transforms import *
    from khop.traversal import *
    from khop.utils import apply_each

    __all__ = [
        "EID",
        "ETYPE",
        "NID",
        "NTYPE",
        "DGLError",
        "DGLGraph",
        "DGLWarning",
        "EdgeBatch",
        "NodeBatch",
        "apply_each",
        "function",
        "ops",
        "seed",
        "utils",
    ]
    for _package in (batching, convert, measures, subgraph, transforms, traversal):
        __all__ += _package.__all__

# These load on first use, which keeps `import khop` quick.
_LAZY_PACKAGES = (
    "cuda",
    "data",
    "dataloading",
    "distributed",
    "fusion",
    "geometry",
    "graphbolt",
    "inference",
    "io",
    "models",
    "nn",
    "optim",
    "partition",
    "sampling",
    "sparse",
    "storage",
    "tables",
)
_LAZY_NAMES = {
    "knn_graph": "geometry",
    "load_graphs": "io",
    "metis_partition_assignment": "partition",
    "radius_graph": "geometry",
    "save_graphs": "io",
    "segmented_knn_graph": "geometry",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_PACKAGES:
        return importlib.import_module(f"khop.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"khop.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'khop' has no attribute {name!r}")
