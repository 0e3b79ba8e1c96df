"""Private fields of DGL's classes that published programs use, and its constructor of graphs."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from dgl._legacy import graph_index
from dgl._legacy.utils import set_new_frames
from khop import DGLGraph, EdgeBatch, NodeBatch
from khop.core import contents
from khop.core.flow import Flow
from khop.core.interface import set_contents

_plain_init = DGLGraph.__init__


@functools.wraps(_plain_init)
def _init_of_any_age(
    self: DGLGraph,
    data: Any = None,
    ntypes: Any = None,
    etypes: Any = None,
    node_frames: Any = None,
    edge_frames: Any = None,
    **keywords: Any,
) -> None:
    for older in ("gidx", "graph_data"):
        data = keywords.pop(older, None) if data is None else data
    is_index = isinstance(data, graph_index.HeteroGraphIndex)
    _plain_init(self, None if is_index else data, **keywords)
    if is_index or any(part is not None for part in (ntypes, etypes, node_frames, edge_frames)):
        index = data if is_index else graph_index.HeteroGraphIndex(self)
        graph_index.fill(self, index, ntypes or ["_N"], etypes or ["_E"], node_frames, edge_frames)


def _set_index(g: DGLGraph, index: Any) -> None:
    old = contents(g)
    names, split = list(old.schema.ntypes), old.schema.block_split
    ntypes = names if split is None else (names[:split], names[split:])
    graph_index.fill(g, index, ntypes, g.etypes, old.node_frames, old.edge_frames)
    sizes = {"batch_nodes": old.batch_nodes, "batch_edges": old.batch_edges}
    set_contents(g, contents(g)._replace(**sizes))  # type: ignore[arg-type]


def _batch_sizes(side: str, types: str) -> property:
    field = f"batch_{side}"

    def read(g: DGLGraph) -> Any:
        sizes = getattr(contents(g), field)
        return sizes and {getattr(g, types)[index]: counts for index, counts in sizes.items()}

    def write(g: DGLGraph, sizes: Any) -> None:
        if sizes is None:
            set_contents(g, contents(g)._replace(**{field: None}))  # type: ignore[arg-type]
        else:
            getattr(g, f"set_batch_num_{side}")(sizes)

    return property(read, write)


def _frames(field: str) -> property:
    return property(
        lambda g: getattr(contents(g), field), lambda g, new: set_new_frames(g, **{field: new})
    )


def _graph_of(batch: EdgeBatch | NodeBatch) -> DGLGraph:
    """Return the graph; while messages pass, only the relation that they pass along."""
    owner = batch._owner
    if not isinstance(owner, Flow):
        return owner
    return owner.graph if len(owner.graph.etypes) == 1 else owner.graph[owner.etype]


class _Field:
    """A computed value that, like a plain field, an object may overwrite."""

    def __init__(self, read: str | Callable[[Any], Any]) -> None:
        self._read = operator.attrgetter(read) if isinstance(read, str) else read

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else self._read(owner)


_FIELDS: dict[type, dict[str, Any]] = {
    DGLGraph: {
        "__init__": _init_of_any_age,
        "_graph": property(graph_index.index_of, _set_index),
        "_node_frames": _frames("node_frames"),
        "_edge_frames": _frames("edge_frames"),
        "_batch_num_nodes": _batch_sizes("nodes", "ntypes"),
        "_batch_num_edges": _batch_sizes("edges", "canonical_etypes"),
        "_idtype_str": _Field("_graph.dtype"),
        **{
            f"_{name}": property(operator.attrgetter(name))
            for name in ("ntypes", "etypes", "canonical_etypes", "is_unibipartite")
        },
    },
    EdgeBatch: {
        "_graph": _Field(_graph_of),
        "_eid": _Field(lambda edges: edges.edges()[2]),
        "_src_data": _Field("src"),
        "_dst_data": _Field("dst"),
        "_edge_data": _Field("data"),
    },
    NodeBatch: {"_graph": _Field(_graph_of), "_nodes": _Field("_ids"), "_msgs": _Field("mailbox")},
}


def install() -> None:
    """Attach the fields."""
    for kind, fields in _FIELDS.items():
        for name, field in fields.items():
            setattr(kind, name, field)
