"""Learn from a first trace which tensors a model reads, and which of their sizes go together."""

import contextlib
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, nn

from khop.errors import DGLError
from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.conditions import Conditions, Shapes
from khop.exporting.refusals import refusal
from khop.exporting.results import named, plain
from khop.exporting.tracing import placeholders, trace


class Layout(NamedTuple):
    """The program's inputs.

    Attributes:
        inputs: Their names.
        shapes: The shape of each slot of the arguments, in numbers and symbols.
        dtypes: The dtype of each slot.
        stand_ins: For a slot that is no input, an input with as many rows.
    """

    inputs: tuple[str, ...]
    shapes: Shapes
    dtypes: dict[str, torch.dtype]
    stand_ins: dict[str, str]

    def completed(self, inputs: Tensors) -> dict[str, Tensor]:
        """Add zeros for the slots of which the model reads the shape at most."""
        tensors = dict(inputs)
        for name, other in self.stand_ins.items():
            shape = (inputs[other].shape[0], *map(int, self.shapes[name][1:]))
            tensors[name] = torch.zeros(shape, dtype=self.dtypes[name])
        return tensors


def find_layout(model: nn.Module, arguments: Arguments, example: Tensors) -> Layout:
    """Trace ``model`` with all sizes open, and refuse it if the trace holds only for some."""
    enlarged = _enlarged(arguments, example)
    try:
        return _traced_layout(model, arguments, enlarged)
    except DGLError:
        # An argument with one row need not be a feature of the example's one graph.
        given = {name: x for name, x in example.items() if arguments.slots[name].role == "tensor"}
        if any(values is not enlarged[name] for name, values in given.items()):
            with contextlib.suppress(DGLError):
                return _traced_layout(model, arguments, {**enlarged, **given})
        raise


def _traced_layout(model: nn.Module, arguments: Arguments, example: Tensors) -> Layout:
    conditions = Conditions(model, arguments)

    def run(tensors: Tensors) -> Any:
        conditions.watch(tensors)
        return tuple(named(plain(arguments.call(model, tensors))).values())

    program = trace(model, arguments, run, example)
    nodes = placeholders(program, example)
    shapes = {name: tuple(map(_expression, x.meta["val"].shape)) for name, x in nodes.items()}
    conditions.check(shapes, example)
    if not _reads_inputs(program, list(nodes.values())):
        raise refusal(model, "its result does not depend on its arguments. Is it cached?")
    inputs = _needed(arguments, nodes, shapes)
    by_rows = {shapes[name][0]: name for name in reversed(inputs) if shapes[name]}
    stand_ins = {
        name: by_rows[shapes[name][0]]
        for name, slot in arguments.slots.items()
        if name not in inputs and slot.role != "sizes"
    }
    return Layout(inputs, shapes, {name: x.dtype for name, x in example.items()}, stand_ins)


def _expression(size: Any) -> sympy.Expr:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def _enlarged(arguments: Arguments, example: Tensors) -> Tensors:
    """Give two rows to what has fewer, since PyTorch takes the sizes 0 and 1 for constants."""
    counts = {len(x) for name, x in example.items() if arguments.slots[name].role != "tensor"}
    return {
        name: x.new_zeros((2, *x.shape[1:])) if x.ndim and len(x) in counts & {0, 1} else x
        for name, x in example.items()
    }


def _needed(
    arguments: Arguments, nodes: dict[str, torch.fx.Node], shapes: Shapes
) -> tuple[str, ...]:
    def uses(name: str) -> set[str]:
        return {str(user.target).split(".")[1] for user in nodes[name].users if user.op != "output"}

    roles = {name: slot.role for name, slot in arguments.slots.items()}
    kept = {name for name, role in roles.items() if role in ("tensor", "src", "dst")}
    for name, role in roles.items():
        is_returned = any(user.op == "output" for user in nodes[name].users)
        unread = {"_assert_tensor_metadata"} | ({"sym_size"} if role != "sizes" else set())
        if role in ("feature", "sizes") and (is_returned or uses(name) - unread):
            kept.add(name)
    rows = {shapes[name][0] for name in kept if shapes[name]}
    for name, role in roles.items():
        if role == "nodes" and shapes[name][0] not in rows:
            kept.add(name)
            rows.add(shapes[name][0])
        elif role == "sizes" and shapes[name][0] in rows:
            kept.add(name)
    return tuple(name for name in roles if name in kept)


def _reads_inputs(program: Any, inputs: list[torch.fx.Node]) -> bool:
    reached = set(inputs)
    for node in program.graph.nodes:
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
            is_write = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
            if node.op == "output" or is_write:
                return True
    return False
