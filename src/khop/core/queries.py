"""Questions about a graph's structure. Answers are copies, in the graph's id type."""

import numbers
from typing import Any

import torch
from torch import Tensor

from khop.core.base import GraphBase
from khop.core.names import ALL, Etype, is_all
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.structure import Relation, lookup
from khop.structure.checked import check_same_length
from khop.structure.ids import copied, id_limit
from khop.structure.relation import FORMATS
from khop.structure.tracing import copy_degrees, copy_ends

_FORMS = {"uv": (0, 1), "eid": (2,), "all": (0, 1, 2)}


class QueryMethods(GraphBase):
    """Structure queries. Ids are a tensor of ``idtype``, a sequence or one integer.

    A pinned graph answers on the device of the ids.
    """

    @property
    def is_multigraph(self) -> bool:
        """Whether some relation has two edges between the same pair of nodes."""
        keys = (lookup.sorted_pairs(relation)[0] for relation in self._contents.relations)
        return any(bool((pairs[1:] == pairs[:-1]).any()) for pairs in keys)

    def has_nodes(self, vid: Any, ntype: str | None = None) -> Any:
        """Say whether each of ``vid`` (K,) is a node: a mask (K,), or a bool for one integer."""
        ids = self._contents.ids(vid, "vid", None)
        id_limit(ids, "vid")
        return self._answer(
            ids < self._contents.num_nodes[self._contents.schema.ntype_id(ntype)], vid
        )

    def has_edges_between(self, u: Any, v: Any, etype: Etype = None) -> Any:
        """Say whether each pair of ``u`` (K,) and ``v`` (K,) is an edge: a mask (K,) or a bool."""
        relation = self._contents.relation(etype)
        _, _, counts = lookup.edge_ranges(relation, *self._pairs(relation, u, v))
        return self._answer(counts > 0, u, v)

    def edge_ids(self, u: Any, v: Any, return_uv: bool = False, etype: Etype = None) -> Any:
        """Return the lowest id (K,) of an edge from each ``u`` (K,) to its ``v`` (K,).

        A pair without an edge is an error. With ``return_uv`` it is not, and the result is the
        sources, destinations and ids (each (M,)) of all edges between the pairs.
        """
        relation = self._contents.relation(etype)
        src, dst = self._pairs(relation, u, v)
        order, starts, counts = lookup.edge_ranges(relation, src, dst)
        if return_uv:
            pair = torch.repeat_interleave(counts)
            shifts = starts + counts - counts.cumsum(0)
            eids = order[shifts[pair] + torch.arange(len(pair), device=pair.device)]
            found = (src[pair], dst[pair], eids.to(self._contents.idtype))
            return tuple(self._where_asked(ids, u, v) for ids in found)
        if not counts.all():
            absent = counts.argmin()
            raise DGLError(f"There is no edge from {int(src[absent])} to {int(dst[absent])}.")
        return self._answer(order[starts].to(self._contents.idtype), u, v)

    def find_edges(self, eid: Any, etype: Etype = None) -> tuple[Tensor, Tensor]:
        """Return the sources (K,) and destinations (K,) of the edges ``eid`` (K,)."""
        seen = seen_from(self, eid)._contents
        relation = seen.relation(etype)
        src, dst = relation.ends(seen.ids(eid, "eid", relation.num_edges))
        return src.to(self._contents.idtype), dst.to(self._contents.idtype)

    def predecessors(self, v: Any, etype: Etype = None) -> Tensor:
        """Return the source (K,) of each edge into the node ``v``."""
        return self.in_edges(v, "uv", etype)[0]

    def successors(self, v: Any, etype: Etype = None) -> Tensor:
        """Return the destination (K,) of each edge out of the node ``v``."""
        return self.out_edges(v, "uv", etype)[1]

    def in_edges(self, v: Any, form: str = "uv", etype: Etype = None) -> Any:
        """Return the edges (M,) into ``v`` (K,), grouped by node, in a form of ``all_edges``."""
        return seen_from(self, v)._incident(v, "v", form, etype, outgoing=False)

    def out_edges(self, u: Any, form: str = "uv", etype: Etype = None) -> Any:
        """Return the edges (M,) out of ``u`` (K,), grouped by node, in a form of ``all_edges``."""
        return seen_from(self, u)._incident(u, "u", form, etype, outgoing=True)

    def all_edges(self, form: str = "uv", order: str | None = "eid", etype: Etype = None) -> Any:
        """Return every edge of one relation.

        Args:
            form: "uv" for sources (E,) and destinations (E,), "eid" for ids (E,), or "all".
            order: "eid", or "srcdst" to sort by source and then by destination.
        """
        relation = self._contents.relation(etype)
        if order == "srcdst":
            _, eids = lookup.sorted_pairs(relation)
            return self._in_form(form, *relation.ends(eids), eids)
        if order not in ("eid", None, ""):
            raise DGLError(f'"order" must be "eid" or "srcdst", not {order!r}.')
        if order:
            self._require_format("Listing edges by id", "coo")
        parts = [
            torch.arange(
                relation.num_edges, dtype=self._contents.idtype, device=self._contents.device
            )
            if part == 2
            else copy_ends(relation, part == 0, self._contents.idtype)
            for part in _parts(form)
        ]
        return parts[0] if form == "eid" else tuple(parts)

    def in_degrees(self, v: Any = ALL, etype: Etype = None) -> Any:
        """Return the in-degree (K,) of the nodes ``v`` (K,), or an int for one integer."""
        self._require_format("in_degrees", "coo", "csc")
        return self._degrees(v, "v", etype, outgoing=False)

    def out_degrees(self, u: Any = ALL, etype: Etype = None) -> Any:
        """Return the out-degree (K,) of the nodes ``u`` (K,), or an int for one integer."""
        self._require_format("out_degrees", "coo", "csr")
        return self._degrees(u, "u", etype, outgoing=True)

    def adj_tensors(self, fmt: str, etype: Etype = None) -> tuple[Tensor, ...]:
        """Return the adjacency matrix as arrays.

        "coo" gives sources (E,) and destinations (E,). "csr" and "csc" give ``indptr`` (N + 1,),
        ``indices`` (E,) and the edge id (E,) at each position. The ids are empty if the graph was
        built from that format with empty ids.
        """
        if fmt not in FORMATS:
            raise DGLError(f'"fmt" must be "coo", "csr" or "csc", not {fmt!r}.')
        relation = self._contents.relation(etype)
        if fmt == "coo":
            return tuple(copied(ends, self._contents.idtype) for ends in relation.coo())
        rows = relation.grouped(fmt == "csr")
        omit = relation.ids_omitted and relation.layout == fmt
        eids = rows.indices[:0] if omit else rows.edge_ids()
        return tuple(copied(ids, self._contents.idtype) for ids in (*rows[:2], eids))

    def _select_edges(self, edges: Any, type_id: int) -> Tensor:
        """Return the ids (K,) of edges given by id, or as a tuple of sources and destinations."""
        if not isinstance(edges, tuple):
            return self._contents.edge_ids(edges, type_id, "edges")
        if len(edges) != 2:
            raise DGLError(f"A tuple of edges must be (sources, destinations), not {edges!r}.")
        eids = self.edge_ids(edges[0], edges[1], etype=self._contents.schema.etypes[type_id])
        return self._contents.ids(eids, "edges", None)

    def _require_format(self, action: str, *formats: str) -> None:
        if not any(name in self._contents.formats for name in formats):
            raise DGLError(
                f"{action} needs the format {' or '.join(formats)}, but this graph is restricted "
                f"to {self._contents.formats}; see formats()."
            )

    def _pairs(self, relation: Relation, u: Any, v: Any) -> tuple[Tensor, Tensor]:
        return paired(
            self._contents.ids(u, "u", relation.num_src),
            self._contents.ids(v, "v", relation.num_dst),
        )

    def _degrees(self, nodes: Any, name: str, etype: Etype, outgoing: bool) -> Any:
        if is_all(nodes):
            return copy_degrees(self._contents.relation(etype), outgoing, self._contents.idtype)
        seen = seen_from(self, nodes)._contents
        relation = seen.relation(etype)
        ids = seen.ids(nodes, name, relation.num_src if outgoing else relation.num_dst)
        return self._answer(lookup.degrees_of(relation, ids, outgoing).to(seen.idtype), nodes)

    def _answer(self, answer: Tensor, *asked: Any) -> Any:
        are_numbers = all(isinstance(ids, numbers.Integral) for ids in asked)
        return answer.item() if are_numbers else self._where_asked(answer, *asked)

    def _where_asked(self, answer: Tensor, *asked: Any) -> Tensor:
        for ids in asked if self._contents.pinned else ():
            if isinstance(ids, Tensor) and ids.is_cuda:
                return answer.to(ids.device)
        return answer

    def _incident(self, nodes: Any, name: str, form: str, etype: Etype, outgoing: bool) -> Any:
        relation = self._contents.relation(etype)
        ids = self._contents.ids(nodes, name, relation.num_src if outgoing else relation.num_dst)
        edges = lookup.incident_edges(relation, ids, outgoing)
        near, far = ids[edges.rows()], edges.indices
        return self._in_form(form, *((near, far) if outgoing else (far, near)), edges.edge_ids())

    def _in_form(self, form: str, *src_dst_eid: Tensor) -> Any:
        parts = tuple(copied(src_dst_eid[part], self._contents.idtype) for part in _parts(form))
        return parts[0] if form == "eid" else parts


def paired(src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    """Return sources (K,) and destinations (K,), repeating a side that has a single id."""
    if len(src) == 1:
        src = src.repeat(len(dst))
    elif len(dst) == 1:
        dst = dst.repeat(len(src))
    check_same_length(src, dst)
    return src, dst


def _parts(form: str) -> tuple[int, ...]:
    if form not in _FORMS:
        raise DGLError(f'"form" must be "uv", "eid" or "all", not {form!r}.')
    return _FORMS[form]
