"""Reading and writing a graph's features."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from khop.core.frame import Frame, Initializer, Scheme
from khop.core.names import Etype
from khop.core.queries import QueryMethods
from khop.core.views import DataView, EdgeView, NodeView, TypedDataView


class FeatureMethods(QueryMethods):
    """Features are tensors with a row for each node or edge; with several types, dicts of them."""

    @property
    def nodes(self) -> NodeView:
        """``nodes(ntype)`` gives ids (N,), and ``nodes[ntype].data`` their features."""
        return NodeView(self, self._contents.schema.ntype_id)

    @property
    def srcnodes(self) -> NodeView:
        """As ``nodes``, for the source side."""
        return NodeView(self, self._contents.schema.src_id)

    @property
    def dstnodes(self) -> NodeView:
        """As ``nodes``, for the destination side."""
        return NodeView(self, self._contents.schema.dst_id)

    @property
    def edges(self) -> EdgeView:
        """``edges()`` gives the ends (E,) of all edges; ``edges[etype].data`` their features."""
        return EdgeView(self)

    @property
    def ndata(self) -> DataView | TypedDataView:
        """Node features (N, ...) by key."""
        schema = self._contents.schema
        if len(schema.ntypes) == 1:
            return DataView(self, False, 0)
        types = [(name, schema.ntype_id(name)) for name in schema.ntypes]
        return TypedDataView(self, False, types, schema.ntype_id)

    @property
    def srcdata(self) -> DataView | TypedDataView:
        """Source node features (num_src, ...) by key."""
        return self._side_data(self._contents.schema.src_ids, self._contents.schema.src_id)

    @property
    def dstdata(self) -> DataView | TypedDataView:
        """Destination node features (num_dst, ...) by key."""
        return self._side_data(self._contents.schema.dst_ids, self._contents.schema.dst_id)

    @property
    def edata(self) -> DataView | TypedDataView:
        """Edge features (E, ...) by key, in edge-id order."""
        schema = self._contents.schema
        if len(schema.etypes) == 1:
            return DataView(self, True, 0)
        types = [(etype, index) for index, etype in enumerate(schema.etypes)]
        return TypedDataView(self, True, types, schema.etype_id)

    def _side_data(
        self, ids: dict[str, int], find_type: Callable[[str | None], int]
    ) -> DataView | TypedDataView:
        if len(ids) == 1:
            return DataView(self, False, find_type(None))
        return TypedDataView(self, False, list(ids.items()), find_type)

    def node_attr_schemes(self, ntype: str | None = None) -> dict[str, Scheme]:
        """Return the row shape and dtype of each feature of one node type."""
        return self._contents.node_frames[self._contents.schema.ntype_id(ntype)].schemes

    def edge_attr_schemes(self, etype: Etype = None) -> dict[str, Scheme]:
        """Return the row shape and dtype of each feature of one relation."""
        return self._contents.edge_frames[self._contents.schema.etype_id(etype)].schemes

    def set_n_initializer(
        self, initializer: Initializer, field: str | None = None, ntype: str | None = None
    ) -> None:
        """Choose what fills unwritten rows of one node feature, or of all.

        ``initializer(shape, dtype, device, id_range)`` returns a tensor of ``shape``.
        """
        self._contents.node_frames[self._contents.schema.ntype_id(ntype)].set_initializer(
            initializer, field
        )

    def set_e_initializer(
        self, initializer: Initializer, field: str | None = None, etype: Etype = None
    ) -> None:
        """As ``set_n_initializer``, for edge features."""
        self._contents.edge_frames[self._contents.schema.etype_id(etype)].set_initializer(
            initializer, field
        )

    def local_scope(self) -> LocalScope:
        """Return a context in which features that are set or deleted leave no trace.

        In-place changes to tensors and changes of structure are not undone.

        Example:
            >>> g = khop.graph(([0], [1]))
            >>> with g.local_scope():
            ...     g.ndata["h"] = torch.ones(2)
            >>> "h" in g.ndata
            False
        """
        return LocalScope(self)


class LocalScope:
    """Swaps copied key tables into a graph, and the old ones back."""

    def __init__(self, graph: FeatureMethods) -> None:
        self._graph = graph

    def __enter__(self) -> None:
        self._outer = outer = self._graph._contents
        nodes = [frame.clone() for frame in outer.node_frames]
        edges = [frame.clone() for frame in outer.edge_frames]
        self._graph._contents = outer.with_frames(nodes, edges)

    def __exit__(self, *exception: Any) -> None:
        outer, inner = self._outer, self._graph._contents
        nodes, edges = outer.node_frames, outer.edge_frames
        if inner.relations is not outer.relations:
            nodes = _still_fitting(nodes, inner.node_frames)
            edges = _still_fitting(edges, inner.edge_frames)
        self._graph._contents = inner.with_frames(nodes, edges)


def _still_fitting(outer: list[Frame], inner: list[Frame]) -> list[Frame]:
    """Where the scope added, removed or reordered rows, keep its version of the outer features."""
    return [
        old
        if (old.num_rows, old.renumberings) == (new.num_rows, new.renumberings)
        else Frame(
            new.num_rows,
            {key: new.columns[key] for key in old if key in new},
            old.initializers,
            new.renumberings,
        )
        for old, new in zip(outer, inner, strict=True)
    ]
