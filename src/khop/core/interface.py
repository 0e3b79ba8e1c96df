"""What a graph is made of. This is the only way into a graph for code outside ``core``.

``contents(g)`` reads it. ``derive`` makes a graph from another, ``assemble`` one from scratch, and
``set_contents`` changes one in place. ``tools/check_privacy.py`` refuses any other access.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from khop.core.frame import Frame
from khop.core.names import Etype
from khop.core.schema import Schema
from khop.errors import DGLError
from khop.runtime.watchers import is_plain, is_symbolic
from khop.structure import Relation, as_ids
from khop.structure.ids import INT32_MAX
from khop.structure.known import as_known, note
from khop.structure.relation import FORMATS

BatchSizes = Mapping[int, Tensor] | None
"""By type id, the number of nodes or edges (B,) in each graph of a batch."""
_CPU = torch.device("cpu")


class Contents(NamedTuple):
    """A graph's structure and features. Each sequence has an entry for each type, by its id.

    Attributes:
        relations: The edges. A graph whose edges are on other machines has none here.
        node_frames: The features of each node type, which users change in place.
        formats: The sparse formats that users may ask for.
        pinned: While the graph is pinned, the ``PinnedParts`` that keep it so.
    """

    schema: Schema
    num_nodes: tuple[int, ...]
    relations: tuple[Relation, ...]
    node_frames: list[Frame]
    edge_frames: list[Frame]
    idtype: torch.dtype
    device: torch.device
    formats: tuple[str, ...] = FORMATS
    batch_nodes: BatchSizes = None
    batch_edges: BatchSizes = None
    pinned: Any = False

    def relation(self, etype: Etype = None) -> Relation:
        """Return the relation that a user names."""
        return self.relations[self.schema.etype_id(etype)]

    def ids(self, value: Any, name: str, bound: int | None) -> Tensor:
        """Return a caller's ids (K,) in ``idtype``, checked to be below ``bound``."""
        if self.pinned and isinstance(value, Tensor):
            value = value.cpu()
        return as_ids(value, name, bound, self.idtype, self.device)

    def node_ids(self, value: Any, type_id: int, name: str) -> Tensor:
        """Do as ``ids``, for nodes (K,) of one type."""
        return self.ids(value, name, self.num_nodes[type_id])

    def edge_ids(self, value: Any, type_id: int, name: str) -> Tensor:
        """Do as ``ids``, for edges (K,) of one relation."""
        return self.ids(value, name, self.edge_frames[type_id].num_rows)

    def with_frames(self, node_frames: list[Frame], edge_frames: list[Frame]) -> "Contents":
        """Return these contents with other features, for the same nodes and edges."""
        return Contents(
            self.schema, self.num_nodes, self.relations, node_frames, edge_frames, *self[5:]
        )


class ContentsHolder:
    """The base of every graph, be it in memory or distributed."""

    _contents: Contents

    @property
    def idtype(self) -> torch.dtype:
        """The dtype of node and edge ids: int32 or int64."""
        return self._contents.idtype

    @property
    def device(self) -> torch.device:
        """The device of the structure and the features."""
        return self._contents.device


_Graph = TypeVar("_Graph", bound=ContentsHolder)


def contents(graph: ContentsHolder) -> Contents:
    """Return what ``graph`` is made of just now."""
    try:
        return graph._contents
    except AttributeError:
        raise NotAGraphError(f"Expected a graph, not {type(graph).__name__}.") from None


class NotAGraphError(DGLError, AttributeError):
    """Something else was passed where a graph belongs."""


def set_contents(graph: ContentsHolder, new: Contents) -> None:
    """Fill a blank ``graph``, or change one in place."""
    graph._contents = new


def new_contents(
    schema: Schema,
    num_nodes: Sequence[int],
    relations: Sequence[Relation],
    idtype: torch.dtype,
    node_frames: Sequence[Frame] | None = None,
    edge_frames: Sequence[Frame] | None = None,
    formats: tuple[str, ...] = FORMATS,
    batch_nodes: BatchSizes = None,
    batch_edges: BatchSizes = None,
) -> Contents:
    """Join parts that are known to agree. Frames that are not given are empty."""
    check_fits(idtype, num_nodes, relations)
    return Contents(
        schema,
        tuple(num_nodes),
        tuple(relations),
        [Frame(count) for count in num_nodes] if node_frames is None else list(node_frames),
        [Frame(x.num_edges) for x in relations] if edge_frames is None else list(edge_frames),
        idtype,
        relations[0].device if relations else _CPU,
        formats,
        batch_nodes,
        batch_edges,
    )


def derive(
    graph: _Graph,
    relations: Sequence[Relation] | None = None,
    node_frames: Sequence[Frame] | None = None,
    edge_frames: Sequence[Frame] | None = None,
    *,
    idtype: torch.dtype | None = None,
    device: torch.device | None = None,
    formats: tuple[str, ...] | None = None,
) -> _Graph:
    """Return ``graph`` with some parts replaced. Its class, attributes and batch sizes remain.

    Frames that are not given are copied, so that features can be set on either graph alone. The
    frames decide the node counts. With a ``device``, the given parts must already be there.
    """
    old = graph._contents
    nodes = [x.clone() for x in old.node_frames] if node_frames is None else list(node_frames)
    edges = [x.clone() for x in old.edge_frames] if edge_frames is None else list(edge_frames)
    new = Contents(
        old.schema,
        tuple([frame.num_rows for frame in nodes]),
        old.relations if relations is None else tuple(relations),
        nodes,
        edges,
        idtype or old.idtype,
        device or old.device,
        formats or old.formats,
        _converted(old.batch_nodes, device, idtype),
        _converted(old.batch_edges, device, idtype),
        False if device else old.pinned,
    )
    check_fits(new.idtype, new.num_nodes, new.relations)
    derived = object.__new__(type(graph))
    derived.__dict__.update(graph.__dict__)
    derived._contents = new
    return derived


def _converted(
    sizes: BatchSizes, device: torch.device | None, idtype: torch.dtype | None
) -> BatchSizes:
    if sizes is None or (device is None and idtype is None):
        return sizes
    return {at: placed_sizes(counts, device, idtype) for at, counts in sizes.items()}


def placed_sizes(counts: Tensor, device: torch.device | None, idtype: torch.dtype | None) -> Tensor:
    """Return batch sizes (B,) on ``device``. The host keeps their values, which pooling needs."""
    # A copy to the host that is still in flight would be read as counts.
    is_free = device is not None and device.type != "cpu"
    # Sizes made for inference would have no count of their changes.
    with torch.inference_mode(False):
        placed = counts.to(device, idtype, non_blocking=is_free)
    if placed.is_cuda and counts.is_cpu and is_plain(counts):
        return note(placed, values=counts.tolist())
    return as_known(placed, counts)


def check_fits(
    idtype: torch.dtype, num_nodes: Sequence[int], relations: Sequence[Relation]
) -> None:
    """Raise if some type has more nodes or edges than ``idtype`` can number."""
    if idtype == torch.int32:
        sizes = [*num_nodes, *[relation.num_edges for relation in relations]]
        largest = max([0, *[size for size in sizes if not is_symbolic(size)]])
        if largest > INT32_MAX:
            raise DGLError(f"{largest} nodes or edges are too many for int32 ids; use int64.")
