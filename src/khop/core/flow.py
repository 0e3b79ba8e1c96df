"""Message passing along the edges of one relation, or along some of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop import autograd
from khop.autograd import across
from khop.autograd.composite import lacks_edges
from khop.core.buckets import call_udf, reduce_by_degree
from khop.core.builtins import BuiltinMessage, BuiltinReducer
from khop.core.edge_frames import EdgeFrame, EndFrame
from khop.core.frame import Frame
from khop.core.names import NID, CanonicalEtype
from khop.core.udf import EdgeBatch, NodeBatch
from khop.errors import DGLError
from khop.fusion import call as fusion
from khop.runtime.watchers import is_symbolic
from khop.structure import Relation
from khop.structure.tracing import copy_ends

UserMessage = Callable[[EdgeBatch], Mapping[str, Tensor]]
MessageFunction = BuiltinMessage | UserMessage
NodeFunction = Callable[[NodeBatch], Mapping[str, Tensor]]
ReduceFunction = BuiltinReducer | NodeFunction


class Flow:
    """A relation with the features at "u", "v" and "e". It computes, and stores nothing.

    Attributes:
        graph: The whole graph, which a user's function may reach through its batch.
        eids: The graph's id (E,) of each edge, where only some take part.
        receivers: The graph's id (num_dst,) of each destination, where only some take part.
    """

    def __init__(
        self,
        graph: Any,
        relation: Relation,
        etype: CanonicalEtype,
        frames: dict[str, Frame],
        idtype: torch.dtype,
        eids: Tensor | None = None,
        receivers: Tensor | None = None,
    ) -> None:
        self.relation, self.etype, self.frames, self.idtype = relation, etype, frames, idtype
        self.graph, self.eids, self.receivers = graph, eids, receivers

    def restricted(self, relation: Relation, eids: Tensor, receivers: Tensor | None = None) -> Flow:
        """Return the flow along ``relation``, made of the edges ``eids`` (K,) of this one."""
        frames = {at: frame.clone() for at, frame in self.frames.items()}
        if relation is not self.relation:
            frames["e"] = frames["e"].take(eids)
            if receivers is not None:
                frames["v"] = frames["v"].take(receivers)
        return Flow(self.graph, relation, self.etype, frames, self.idtype, eids, receivers)

    def has_operands(self, message: BuiltinMessage) -> bool:
        """Say whether the features that ``message`` reads exist."""
        return (
            message.lhs_field in self.frames[message.lhs_at]
            and message.rhs_field in self.frames[message.rhs_at]
        )

    def send(self, message: MessageFunction, needed_by: str | None = None) -> Mapping[str, Tensor]:
        """Return the messages (E, ...) by field; a fusion report blames ``needed_by`` for them."""
        if not isinstance(message, BuiltinMessage):
            call = self._fuse(message)
            return self._call_plainly(message) if call is None else call.stored(needed_by)
        lhs, rhs = self._operands(message)
        if message.op == "copy_lhs" and not lhs.is_floating_point():
            return {message.out_field: self._gathered(message.lhs_at)[message.lhs_field]}
        values = autograd.sddmm(self.relation, message.op, lhs, rhs, message.lhs_at, message.rhs_at)
        return {message.out_field: values}

    def receive(
        self,
        message: MessageFunction,
        reducer: ReduceFunction,
        update: NodeFunction | None = None,
        finite: bool = False,
    ) -> Mapping[str, Tensor]:
        """Send, reduce and update; return the destinations' new features (num_dst, ...).

        With ``finite``, the infinities that a built-in max or min leads to become 0.
        """
        if isinstance(reducer, BuiltinReducer):
            values = self._reduce_builtin(message, reducer, finite and update is None)
            reduced = {reducer.out_field: values}
        else:
            reduced = reduce_by_degree(
                self.relation,
                self.send(message, "a reducer of your own"),
                reducer,
                self.frames["v"],
                self.etype[2],
                self._receiver_ids(),
                self,
            )
        if update is None:
            return reduced
        frame = self.frames["v"].clone()
        frame.columns.update(reduced)
        batch = NodeBatch(self.etype[2], self._receiver_ids(), frame, None, self)
        updated = call_udf(update, batch, "apply")
        return without_infinities(updated) if finite and is_extreme(reducer) else updated

    def _reduce_builtin(
        self, message: MessageFunction, reducer: BuiltinReducer, finite: bool
    ) -> Tensor:
        if isinstance(message, BuiltinMessage) and message.out_field == reducer.msg_field:
            op, places = message.op, message.lhs_at + message.rhs_at
            if places == "uu" or (places == "ue" and op != "dot"):
                node, edge = self._operands(message)
                return autograd.spmm(self.relation, op, reducer.name, node, edge, finite)
            if places == "eu" and op in ("add", "mul"):
                edge, node = self._operands(message)
                return autograd.spmm(self.relation, op, reducer.name, node, edge, finite)
        if isinstance(message, BuiltinMessage):
            sent = self.send(message)
        elif (call := self._fuse(message)) is None:
            sent = self._call_plainly(message)
        elif (values := call.reduced(reducer.msg_field, reducer.name, finite)) is None:
            sent = call.stored()
        else:
            return values
        if reducer.msg_field not in sent:
            raise DGLError(f"The reducer reads {reducer.msg_field!r}, but got only {list(sent)}.")
        edge = sent[reducer.msg_field]
        return autograd.spmm(self.relation, "copy_rhs", reducer.name, None, edge, finite)

    def _operands(self, message: BuiltinMessage) -> tuple[Tensor, Tensor]:
        lhs = self.frames[message.lhs_at][message.lhs_field]
        return lhs, self.frames[message.rhs_at][message.rhs_field]

    def _gathered(self, at: str) -> Frame:
        if at == "e":
            return self.frames["e"]
        return self.frames[at].take(copy_ends(self.relation, at == "u", torch.int64))

    def _call_plainly(self, message: UserMessage) -> Mapping[str, Tensor]:
        frames = (self._gathered("u"), self._gathered("v"), self.frames["e"])
        return call_udf(message, EdgeBatch(self.etype, frames, self._edge_ids, self), "message")

    def _fuse(self, message: UserMessage) -> fusion.Call | None:
        """Call ``message`` with deferred tensors, unless nothing can be gained by it."""
        call = fusion.start(self.relation, message)
        if call is None:
            return None

        def find_ids() -> tuple[Tensor, Tensor, Tensor]:
            src, dst, eids = map(call.mark, self._edge_ids())
            return src, dst, eids

        def batch() -> EdgeBatch:
            src, dst = self.relation.coo()
            at_src = EndFrame(call, "u", self.frames["u"], src)
            at_dst = EndFrame(call, "v", self.frames["v"], dst)
            frames = (at_src, at_dst, EdgeFrame(call, self.frames["e"]))
            return EdgeBatch(self.etype, frames, find_ids, self)

        # The batch is gone when the function returns, so the call can tell who holds a message.
        call.run(lambda: call_udf(message, batch(), "message"))
        return call

    def _edge_ids(self) -> tuple[Tensor, Tensor, Tensor]:
        src = copy_ends(self.relation, True, self.idtype)
        dst = copy_ends(self.relation, False, self.idtype)
        eids = self._arange(self.relation.num_edges) if self.eids is None else self.eids.clone()
        return src, dst if self.receivers is None else self.receivers[dst], eids

    def _receiver_ids(self) -> Tensor:
        if self.receivers is not None:
            return self.receivers.clone()
        # As in DGL, a block or subgraph reports the ids that its nodes have in the parent.
        frame = self.frames["v"]
        return frame[NID] if NID in frame else self._arange(frame.num_rows)

    def _arange(self, count: int) -> Tensor:
        return torch.arange(count, dtype=self.idtype, device=self.relation.device)


def send_all(flows: list[Flow], message: MessageFunction) -> list[Mapping[str, Tensor]]:
    """Return what each of ``flows`` sends."""
    if len(flows) > 1 and isinstance(message, BuiltinMessage):
        operator = (message.op, message.lhs_at, message.rhs_at)
        if across.shares_launch(flows[0].relation.device, *operator):
            jobs = [(flow.relation, *flow._operands(message)) for flow in flows]
            return [{message.out_field: x} for x in across.sddmm_across(jobs, *operator)]
    return [flow.send(message) for flow in flows]


def receive_all(
    flows: list[Flow], message: MessageFunction, reducer: BuiltinReducer
) -> list[Mapping[str, Tensor]]:
    """Return what ``flows`` deliver, without the zeros that one with no edges gives as its max."""
    if not any(is_symbolic(flow.relation.num_edges) for flow in flows):
        flows = [flow for flow in flows if flow.relation.num_edges] or flows[:1]
        return [flow.receive(message, reducer) for flow in flows]
    key, neutral = reducer.out_field, {"max": -torch.inf, "min": torch.inf}.get(reducer.name, 0)
    return [
        {key: flow.receive(message, reducer)[key].masked_fill(lacks_edges(flow.relation), neutral)}
        for flow in flows
    ]


def is_extreme(reducer: Any) -> bool:
    """Say whether ``reducer`` is the built-in max or min."""
    return isinstance(reducer, BuiltinReducer) and reducer.name in ("max", "min")


def without_infinities(features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the features with 0 for each infinity."""
    return {key: values.masked_fill(values.isinf(), 0) for key, values in features.items()}
