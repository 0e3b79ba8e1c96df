"""Read pickles of graphs, tensors and arrays without running anything that the file chooses."""

from collections.abc import Mapping
from typing import Any

import torch

from khop.core import DGLGraph
from khop.core.frame import zero_initializer
from khop.core.graph import restore_graph
from khop.errors import DGLError
from khop.io import dgl_pickles
from khop.io.files import PathLike, mapped
from khop.io.torch_files import TENSOR_NAMES, is_torch_file, read_torch_file
from khop.io.unpickling import Unpickler

_CLASSES = (DGLGraph, dgl_pickles.Record)
_NAMES: dict[str, Any] = {
    **dgl_pickles.NAMES,
    "khop.core.frame.zero_initializer": zero_initializer,
    "khop.core.graph.restore_graph": restore_graph,
}


def load_pickle(filename: PathLike) -> Any:
    """Read a pickle or a ``torch.save`` file that may come from anyone.

    A pickle may hold graphs of khop or of DGL 0.5 and later, tensors, NumPy arrays of numbers or
    text, SciPy CSR and CSC matrices, and Python's plain values and containers. Anything else is
    refused by name. Tensors come onto the CPU. A ``torch.save`` file may hold no SciPy matrix,
    but what the program has allowed with ``torch.serialization.add_safe_globals``.

    Example:
        >>> import pickle
        >>> path = getfixture("tmp_path") / "data.pkl"
        >>> _ = path.write_bytes(pickle.dumps({"g": khop.graph(([0], [1])), "f": print}))
        >>> khop.io.load_pickle(path)
        Traceback (most recent call last):
        khop.errors.DGLError: Cannot read ...: it uses builtins.print, which is not plain data.
    """
    return load_with_names(filename, {})


def load_with_names(filename: PathLike, names: Mapping[str, Any], in_memory: bool = True) -> Any:
    """Read as ``load_pickle`` does, allowing more ``names`` and perhaps mapping the tensors."""
    with mapped(filename) as contents:
        try:
            if not is_torch_file(contents[:32]):
                return Unpickler(contents, {**_NAMES, **TENSOR_NAMES, **names}, _CLASSES).load()
            allowed = _allowed_by_program()
            classes = [one for one in allowed.values() if isinstance(one, type)]
            with open(filename, "rb") as file:
                return read_torch_file(
                    file, {**allowed, **_NAMES, **names}, (*_CLASSES, *classes), in_memory
                )
        except DGLError:
            raise
        except Exception as error:  # A damaged pickle can raise almost anything.
            raise DGLError(f"it is damaged, cut short or not a pickle: {error!r}") from None


def _allowed_by_program() -> dict[str, Any]:
    entries = torch.serialization.get_safe_globals()
    pairs = [
        one if isinstance(one, tuple) else (one, f"{one.__module__}.{one.__qualname__}")
        for one in entries
    ]
    # PyTorch lists some of its own, which would build tensors without a check.
    return {name: value for value, name in pairs if not name.startswith("torch.")}
