"""Turn the objects in DGL's pickles, from 0.5 to 2.4, into khop's graphs.

DGL's inner classes unpickle as inert records. The graph, which is built last, reads them.
"""

import builtins
import struct
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLBlock, DGLGraph, Frame
from khop.core.frame import Scheme, checked_frame, zero_initializer
from khop.core.interface import new_contents, set_contents
from khop.core.pickling import require_loaded_tensors
from khop.core.schema import interned_schema
from khop.errors import DGLError
from khop.io.graph_reader import GraphReader
from khop.structure import Relation
from khop.structure.checked import as_count, checked_relation
from khop.structure.ids import to_integers

_FORMAT = struct.Struct("<i")
_DGL_FIELDS = frozenset(
    {
        "_batch_num_edges",
        "_batch_num_nodes",
        "_canonical_etypes",
        "_dsttypes_invmap",
        "_edge_frames",
        "_etype2canonical",
        "_etypes",
        "_etypes_invmap",
        "_graph",
        "_is_unibipartite",
        "_node_frames",
        "_ntypes",
        "_srctypes_invmap",
    }
)


class Record:
    """Stands for one of DGL's inner objects, and only keeps its pickled state."""

    def __setstate__(self, state: Any) -> None:
        self.state = state


class TooOld:
    """Stands for the classes that only DGL 0.4 and older pickled."""

    def __new__(cls, *args: Any) -> "TooOld":
        """Refuse the pickle."""
        raise DGLError(
            "This graph was pickled by DGL 0.4 or older, whose layout khop does not read. "
            "Load it with that DGL and write it with save_graphs."
        )


def new_object(cls: Any) -> Any:
    """Make a blank record, as DGL makes a blank object of its C++ core."""
    if not (isinstance(cls, type) and issubclass(cls, Record | TooOld)):
        raise DGLError(f"A pickle asks for a new {cls!r}, which is not part of a DGL graph.")
    return cls()


def reconstruct_scheme(shape: Any, dtype: str) -> Scheme:
    """Rebuild a scheme from its shape and the name of its dtype."""
    found = vars(torch).get(dtype)
    if not isinstance(found, torch.dtype):
        raise DGLError(f"A pickled feature has the unknown dtype {dtype!r}.")
    return Scheme(tuple(shape), found)


def scheme_getattr(owner: Any, name: str) -> Callable[..., Scheme]:
    """Stand for ``getattr``, through which DGL pickles a scheme, and allow nothing else."""
    if owner is not Scheme or name != "_reconstruct_scheme":
        raise DGLError(f"A pickle asks for the attribute {name!r} of {owner!r}, which is refused.")
    return reconstruct_scheme


def _getattr_for_torch(owner: Any, name: str) -> Any:
    # This takes the real one's name in PyTorch's list, so it must defer to a user who allowed that.
    if owner is not Scheme and builtins.getattr in torch.serialization.get_safe_globals():
        return getattr(owner, name)
    return scheme_getattr(owner, name)


NAMES: dict[str, Any] = {
    "builtins.getattr": scheme_getattr,
    "dgl._ffi.object._new_object": new_object,
    "dgl.frame.Column": Record,
    "dgl.frame.Frame": Record,
    "dgl.frame.Scheme": Scheme,
    "dgl.graph.DGLGraph": TooOld,
    "dgl.graph_index.GraphIndex": TooOld,
    "dgl.heterograph.DGLBlock": DGLBlock,
    "dgl.heterograph.DGLGraph": DGLGraph,
    "dgl.heterograph.DGLHeteroGraph": DGLGraph,
    "dgl.heterograph_index.HeteroGraphIndex": Record,
    "dgl.heterograph_index.HeteroPickleStates": Record,
    "dgl.init.zero_initializer": zero_initializer,
}


def allow_in_torch_load() -> None:
    """Let ``torch.load(weights_only=True)`` read the graphs that DGL saved."""
    named = {**NAMES, "builtins.getattr": _getattr_for_torch}
    torch.serialization.add_safe_globals(
        [reconstruct_scheme, *((stand_in, name) for name, stand_in in named.items())]
    )


def adopt_state(graph: DGLGraph, state: Any) -> dict[str, Any]:
    """Fill a blank graph from the state that DGL pickled; return the attributes of its user."""
    if not isinstance(state, dict):
        TooOld()
    require_loaded_tensors()
    try:
        _fill(graph, state)
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise DGLError(f"The pickle of a DGL graph has an unknown layout: {error!r}.") from None
    return {name: value for name, value in state.items() if name not in _DGL_FIELDS}


def _fill(graph: DGLGraph, state: dict[str, Any]) -> None:
    version, encoded, arrays = state["_graph"].state.state
    if not isinstance(encoded, bytes | bytearray):
        raise TypeError("the structure is not encoded as bytes")
    reader = GraphReader(encoded)
    _, ends = reader.metagraph()
    num_nodes = [as_count(count, "number of nodes") for count in reader.words().tolist()]
    reader.skip(int(version > 1))  # whether it was pinned
    unread = iter(arrays)
    relations = [_relation(reader, unread, num_nodes[src], num_nodes[dst]) for src, dst in ends]
    ntypes, names = tuple(state["_ntypes"]), state["_etypes"]
    etypes = tuple((ntypes[u], name, ntypes[v]) for name, (u, v) in zip(names, ends, strict=True))
    two_sided = isinstance(graph, DGLBlock) or len(set(ntypes)) < len(ntypes)
    schema = interned_schema(ntypes, etypes, len(state["_srctypes_invmap"]) if two_sided else None)
    if list(schema.ends) != ends or len(ntypes) != len(num_nodes):
        raise ValueError("the type names disagree with the structure")
    num_edges = [relation.num_edges for relation in relations]
    filled = new_contents(
        schema,
        num_nodes,
        relations,
        to_integers(arrays[0], "edges").dtype,
        [_frame(*pair) for pair in zip(state["_node_frames"], num_nodes, strict=True)],
        [_frame(*pair) for pair in zip(state["_edge_frames"], num_edges, strict=True)],
    )
    set_contents(graph, filled)
    if state.get("_batch_num_nodes") and not two_sided:
        graph.set_batch_num_nodes(state["_batch_num_nodes"])
    if state.get("_batch_num_edges"):
        graph.set_batch_num_edges(state["_batch_num_edges"])


def _relation(
    reader: GraphReader, arrays: Iterator[Tensor], num_src: int, num_dst: int
) -> Relation:
    layout = {1: "coo", 2: "csr"}[reader.unpack(_FORMAT)[0]]
    reader.skip(2 if layout == "coo" else 1)  # whether it is sorted
    first, second = to_integers(next(arrays), "edges"), to_integers(next(arrays), "edges")
    eids = to_integers(next(arrays), "edge ids") if layout == "csr" else first[:0]
    return checked_relation(layout, first, second, eids if len(eids) else None, num_src, num_dst)


def _frame(pickled: Any, num_rows: int) -> Frame:
    # Plain `pickle` finds khop's own class under the name dgl.frame.Frame.
    fields = pickled.state if isinstance(pickled, Record) else vars(pickled)
    columns = {}
    for key, column in fields["_columns"].items():
        values, rows = column.state["storage"], column.state.get("index")
        columns[key] = values if rows is None else values[rows]
    initializers = {**fields["_initializers"], None: fields["_default_initializer"]}
    custom = {
        key: fill for key, fill in initializers.items() if fill not in (None, zero_initializer)
    }
    return checked_frame(num_rows, columns, custom or None)
