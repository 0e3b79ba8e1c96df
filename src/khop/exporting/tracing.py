"""Trace a model as a function of named tensors."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.refusals import blaming

Function = Callable[[Tensors], Any]


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Meanwhile, run ``model`` for inference. Its modes and PyTorch's generator are put back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for module, is_training in modes:
            module.training = is_training


@contextlib.contextmanager
def forgetting(model: nn.Module) -> Iterator[None]:
    """Undo what a call stores on ``model``, which would be a tracer's tensor or a made-up one."""
    tables: list[Any] = [vars(module) for module in model.modules()]
    tables += [x for table in tables for x in table.values() if isinstance(x, dict | list)]
    before = [table.copy() for table in tables]
    try:
        yield
    finally:
        for table, items in zip(tables, before, strict=True):
            table.clear()
            (table.update if isinstance(table, dict) else table.extend)(items)


def open_axes(arguments: Arguments, name: str, values: Tensor) -> range:
    """Return the axes that may have any size: the rows, and all of an argument of integers."""
    is_index = arguments.slots[name].role == "tensor" and not values.is_floating_point()
    return range(values.ndim if is_index else min(values.ndim, 1))


def trace(
    model: nn.Module, arguments: Arguments, function: Function, inputs: Tensors
) -> ExportedProgram:
    """Return ``function``, which calls ``model``, as a program with ``inputs`` as keywords."""
    axes = {
        name: dict.fromkeys(open_axes(arguments, name, values), Dim.AUTO) or None
        for name, values in inputs.items()
    }
    # Copies, since a tensor that is given twice would become one input.
    copies = {name: x.clone(memory_format=torch.contiguous_format) for name, x in inputs.items()}
    with blaming(model), forgetting(model), warnings.catch_warnings():
        # Tensors that the model keeps are forgotten anyway.
        warnings.filterwarnings("ignore", "The tensor attribute", UserWarning)
        flat = _Flat(model, function, inputs)
        program = torch.export.export(flat, (), copies, dynamic_shapes=axes, strict=False)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program


def placeholders(program: ExportedProgram, inputs: Mapping[str, Any]) -> dict[str, torch.fx.Node]:
    """Return the program's node for each of the ``inputs`` that it was traced with."""
    nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
    return dict(zip(inputs, nodes[-len(inputs) :], strict=True))


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, function: Function, inputs: Tensors) -> None:
        super().__init__()
        self.model = model

        def forward(**tensors: Tensor) -> Any:
            return function(tensors)

        # PyTorch names a program's inputs after the parameters.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in inputs]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward
