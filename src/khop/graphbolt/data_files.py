"""Read the arrays and edge lists that ``metadata.yaml`` names. Nothing in them is executed."""

import errno
import os
import pickle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.io.dgl_pickles import Record
from khop.io.files import PathLike
from khop.io.restricted import load_with_names
from khop.runtime.limits import require_memory
from khop.storage.disk import NPY_ERRORS, map_file


class NoFileError(DGLError, FileNotFoundError):
    """A file that a data set names but does not have."""


class TorchFileError(DGLError, pickle.UnpicklingError):
    """A file of ``torch.save`` that is damaged, or holds more than plain data."""


def require_file(path: PathLike) -> None:
    """Raise unless ``path`` is a regular file."""
    if not os.path.isfile(path):
        raise NoFileError(f"[Errno {errno.ENOENT}] {os.strerror(errno.ENOENT)}: '{path}'")


# DGL's graph only keeps its pickled state.
_STAND_INS = {
    "dgl.graphbolt.impl.fused_csc_sampling_graph.FusedCSCSamplingGraph": Record,
    "torch.ScriptObject": Record,
}


def load_torch_file(path: PathLike, in_memory: bool = True) -> Any:
    """Return the plain data in a ``torch.save`` file, on the CPU."""
    require_file(path)
    try:
        return load_with_names(path, _STAND_INS, in_memory)
    except DGLError as error:
        raise TorchFileError(str(error)) from None


def read_array(path: PathLike, format: str, in_memory: bool = True) -> Tensor:
    """Return the array in a "numpy" or "torch" file. Only the first kind can stay on disk."""
    if format == "torch":
        tensor = load_torch_file(path)
        if isinstance(tensor, np.ndarray) and tensor.dtype.kind in "biufc":
            tensor = _copied(tensor)
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            raise DGLError(f"{path} must hold one dense tensor, not a {type(tensor).__name__}.")
        # With strides of 0, a small file can stand for any number of values.
        require_memory(tensor.nbytes, f"values in {path}", tensor.numel())
        return tensor.detach()
    if format != "numpy":
        raise DGLError(f'The format of {path} must be "numpy" or "torch", not {format!r}.')
    require_file(path)
    try:
        # Mapping refuses objects, and a header that promises more than the file holds.
        array: np.ndarray = np.lib.format.open_memmap(path, "r")
        if in_memory or not (array.flags.c_contiguous and array.dtype.isnative):
            return _copied(array)
        with open(path, "rb") as file:
            mapping, start = map_file(file.fileno(), False), array.offset  # type: ignore[attr-defined]
        return torch.from_numpy(np.ndarray(array.shape, array.dtype, mapping, start))
    except NPY_ERRORS as error:
        raise DGLError(f"Cannot read {path} as a .npy file of numbers: {error}") from None


def _copied(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))


def read_edges(path: PathLike, format: str) -> Tensor:
    """Return the sources and destinations (2, E) in a "csv" or "numpy" file."""
    if format == "csv":
        require_file(path)
        return torch.from_numpy(_read_text_edges(path))
    edges = read_array(path, format, in_memory=False)
    if edges.ndim != 2 or len(edges) != 2:
        raise DGLError(f"The edges in {path} must have the shape (2, E), not {tuple(edges.shape)}.")
    return edges


def _read_text_edges(path: PathLike) -> np.ndarray:
    import pyarrow as pa

    from khop.tables.rows import Rows
    from khop.tables.spec import EdgeTable

    pieces = [np.empty((2, 0), np.int64)]
    if not os.path.getsize(path):
        return pieces[0]
    rows = Rows(EdgeTable(path))
    for start, columns in rows:
        ends = []
        for column in rows.id_columns:
            try:
                ends.append(columns[column].cast(pa.int64()).to_numpy())
            except pa.ArrowException:
                cells = map(str, columns[column].to_pylist())
                index, cell = next(bad for bad in enumerate(cells) if not _is_id(bad[1]))
                raise rows.error(start + index, column, f"{cell!r} is not a node id.") from None
        pieces.append(np.stack(ends))
    return np.concatenate(pieces, axis=1)


def _is_id(cell: str) -> bool:
    return cell.isascii() and cell.isdigit() and len(cell) < 19
