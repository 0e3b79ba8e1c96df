"""Fast graph neural networks on PyTorch, with DGL's API."""

import importlib.util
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


# The command's help must not wait for PyTorch, so there these names load on first use. Programs
# get them now, because `torch.load` opens a graph only after this import has registered it.
if not _is_the_command():
    from khop._names import *
    from khop._names import __all__ as __all__

    # A program that torchrun may restart needs this before its `init_process_group`.
    if os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0":
        importlib.import_module("khop.distributed")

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
    "Explanation": "training.run",
    "Run": "training.run",
    "export": "exporting",
    "fit": "training.run",
    "load": "training.run",
    "knn_graph": "geometry",
    "load_graphs": "io",
    "metis_partition_assignment": "partition",
    "radius_graph": "geometry",
    "save_graphs": "io",
    "segmented_knn_graph": "geometry",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"khop.{_LAZY_NAMES[name]}"), name)
    if name == "__all__" or (name.isidentifier() and not name.startswith("_")):
        if importlib.util.find_spec(f"khop.{name}"):
            return importlib.import_module(f"khop.{name}")
        names = importlib.import_module("khop._names")
        if name == "__all__" or name in names.__all__:
            return getattr(names, name)
    raise AttributeError(f"module 'khop' has no attribute {name!r}")
