"""The objects behind ``g.nodes``, ``g.edges``, ``g.ndata`` and ``g.edata``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from khop.core.column import deferred
from khop.core.frame import Frame, as_column
from khop.core.names import ALL, is_all
from khop.errors import DGLError

if TYPE_CHECKING:
    from khop.core.features import FeatureMethods


class DataView(MutableMapping[str, Any]):
    """The features (N, ...) of one type's nodes or edges, or of the ``rows`` among them."""

    def __init__(
        self, graph: FeatureMethods, of_edges: bool, type_id: int, rows: Tensor | None = None
    ) -> None:
        self._graph, self._of_edges, self._type_id, self._rows = graph, of_edges, type_id, rows

    def _frame(self) -> Frame:
        # Looked up each time, since local scopes and mutation replace a graph's frames.
        graph = self._graph
        return (graph._contents.edge_frames if self._of_edges else graph._contents.node_frames)[
            self._type_id
        ]

    def __getitem__(self, key: str) -> Tensor:
        if self._rows is None:
            return self._frame()[key]
        return deferred(self._frame().columns[key], self._rows).read()

    def __setitem__(self, key: str, value: Any) -> None:
        store(self._frame(), self._rows, {key: value}, self._graph._contents.device)

    def __delitem__(self, key: str) -> None:
        if self._rows is not None:
            raise DGLError(f"Feature {key!r} can only be deleted from all rows at once.")
        del self._frame()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._frame()

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._frame().columns))

    def __len__(self) -> int:
        return len(self._frame())

    def __repr__(self) -> str:
        return repr(dict(self))


class TypedDataView(MutableMapping[str, Any]):
    """The features of several types: each key gives a dict from type to tensor."""

    def __init__(
        self,
        graph: FeatureMethods,
        of_edges: bool,
        types: list[tuple[Any, int]],
        find_type: Callable[[Any], int],
    ) -> None:
        self._graph, self._of_edges, self._find_type = graph, of_edges, find_type
        self._views = [(name, DataView(graph, of_edges, index)) for name, index in types]

    def __getitem__(self, key: str) -> Any:
        return {name: view[key] for name, view in self._views if key in view}

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(value, Mapping):
            raise DGLError(f"There are several types, so {key!r} needs a dict from type to tensor.")
        for name, values in value.items():
            DataView(self._graph, self._of_edges, self._find_type(name))[key] = values

    def __delitem__(self, key: str) -> None:
        for _, view in self._views:
            if key in view:
                del view[key]

    def __contains__(self, key: object) -> bool:
        return any(key in view for _, view in self._views)

    def __iter__(self) -> Iterator[str]:
        return iter({key: None for _, view in self._views for key in view})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))


class Selection(NamedTuple):
    """Some nodes or edges, whose features are in ``data``."""

    data: DataView


class NodeView:
    """Call it for node ids (N,); index it by type, ids or both for their ``data``."""

    def __init__(self, graph: FeatureMethods, find_type: Callable[[str | None], int]) -> None:
        self._graph, self._find_type = graph, find_type

    def __call__(self, ntype: str | None = None) -> Tensor:
        """Return the ids (N,) of one node type."""
        graph = self._graph
        count = graph._contents.num_nodes[self._find_type(ntype)]
        return torch.arange(count, dtype=graph._contents.idtype, device=graph._contents.device)

    def __getitem__(self, key: Any) -> Selection:
        nodes, ntype = key if isinstance(key, tuple) else _ids_or_type(key)
        type_id = self._find_type(ntype)
        rows = None if is_all(nodes) else self._graph._contents.node_ids(nodes, type_id, "nodes")
        return Selection(DataView(self._graph, False, type_id, rows))


class EdgeView:
    """Call it as ``all_edges``; index it by type, ids or a pair of ends for their ``data``."""

    def __init__(self, graph: FeatureMethods) -> None:
        self._graph = graph

    def __call__(self, form: str = "uv", order: str | None = "eid", etype: Any = None) -> Any:
        """Return all edges of one relation, as ``all_edges`` does."""
        return self._graph.all_edges(form, order, etype)

    def __getitem__(self, key: Any) -> Selection:
        is_triple = isinstance(key, tuple) and len(key) == 3
        edges, etype = (ALL, key) if is_triple else _ids_or_type(key)
        type_id = self._graph._contents.schema.etype_id(etype)
        rows = None if is_all(edges) else self._graph._select_edges(edges, type_id)
        return Selection(DataView(self._graph, True, type_id, rows))


def _ids_or_type(key: Any) -> tuple[Any, str | None]:
    if key is None or isinstance(key, str):
        return ALL, key
    if isinstance(key, slice):
        if key != slice(None):
            raise DGLError(f'The only slice that selects nodes or edges is ":", not {key}.')
        return ALL, None
    return key, None


def store(frame: Frame, rows: Tensor | None, data: Mapping[str, Any], device: torch.device) -> None:
    """Write ``data`` to the ``rows`` (K,) of a frame, or to all, once all of it is checked."""
    count = frame.num_rows if rows is None else rows.shape[0]
    columns = {key: as_column(key, value, count, device) for key, value in data.items()}
    if rows is not None:
        draft = frame.clone()
        for key, column in columns.items():
            draft.write_rows(key, rows, column if isinstance(column, Tensor) else column.read())
        columns = draft.columns
    frame.columns.update(columns)
