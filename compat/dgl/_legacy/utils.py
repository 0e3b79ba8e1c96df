"""The internal helpers of ``dgl.utils`` that other projects came to rely on."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, get_num_threads, set_num_threads

from khop import EID, NID, DGLError, DGLGraph
from khop.core import contents
from khop.core.frame import Frame
from khop.core.interface import set_contents
from khop.structure.ids import to_integers

__all__ = [
    "Index",
    "extract_edge_subframes",
    "extract_node_subframes",
    "get_num_threads",
    "is_listlike",
    "is_sorted_srcdst",
    "prepare_tensor",
    "prepare_tensor_dict",
    "prepare_tensor_or_dict",
    "recursive_apply",
    "set_new_frames",
    "set_num_threads",
    "toindex",
]


def prepare_tensor(g: DGLGraph, data: Any, name: str) -> Tensor:
    """Return ids as a tensor (K,) of the graph's id type, on its device. The range is unchecked."""
    return contents(g).ids(data, name, None)


def prepare_tensor_dict(g: DGLGraph, data: Mapping[Any, Any], name: str) -> dict[Any, Tensor]:
    """Apply ``prepare_tensor`` to each value."""
    return {key: contents(g).ids(ids, f"{name}[{key!r}]", None) for key, ids in data.items()}


def prepare_tensor_or_dict(g: DGLGraph, data: Any, name: str) -> Any:
    """Apply ``prepare_tensor`` to ids, or to each value of a dict."""
    return (prepare_tensor_dict if isinstance(data, Mapping) else prepare_tensor)(g, data, name)


def is_listlike(data: Any) -> bool:
    """Say whether ``data`` is a list or a tuple."""
    return isinstance(data, list | tuple)


def recursive_apply(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call ``fn(leaf, *args, **kwargs)`` on the leaves of nested dicts, lists and tuples."""

    def visit(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: visit(value) for key, value in part.items()}
        if is_listlike(part):
            return (tuple if isinstance(part, tuple) else list)(map(visit, part))
        return fn(part, *args, **kwargs)

    return visit(data)


def is_sorted_srcdst(
    src: Tensor, dst: Tensor, num_src: int | None = None, num_dst: int | None = None
) -> tuple[bool, bool]:
    """Say whether edges (E,) are sorted by source, and then also by destination.

    The node counts are tuning hints without effect.
    """
    steps = src.diff()
    by_source = bool((steps >= 0).all())
    return by_source, by_source and bool(((steps > 0) | (dst.diff() >= 0)).all())


def extract_node_subframes(
    graph: DGLGraph, nodes_or_device: Any, store_ids: bool = True
) -> list[Frame]:
    """Return each node type's features: all, those on a device, or those of a list of ids (K,)."""
    return _subframes(
        graph, contents(graph).node_frames, nodes_or_device, NID if store_ids else None
    )


def extract_edge_subframes(
    graph: DGLGraph, edges_or_device: Any, store_ids: bool = True
) -> list[Frame]:
    """Return the like of ``extract_node_subframes`` for each relation."""
    return _subframes(
        graph, contents(graph).edge_frames, edges_or_device, EID if store_ids else None
    )


def _subframes(g: DGLGraph, frames: list[Frame], choice: Any, id_key: str | None) -> list[Frame]:
    if choice is None:
        return [frame.clone() for frame in frames]
    if not is_listlike(choice):
        return [
            Frame(frame.num_rows, {key: frame[key].to(choice) for key in frame}, frame.initializers)
            for frame in frames
        ]
    if len(choice) != len(frames):
        raise DGLError(f"The graph has {len(frames)} types, but there are ids for {len(choice)}.")
    return [
        frame.take(contents(g).ids(ids, "ids", frame.num_rows), id_key)
        for frame, ids in zip(frames, choice, strict=True)
    ]


def set_new_frames(
    graph: DGLGraph,
    *,
    node_frames: list[Frame] | None = None,
    edge_frames: list[Frame] | None = None,
) -> None:
    """Replace the graph's features by frames from ``extract_*_subframes``, one for each type."""
    nodes = contents(graph).node_frames if node_frames is None else list(node_frames)
    edges = contents(graph).edge_frames if edge_frames is None else list(edge_frames)
    for new, old in [(nodes, contents(graph).node_frames), (edges, contents(graph).edge_frames)]:
        found, needed = ([frame.num_rows for frame in frames] for frames in (new, old))
        if found != needed:
            raise DGLError(f"The graph needs frames of {needed} rows, not {found}.")
    set_contents(graph, contents(graph).with_frames(nodes, edges))


class Index:
    """Ids (K,) that can be read as a tensor or as an array."""

    def __init__(self, data: Any, dtype: str = "int64") -> None:
        if dtype not in ("int32", "int64"):
            raise DGLError(f'"dtype" must be "int32" or "int64", not {dtype!r}.')
        ids = range(data.start, data.stop) if isinstance(data, slice) else data
        self.dtype, self._ids = dtype, to_integers(ids, "data").to(getattr(torch, dtype))

    def tousertensor(self, ctx: Any = None) -> Tensor:
        """Return the ids on ``ctx``, by default the CPU."""
        return self._ids.to(ctx or "cpu")

    def tonumpy(self) -> np.ndarray:
        """Return the ids as an array."""
        return self._ids.numpy(force=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tonumpy(), dtype)

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self._ids.tolist())

    def __getitem__(self, place: int) -> int:
        return int(self._ids[place])


def toindex(data: Any, dtype: str = "int64") -> Index:
    """Return ``data`` as an ``Index``."""
    return data if isinstance(data, Index) else Index(data, dtype)
