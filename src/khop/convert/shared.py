"""A graph's structure in named shared memory.

A segment holds a prefix, then a JSON header, then the aligned arrays. The header is the state
that a pickle has, version included, with a place and a length for each array. One that is not a
vector of ids also has its dtype and shape.
"""

import json
import math
import mmap
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from khop.core import DGLGraph, assemble, contents, derive
from khop.core.graph import restore_graph
from khop.core.pickling import graph_state
from khop.errors import DGLError
from khop.runtime import segments
from khop.structure.relation import FORMATS

_MAGIC = b"khopshm1"
_PREFIX = struct.Struct("<8sQ")
_ALIGNMENT = 64
_ID_DTYPES = {4: torch.int32, 8: torch.int64}
_DTYPES = {str(kind): kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)}
_Graph = TypeVar("_Graph")


def to_shared_memory(
    graph: DGLGraph, name: str, formats: str | Sequence[str] = ("coo", "csr", "csc")
) -> DGLGraph:
    """Return a copy of the structure, in ``formats``, that other processes can open by ``name``.

    Features are not included. The name lasts while the result lives in this process, and it
    replaces an earlier graph of that name, except on Windows. See ``hetero_from_shared_memory``.
    """
    bare = assemble(
        contents(graph).schema, contents(graph).num_nodes, contents(graph).relations, graph.idtype
    )
    bare = bare.cpu().formats(formats)
    bare.create_formats_()
    bare = derive(bare, formats=FORMATS)
    return restore_graph(share_state(graph_state(bare, all_formats=True), name))


def share_state(state: dict[str, Any], name: str) -> dict[str, Any]:
    """Publish plain data and tensors under ``name``, while a tensor of the returned copy lives."""
    arrays: list[tuple[int, Tensor]] = []
    size = 0

    def place(array: Tensor) -> dict[str, Any]:
        nonlocal size
        arrays.append((size, array))
        size += _aligned(array.nbytes)
        entry = {"offset": arrays[-1][0], "count": array.numel(), "itemsize": array.element_size()}
        if array.ndim == 1 and array.dtype in _ID_DTYPES.values():
            return entry
        return {**entry, "dtype": str(array.dtype), "shape": array.shape}

    header = json.dumps(state, default=place).encode()
    start = _aligned(_PREFIX.size + len(header))
    memory = segments.create(_checked_name(name), start + size)
    memory[_PREFIX.size : _PREFIX.size + len(header)] = header
    for offset, array in arrays:
        _view(memory, start + offset, array.shape, array.dtype).copy_(array.detach())
    # Last, so that a reader never takes a half-written segment for a graph.
    _PREFIX.pack_into(memory, 0, _MAGIC, len(header))
    return _read(memory, name)


def hetero_from_shared_memory(name: str) -> DGLGraph:
    """Open, without copying it, the structure that ``g.shared_memory(name)`` has published."""
    return open_shared(name, restore_graph)


def open_shared(name: str, restore: Callable[[Any], _Graph]) -> _Graph:
    """Return the graph that ``restore`` makes of the state published under ``name``."""
    try:
        memory = segments.attach(_checked_name(name))
    except (OSError, ValueError) as error:
        raise DGLError(f"No graph {name!r} can be opened in shared memory: {error}") from None
    try:
        return restore(_read(memory, name))
    except (ValueError, KeyError, TypeError, struct.error) as error:
        raise DGLError(f"The shared memory {name!r} is damaged: {error!r}") from None


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.lstrip("/") or "/" in name.lstrip("/"):
        raise DGLError(f'"name" must be a non-empty string without inner slashes, not {name!r}.')
    return name.lstrip("/")


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _view(memory: mmap.mmap, offset: int, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    if not (count := math.prod(shape)):
        # Even a graph without edges must hold on to the mapping.
        return torch.frombuffer(memory, dtype=dtype, count=1)[:0].view(*shape)
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=offset).view(*shape)


def _read(memory: mmap.mmap, name: str) -> dict[str, Any]:
    magic, length = _PREFIX.unpack_from(memory)
    if magic != _MAGIC:
        raise DGLError(f"The shared memory {name!r} does not hold a finished graph.")
    start = _aligned(_PREFIX.size + length)

    def resolve(entry: dict[str, Any]) -> Any:
        if not {"offset", "count", "itemsize"} <= entry.keys():
            return entry
        dtype = _DTYPES[entry["dtype"]] if "dtype" in entry else _ID_DTYPES[entry["itemsize"]]
        return _view(memory, start + entry["offset"], entry.get("shape", [entry["count"]]), dtype)

    header = memory[_PREFIX.size : _PREFIX.size + length]
    return json.loads(header, object_hook=resolve)
