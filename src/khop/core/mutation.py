"""Adding and removing nodes and edges. Relations and frames are replaced, never changed."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from khop.core.features import FeatureMethods
from khop.core.frame import Frame, as_column
from khop.core.interface import BatchSizes, Contents, ContentsHolder, check_fits
from khop.core.names import EID, NID, Etype
from khop.core.queries import paired
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.structure.ids import id_limit
from khop.structure.induce import induced_relation
from khop.structure.relation import FORMATS


class MutationMethods(FeatureMethods):
    """In-place changes of structure. A call that fails leaves the graph as it was."""

    def add_nodes(
        self, num: int, data: Mapping[str, Tensor] | None = None, ntype: str | None = None
    ) -> None:
        """Append ``num`` nodes, with features ``data`` (num, ...); the rest is initialized."""
        type_id, num = self._contents.schema.ntype_id(ntype), as_count(num, "num")
        if num:
            frames = list(self._contents.node_frames)
            frames[type_id] = self._extended(frames[type_id], num, data)
            grow(self, frames, list(self._contents.relations), self._contents.edge_frames)

    def add_edges(
        self, u: Any, v: Any, data: Mapping[str, Tensor] | None = None, etype: Etype = None
    ) -> None:
        """Append edges from ``u`` (K,) to ``v`` (K,), with features ``data`` (K, ...).

        One side may be a single id. Nodes that do not exist yet are added.
        """
        type_id = self._contents.schema.etype_id(etype)
        src, dst = paired(self._contents.ids(u, "u", None), self._contents.ids(v, "v", None))
        if not len(src):
            return
        node_frames, edge_frames = (
            list(self._contents.node_frames),
            list(self._contents.edge_frames),
        )
        src_type, dst_type = self._contents.schema.ends[type_id]
        for node_type, limit in ((src_type, id_limit(src, "u")), (dst_type, id_limit(dst, "v"))):
            frame = node_frames[node_type]
            if limit > frame.num_rows:
                node_frames[node_type] = self._extended(frame, limit - frame.num_rows, None)
        edge_frames[type_id] = self._extended(edge_frames[type_id], len(src), data)
        relations = list(self._contents.relations)
        old_src, old_dst = relations[type_id].coo()
        relations[type_id] = Relation.from_coo(
            torch.cat([old_src, src]),
            torch.cat([old_dst, dst]),
            node_frames[src_type].num_rows,
            node_frames[dst_type].num_rows,
        )
        grow(self, node_frames, relations, edge_frames)

    def remove_edges(self, eids: Any, etype: Etype = None, store_ids: bool = False) -> None:
        """Remove the edges ``eids`` (K,); ``store_ids`` keeps the rest's old ids under ``EID``."""
        type_id = self._contents.schema.etype_id(etype)
        removed = self._contents.edge_ids(eids, type_id, "eids")
        if not len(removed):
            return
        relations = list(self._contents.relations)
        kept = {type_id: self._all_but(relations[type_id].num_edges, removed)}
        relations[type_id] = relations[type_id].subset(kept[type_id])
        edge_frames = self._kept(self._contents.edge_frames, kept, EID if store_ids else None)
        sizes = self._contents.batch_nodes, _surviving(self._contents.batch_edges, kept)
        _restructure(self, self._contents.node_frames, relations, edge_frames, *sizes)

    def remove_nodes(self, nids: Any, ntype: str | None = None, store_ids: bool = False) -> None:
        """Remove the nodes ``nids`` (K,) and their edges. The other edges end up grouped by source.

        ``store_ids`` keeps the old ids under ``NID`` and ``EID``.
        """
        type_id = self._contents.schema.ntype_id(ntype)
        removed = self._contents.node_ids(nids, type_id, "nids")
        if not len(removed):
            return
        nodes = {type_id: self._all_but(self._contents.num_nodes[type_id], removed)}
        relations, edges = list(self._contents.relations), {}
        for index, ends in enumerate(self._contents.schema.ends):
            if type_id not in ends and relations[index].csr().eids is None:
                continue
            src, dst = (
                nodes[end] if end in nodes else self._all_but(self._contents.num_nodes[end])
                for end in ends
            )
            relations[index], eids = induced_relation(relations[index], src, dst)
            edges[index] = eids.to(self._contents.idtype)
        _restructure(
            self,
            self._kept(self._contents.node_frames, nodes, NID if store_ids else None),
            relations,
            self._kept(self._contents.edge_frames, edges, EID if store_ids else None),
            _surviving(self._contents.batch_nodes, nodes),
            _surviving(self._contents.batch_edges, edges),
        )

    def _kept(
        self, frames: list[Frame], rows: Mapping[int, Tensor], id_key: str | None
    ) -> list[Frame]:
        """Return the ``rows`` (K,) of some types' frames, and all rows of the others."""
        kept = [
            frame.take(rows[index], id_key) if index in rows else frame.clone()
            for index, frame in enumerate(frames)
        ]
        for index, frame in enumerate(kept):
            if index in rows:
                frame.renumberings = frames[index].renumberings + 1
            elif id_key is not None:
                frame[id_key] = self._all_but(frame.num_rows)
        return kept

    def _extended(self, frame: Frame, count: int, data: Mapping[str, Tensor] | None) -> Frame:
        if data is not None and not isinstance(data, Mapping):
            raise DGLError(f'"data" must be a dict of tensors, not {type(data).__name__}.')
        for key, values in (data or {}).items():
            as_column(key, values, count, self._contents.device)
        row_bytes = sum(
            torch.Size(shape).numel() * d.itemsize for shape, d in frame.schemes.values()
        )
        require_memory((frame.num_rows + count) * row_bytes, "rows", frame.num_rows + count)
        return frame.extended(count, data)

    def _all_but(self, count: int, removed: Tensor | None = None) -> Tensor:
        require_memory(count * 9, "ids", count)
        if removed is None:
            return torch.arange(count, dtype=self._contents.idtype, device=self._contents.device)
        keep = torch.ones(count, dtype=torch.bool, device=self._contents.device)
        keep[removed] = False
        return keep.nonzero()[:, 0].to(self._contents.idtype)


def grow(
    graph: ContentsHolder,
    node_frames: list[Frame],
    relations: list[Relation],
    edge_frames: list[Frame],
) -> None:
    """Give ``graph`` more nodes or edges, in place. It is then no batch any more."""
    for index, (src, dst) in enumerate(graph._contents.schema.ends):
        sizes = (node_frames[src].num_rows, node_frames[dst].num_rows)
        if sizes != (relations[index].num_src, relations[index].num_dst):
            relations[index] = Relation.from_coo(*relations[index].coo(), *sizes)
    _restructure(graph, node_frames, relations, edge_frames, None, None)


def _restructure(
    graph: ContentsHolder,
    node_frames: list[Frame],
    relations: list[Relation],
    edge_frames: list[Frame],
    batch_nodes: BatchSizes,
    batch_edges: BatchSizes,
) -> None:
    old, num_nodes = graph._contents, tuple([frame.num_rows for frame in node_frames])
    if old.pinned:
        raise DGLError("A pinned graph cannot change; call unpin_memory_() first.")
    check_fits(old.idtype, num_nodes, relations)
    parts = (num_nodes, tuple(relations), list(node_frames), list(edge_frames))
    graph._contents = Contents(
        old.schema, *parts, old.idtype, old.device, FORMATS, batch_nodes, batch_edges
    )


def take_each(frames: list[Frame], rows: list[Tensor], id_key: str | None) -> list[Frame]:
    """Apply ``Frame.take`` to each type's frame and ``rows`` (K,)."""
    return [frame.take(ids, id_key) for frame, ids in zip(frames, rows, strict=True)]


def _surviving(
    batch_sizes: Mapping[int, Tensor] | None, kept: Mapping[int, Tensor]
) -> dict[int, Tensor] | None:
    """Count the ``kept`` ids that fall in each member of a batch; other types lost none."""
    if batch_sizes is None:
        return None
    counted = dict(batch_sizes)
    for type_id in kept.keys() & counted.keys():
        sizes = counted[type_id]
        members = torch.searchsorted(sizes.cumsum(0), kept[type_id].long(), right=True)
        counted[type_id] = members.bincount(minlength=len(sizes)).to(sizes.dtype)
    return counted
