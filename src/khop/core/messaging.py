"""The graph's message-passing methods: they choose edges, run a flow and store its result."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop.core.buckets import call_udf
from khop.core.builtins import BuiltinMessage, BuiltinReducer
from khop.core.flow import (
    Flow,
    MessageFunction,
    NodeFunction,
    ReduceFunction,
    is_extreme,
    receive_all,
    send_all,
    without_infinities,
)
from khop.core.merging import Merger, check_merger, merged
from khop.core.mutation import MutationMethods
from khop.core.names import ALL, Etype, is_all
from khop.core.udf import EdgeBatch, NodeBatch
from khop.core.views import store
from khop.errors import DGLError
from khop.runtime.watchers import is_plain
from khop.structure import Relation, lookup


class MessagingMethods(MutationMethods):
    """Message passing. Functions are built-ins from ``khop.function``, or the user's own.

    Edges are given by id (K,), or as a tuple of sources (K,) and destinations (K,).
    """

    def apply_nodes(self, func: NodeFunction, v: Any = ALL, ntype: str | None = None) -> None:
        """Store the features (K, ...) that ``func`` computes for the nodes ``v`` (K,)."""
        type_id = self._contents.schema.ntype_id(ntype)
        rows = None if is_all(v) else self._contents.node_ids(v, type_id, "v")
        self._store_nodes(type_id, rows, call_udf(func, self._node_batch(type_id, rows), "apply"))

    def apply_edges(self, func: MessageFunction, edges: Any = ALL, etype: Etype = None) -> None:
        """Store the features (K, ...) that ``func`` computes for ``edges``.

        Without ``etype``, a built-in runs on every relation that has its operands.
        """
        if etype is None and len(self._contents.relations) > 1:
            if not is_all(edges):
                raise DGLError("Name the edge type that the given edges belong to.")
            flows = self._flows_with_operands(func)
        else:
            type_id = self._contents.schema.etype_id(etype)
            flows = {type_id: self._edge_flow(type_id, edges)}
        sent = send_all(list(flows.values()), func)
        for (type_id, flow), messages in zip(flows.items(), sent, strict=True):
            store(self._contents.edge_frames[type_id], flow.eids, messages, self._contents.device)

    def update_all(
        self,
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: Etype = None,
    ) -> None:
        """Send a message along every edge and store what each destination reduces (N, ...).

        With ``apply_node_func``, what that returns is stored instead. Without ``etype``, built-in
        sum, max or min reduce over all relations at once.

        Example:
            >>> g = khop.graph(([0, 1], [2, 2]))
            >>> g.ndata["x"] = torch.tensor([1.0, 2.0, 4.0])
            >>> g.update_all(khop.function.copy_u("x", "m"), khop.function.sum("m", "y"))
            >>> g.ndata["y"]
            tensor([0., 0., 3.])
        """
        if etype is None and len(self._contents.relations) > 1:
            self._update_across_relations(message_func, reduce_func, apply_node_func)
            return
        type_id = self._contents.schema.etype_id(etype)
        result = self._flow(type_id).receive(message_func, reduce_func, apply_node_func, True)
        self._store_nodes(self._contents.schema.ends[type_id][1], None, result)

    def multi_update_all(
        self,
        etype_dict: Mapping[Any, tuple[Any, ...]],
        cross_reducer: str | Merger,
        apply_node_func: NodeFunction | None = None,
    ) -> None:
        """Run ``update_all`` on several relations and merge their results for each node type.

        Args:
            etype_dict: For each relation, (message, reduce) or (message, reduce, apply).
            cross_reducer: "sum", "mean", "max", "min", a function of a list of tensors, or
                "stack", which gives (N, R, ...) in the order of the relations' ids.
            apply_node_func: Applied to each node type that was updated.
        """
        check_merger(cross_reducer)
        delivered: dict[int, dict[int, Mapping[str, Tensor]]] = {}
        finite = False
        for etype, functions in etype_dict.items():
            if not isinstance(functions, (tuple, list)) or len(functions) not in (2, 3):
                raise DGLError(f"{etype!r} needs a tuple (message, reduce[, apply]): {functions}.")
            type_id = self._contents.schema.etype_id(etype)
            results = delivered.setdefault(self._contents.schema.ends[type_id][1], {})
            results[type_id] = self._flow(type_id).receive(*functions)
            finite = is_extreme(functions[1])  # As in DGL, the last reducer listed decides.
        for node_type, results in delivered.items():
            order = sorted(results) if cross_reducer == "stack" else list(results)
            features = merged([results[type_id] for type_id in order], cross_reducer)
            self._store_nodes(node_type, None, without_infinities(features) if finite else features)
            if apply_node_func is not None:
                updated = call_udf(apply_node_func, self._node_batch(node_type, None), "apply")
                self._store_nodes(node_type, None, updated)

    def send_and_recv(
        self,
        edges: Any,
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: Etype = None,
    ) -> None:
        """As ``update_all``, along ``edges`` only. Only their destinations are written."""
        type_id = self._contents.schema.etype_id(etype)
        relation = self._contents.relations[type_id]
        functions = (message_func, reduce_func, apply_node_func)
        if is_all(edges) or _are_all_pairs(edges, relation, self._contents.idtype):
            # Many models pass `g.edges()` in every layer, so that is looked up only once.
            part, eids, receivers = relation.cached(
                ("sent along", is_all(edges)), lambda: self._along_all(edges, type_id)
            )
            eids, receivers = eids.to(self._contents.idtype), receivers.to(self._contents.idtype)
        else:
            eids = self._select_edges(edges, type_id)
            part, receivers = self._part_along(relation, eids)
        self._deliver(type_id, part or relation, eids, receivers, *functions)

    def pull(
        self,
        v: Any,
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: Etype = None,
    ) -> None:
        """As ``update_all``, into the nodes ``v`` (K,) only. Only they are written."""
        type_id = self._contents.schema.etype_id(etype)
        relation = self._contents.relations[type_id]
        receivers = self._contents.ids(v, "v", relation.num_dst).unique()
        edges = lookup.incident_edges(relation, receivers, outgoing=False)
        part = Relation.from_csc(edges.indptr, edges.indices, None, relation.num_src)
        eids = edges.edge_ids().to(self._contents.idtype)
        self._deliver(type_id, part, eids, receivers, message_func, reduce_func, apply_node_func)

    def push(
        self,
        u: Any,
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: Etype = None,
    ) -> None:
        """As ``send_and_recv``, along the out-edges of the nodes ``u`` (K,)."""
        eids = self.out_edges(u, "eid", etype)
        self.send_and_recv(eids, message_func, reduce_func, apply_node_func, etype)

    def prop_nodes(
        self,
        nodes_generator: Iterable[Any],
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: Etype = None,
    ) -> None:
        """Call ``pull`` on each set of nodes (K,) in turn."""
        for nodes in nodes_generator:
            self.pull(nodes, message_func, reduce_func, apply_node_func, etype)

    def prop_edges(
        self,
        edges_generator: Iterable[Any],
        message_func: MessageFunction,
        reduce_func: ReduceFunction,
        apply_node_func: NodeFunction | None = None,
        etype: Etype = None,
    ) -> None:
        """Call ``send_and_recv`` on each set of edges in turn."""
        for edges in edges_generator:
            self.send_and_recv(edges, message_func, reduce_func, apply_node_func, etype)

    def filter_nodes(
        self, predicate: Callable[[NodeBatch], Tensor], nodes: Any = ALL, ntype: str | None = None
    ) -> Tensor:
        """Return those of ``nodes`` (K,) for which the mask (K,) from ``predicate`` is true."""
        type_id = self._contents.schema.ntype_id(ntype)
        rows = None if is_all(nodes) else self._contents.node_ids(nodes, type_id, "nodes")
        batch = self._node_batch(type_id, rows)
        return _where(batch.nodes(), predicate(batch))

    def filter_edges(
        self, predicate: Callable[[EdgeBatch], Tensor], edges: Any = ALL, etype: Etype = None
    ) -> Tensor:
        """Return the ids of those ``edges`` for which the mask (K,) from ``predicate`` is true."""
        flow = self._edge_flow(self._contents.schema.etype_id(etype), edges)
        mask = flow.send(lambda batch: {"mask": predicate(batch)})["mask"]
        return _where(self.all_edges("eid", None, etype) if flow.eids is None else flow.eids, mask)

    def _flow(self, type_id: int) -> Flow:
        src, dst = self._contents.schema.ends[type_id]
        nodes = self._contents.node_frames
        frames = {"u": nodes[src], "v": nodes[dst], "e": self._contents.edge_frames[type_id]}
        return Flow(
            self,
            self._contents.relations[type_id],
            self._contents.schema.etypes[type_id],
            frames,
            self._contents.idtype,
        )

    def _edge_flow(self, type_id: int, edges: Any) -> Flow:
        flow = self._flow(type_id)
        if is_all(edges):
            return flow
        eids = self._select_edges(edges, type_id)
        return flow.restricted(flow.relation.subset(eids), eids)

    def _flows_with_operands(self, message: MessageFunction) -> dict[int, Flow]:
        if not isinstance(message, BuiltinMessage):
            raise DGLError("A user-defined function runs on one relation: name the edge type.")
        flows = {type_id: self._flow(type_id) for type_id in range(len(self._contents.relations))}
        flows = {type_id: flow for type_id, flow in flows.items() if flow.has_operands(message)}
        if not flows:
            fields = {message.lhs_field, message.rhs_field}
            raise DGLError(f"No relation has the features {sorted(fields)} for {message.name}.")
        return flows

    def _update_across_relations(
        self, message: MessageFunction, reducer: ReduceFunction, update: NodeFunction | None
    ) -> None:
        if not isinstance(reducer, BuiltinReducer) or reducer.name == "mean":
            raise DGLError(
                "Over several relations update_all takes only the built-in sum, max and min; "
                "name the edge type, or use multi_update_all."
            )
        incoming: dict[int, list[Flow]] = {}
        for type_id, flow in self._flows_with_operands(message).items():
            incoming.setdefault(self._contents.schema.ends[type_id][1], []).append(flow)
        delivered = {}
        for node_type, flows in incoming.items():
            features = merged(receive_all(flows, message, reducer), reducer.name)
            delivered[node_type] = without_infinities(features) if is_extreme(reducer) else features
        for node_type, features in delivered.items():
            if update is not None:
                batch = self._node_batch(node_type, None, features)
                features = call_udf(update, batch, "apply")
            self._store_nodes(node_type, None, features)

    def _part_along(self, relation: Relation, eids: Tensor) -> tuple[Relation, Tensor]:
        """Return the edges ``eids`` (K,) as a relation, and its destinations' ids in the graph."""
        src, dst = relation.ends(eids)
        receivers, places = dst.to(self._contents.idtype).unique(return_inverse=True)
        return Relation.from_coo(src, places, relation.num_src, len(receivers)), receivers

    def _along_all(self, edges: Any, type_id: int) -> tuple[Relation | None, Tensor, Tensor]:
        """Return the part, its edges and its destinations. ``None`` is the whole relation."""
        relation = self._contents.relations[type_id]
        every = torch.arange(
            relation.num_edges, dtype=self._contents.idtype, device=self._contents.device
        )
        eids = every if is_all(edges) else self._select_edges(edges, type_id)
        part, receivers = self._part_along(relation, eids)
        is_whole = part.num_dst == relation.num_dst and torch.equal(eids, every)
        return None if is_whole else part, eids, receivers

    def _deliver(
        self, type_id: int, part: Relation, eids: Tensor, receivers: Tensor, *functions: Any
    ) -> None:
        if len(receivers):
            result = self._flow(type_id).restricted(part, eids, receivers).receive(*functions)
            self._store_nodes(self._contents.schema.ends[type_id][1], receivers, result)

    def _node_batch(
        self, type_id: int, rows: Tensor | None, fresh: Mapping[str, Tensor] | None = None
    ) -> NodeBatch:
        frame, ntype = self._contents.node_frames[type_id], self._contents.schema.ntypes[type_id]
        if rows is not None:
            return NodeBatch(ntype, rows, frame.take(rows), None, self)
        # A copy, so that a function which pops a feature leaves it in the graph.
        frame = frame.clone()
        frame.columns.update(fresh or {})
        ids = torch.arange(
            frame.num_rows, dtype=self._contents.idtype, device=self._contents.device
        )
        return NodeBatch(ntype, ids, frame, None, self)

    def _store_nodes(self, type_id: int, rows: Tensor | None, data: Mapping[str, Tensor]) -> None:
        store(self._contents.node_frames[type_id], rows, data, self._contents.device)


def _are_all_pairs(edges: Any, relation: Relation, idtype: torch.dtype) -> bool:
    """Say whether ``edges`` is what ``g.edges()`` returns."""
    if not (isinstance(edges, tuple) and len(edges) == 2 and is_plain(*edges)):
        return False
    wanted = ((relation.num_edges,), idtype, relation.device)
    if not all(isinstance(x, Tensor) and (x.shape, x.dtype, x.device) == wanted for x in edges):
        return False
    return all(map(torch.equal, edges, relation.coo()))


def _where(ids: Tensor, mask: Any) -> Tensor:
    if not isinstance(mask, Tensor) or mask.numel() != len(ids):
        raise DGLError(f"The predicate must return a tensor of {len(ids)} truth values.")
    return ids[mask.reshape(-1).bool()]
