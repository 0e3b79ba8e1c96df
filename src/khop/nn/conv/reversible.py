"""Grouped reversible residual connections (Li et al., 2021)."""

import contextlib
import copy
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import get_device_states, set_device_states

from khop.core import DGLGraph
from khop.errors import DGLError
from khop.nn._checks import check_shape
from khop.nn._ranges import check_counts
from khop.nn._uncompiled import uncompiled
from khop.runtime.watchers import is_transformed


class GroupRevRes(nn.Module):
    """A residual block whose input is recomputed from its output in the backward pass.

    The features are cut into groups x[i], and ``y[i] = x[i] + gnn_modules[i](g, y[i - 1])``,
    starting from the sum of all groups but the first. A chain of such blocks keeps only its last
    output, so its memory does not grow with depth.

    Args:
        gnn_module: Maps ``(g, x, *args)``, with x of one group's width, to that same shape. It
            serves the first group, and a copy of it each other group.
        groups: The number of groups, at least 2.
    """

    def __init__(self, gnn_module: nn.Module, groups: int = 2) -> None:
        super().__init__()
        check_counts(self, 2, groups=groups)
        copies = [copy.deepcopy(gnn_module) for _ in range(groups - 1)]
        self.gnn_modules, self.groups = nn.ModuleList([gnn_module, *copies]), groups

    @uncompiled
    def forward(self, g: DGLGraph, x: Tensor, *args: Tensor) -> Tensor:
        """Map (N, D) to (N, D). Each of ``args`` (..., K) is cut into groups too."""
        for values in (x, *args):
            check_shape(self, "each input", values, ..., None)
            width = values.shape[-1] - values.shape[-1] % self.groups
            check_shape(self, f"inputs that split into {self.groups}, so one", values, ..., width)
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        call = _Call(self, g, [arg.detach() for arg in args], parameters)
        if is_transformed(x, *args, *parameters):
            # A transform must see each step, and keeps what it needs of them.
            return _Call(self, g, list(args), parameters).run(x, is_kept=False)
        result = _Reversible.apply(call, x, *args, *parameters)
        earlier = getattr(x.grad_fn, "reversible_call", None)
        if earlier is not None and result.requires_grad:
            call.take_over(earlier)
        return result


class _Call:
    """One call of a block. It holds its output, or else the later call that can recompute it."""

    def __init__(
        self, block: GroupRevRes, graph: DGLGraph, args: list[Tensor], parameters: Sequence[Tensor]
    ) -> None:
        self._block, self._graph, self._args, self._parameters = block, graph, args, parameters
        self._weights: list[Any] = [dict(module.named_parameters()) for module in block.gnn_modules]
        self._conditions: list[_Conditions] = []
        self._output: Tensor | None = None
        self._version = 0
        self._later: _Call | None = None
        self._earlier: weakref.ref[_Call] | None = None

    def run(self, x: Tensor, is_kept: bool = True) -> Tensor:
        """Return the output, and keep it."""
        groups, outputs = x.chunk(self._block.groups, -1), []
        previous = sum(groups[2:], groups[1])
        for index, group in enumerate(groups):
            if is_kept:
                self._conditions.append(_Conditions(x))
            change = self._change(index, previous, self._args)
            check_shape(self._block, "a result of gnn_module", change, *group.shape)
            previous = group + change
            outputs.append(previous)
        output = torch.cat(outputs, -1)
        return self._keep(output) if is_kept else output

    def _keep(self, output: Tensor) -> Tensor:
        self._output = output.detach()
        self._version = 0 if output.is_inference() else self._output._version
        return output

    def _change(self, index: int, values: Tensor, args: Sequence[Tensor]) -> Tensor:
        own_args = [arg.chunk(self._block.groups, -1)[index] for arg in args]
        module, weights = self._block.gnn_modules[index], self._weights[index]
        if all(weights.get(name) is weight for name, weight in module.named_parameters()):
            return module(self._graph, values, *own_args)
        # The forward pass had other weights, as under `functional_call`.
        return torch.func.functional_call(module, weights, (self._graph, values, *own_args))

    def take_over(self, earlier: "_Call") -> None:
        """Let the call that made this one's input drop it."""
        if earlier._later is None:
            earlier._later, earlier._output, self._earlier = self, None, weakref.ref(earlier)

    def gradients(self, grad: Tensor, args_need_grad: Sequence[bool]) -> list[Tensor | None]:
        """Return the gradients of the input, the other arguments and the parameters."""
        # Usually the later call has just put the output back. It has not if the loss skips it.
        chain = [self]
        while chain[-1]._output is None and chain[-1]._later is not None:
            chain.append(chain[-1]._later)
        for call in chain[:0:-1]:
            call._undo(torch.zeros_like(grad), [False] * len(call._args))
        return self._undo(grad, args_need_grad)

    def _undo(self, grad: Tensor, args_need_grad: Sequence[bool]) -> list[Tensor | None]:
        if self._output is None or self._output._version != self._version:
            raise DGLError("The output of a GroupRevRes was changed in place before backward.")
        groups = list(self._output.chunk(self._block.groups, -1))
        grads = list(grad.chunk(self._block.groups, -1))
        args = [
            x.detach().requires_grad_(on) for x, on in zip(self._args, args_need_grad, strict=True)
        ]
        totals: dict[Tensor, Any] = {x: None for x in (*args, *self._parameters) if x.requires_grad}
        for index in reversed(range(len(groups))):
            # By now the later groups hold inputs, and the earlier ones still outputs.
            read = [index - 1] if index else range(1, len(groups))
            previous = torch.stack([groups[i] for i in read]).sum(0).requires_grad_()
            with self._conditions[index].restored(self._block.gnn_modules[index]):
                change = self._change(index, previous, args)
                to_previous, *others = torch.autograd.grad(
                    change, [previous, *totals], grads[index].to(change.dtype), allow_unused=True
                )
            groups[index] = groups[index] - change.detach()
            for i in read:
                grads[i] = _add(grads[i], to_previous)
            totals = {x: _add(totals[x], more) for x, more in zip(totals, others, strict=True)}
        if self._earlier is not None and (earlier := self._earlier()) is not None:
            earlier._keep(torch.cat(groups, -1))
        if self._later is not None:
            self._output = None
        return [torch.cat(grads, -1), *[totals.get(x) for x in (*args, *self._parameters)]]


def _add(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else first + second


class _Conditions:
    """The random state and the autocast mode under which a module ran."""

    def __init__(self, like: Tensor) -> None:
        self._kind, self._on_host = like.device.type, torch.get_rng_state()
        self._devices, self._on_devices = get_device_states(like)
        self._autocast = torch.get_autocast_dtype(self._kind), torch.is_autocast_enabled(self._kind)

    @contextlib.contextmanager
    def restored(self, module: nn.Module) -> Iterator[None]:
        """Let ``module`` run again as it did, with gradients, and leave its buffers unchanged."""
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
        with (
            torch.random.fork_rng(self._devices, device_type=self._kind),
            torch.autocast(self._kind, *self._autocast, cache_enabled=False),
            torch.enable_grad(),
        ):
            torch.set_rng_state(self._on_host)
            if self._devices:
                set_device_states(self._devices, self._on_devices, device_type=self._kind)
            yield
        for buffer, before in buffers:
            buffer.data.copy_(before)


class _Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, *others: Tensor) -> Tensor:
        ctx.reversible_call = call
        ctx.save_for_backward(*others)
        return call.run(x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        # Reading them raises if one has been changed in place since the forward pass.
        num_args = len(ctx.saved_tensors) - len(ctx.reversible_call._parameters)
        return None, *ctx.reversible_call.gradients(grad, ctx.needs_input_grad[2 : 2 + num_args])
