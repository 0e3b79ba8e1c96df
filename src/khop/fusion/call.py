"""One call of a message function, from its first read to its stored or reduced messages."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop.autograd.operators import autocast
from khop.fusion import evaluation, reduction, reports, rules, setting
from khop.fusion.compiling import involves_compiler
from khop.fusion.deferred import Deferred, EdgeIds, form_of, marked
from khop.fusion.forms import Form, borrowed_rows
from khop.fusion.scope import Scope
from khop.fusion.unfilled import fill, released, root_of
from khop.runtime.watchers import is_plain, is_symbolic
from khop.structure import Relation

FEWEST_EDGES = 512


def start(relation: Relation, function: Any) -> Call | None:
    """Return a call of ``function`` on ``relation``, or ``None`` if it cannot gain from fusion."""
    if torch.compiler.is_dynamo_compiling():
        return None
    if not setting.is_enabled():
        reason = "the setting"
    elif not is_symbolic(relation.num_edges) and relation.num_edges < FEWEST_EDGES:
        reason = "too few edges"
    elif not is_plain() or torch.autograd.forward_ad._current_level >= 0:
        reason = "a tracer or a transform"
    elif relation.device.type not in ("cpu", "cuda"):
        reason = "the device"
    elif involves_compiler(function):
        reason = "torch.compile"
    else:
        return Call(relation, function)
    reports.record(function, (), reason)
    return None


class Call:
    """Hands out deferred tensors, runs the function, and then computes what is asked of it."""

    def __init__(self, relation: Relation, function: Any) -> None:
        self._scope, self._function = Scope(relation), function
        self._sent: dict[str, Any] = {}

    def is_worth_deferring(self, column: Any) -> bool:
        """Say whether to ``defer`` a column, of which only shape, dtype and device are read."""
        return self._scope.frame is not None and rules.is_worth_deferring(self._scope, column)

    def defer(self, place: str, table: Tensor) -> Tensor | None:
        """Return the edges' rows (E, ...) of ``table`` at "u" or "v", if it is a plain tensor."""
        if not is_plain(table):
            return None
        with self._scope.as_at_the_start():
            return Deferred.of(borrowed_rows(self._scope, place, table))

    def mark(self, values: Tensor) -> Tensor:
        """Return values (E, ...) in such a way that, if they are ids, lookups are deferred."""
        return marked(self._scope, values)

    def ordinary(self, value: Any) -> Any:
        """Return a value that is to outlast the call as an ordinary tensor."""
        if isinstance(value, EdgeIds):
            return value.plain
        if isinstance(value, Deferred):
            with torch._C.DisableTorchFunctionSubclass():
                is_free = self._scope.frame is None or self._scope.obstacle() is None
                fill(value, None, linked=is_free)
                return released(value)
        is_view = type(value) is Tensor and isinstance(value._base, Deferred)
        return released(value) if is_view else value

    def run(self, send: Callable[[], Mapping[str, Any]]) -> None:
        """Call ``send``, which calls the function with tensors from this call."""
        self._scope.frame = sys._getframe()
        try:
            self._sent = dict(send())
        finally:
            self._scope.frame = None
        with torch._C.DisableTorchFunctionSubclass(), self._scope.as_at_the_start():
            tensors = {key: self._take_form(key) for key in self._sent}
        for key, reference in tensors.items():
            # One that the user still holds must be the very message, with its gradient.
            if reference is not None and reference() is not None:
                self._sent[key] = reference()

    def _take_form(self, key: str) -> weakref.ref[Tensor] | None:
        tensor = self._sent[key]
        form = (
            form_of(tensor)
            if isinstance(tensor, Deferred) and tensor.scope is self._scope
            else None
        )
        if form is None:
            return None
        self._sent[key] = form
        if tensor.root is not None:
            root_of(tensor).is_bypassed = True
        return weakref.ref(tensor)

    def stored(self, needed_by: str | None = None) -> dict[str, Any]:
        """Return all the messages (E, ...), which ``needed_by`` takes, or else the user does."""
        self._scope.operation = needed_by
        with self._scope.as_at_the_start():
            messages = {
                key: evaluation.computed(x) if isinstance(x, Form) else self.ordinary(x)
                for key, x in self._sent.items()
            }
        self._finish()
        return messages

    def reduced(self, key: str, reducer: str, finite: bool) -> Tensor | None:
        """Return a built-in reducer's result (num_dst, ...), unless the message is computed."""
        form = self._sent.get(key)
        if not isinstance(form, Form):
            # The other messages are of no use.
            self._sent = {key: form} if key in self._sent else self._sent
            return None
        self._scope.operation = f"built-in {reducer}"
        self._scope.steps.append(self._scope.operation)
        with self._scope.as_at_the_start():
            values = reduction.reduced(form, reducer, finite)
        self._finish()
        return autocast(values) if values.is_cuda else values

    def _finish(self) -> None:
        scope, self._sent = self._scope, {}
        reason = scope.stopped_by if scope.widest else "a lack of wide node features"
        reports.record(self._function, scope.steps, reason)
