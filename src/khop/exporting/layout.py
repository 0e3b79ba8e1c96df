"""Learn from a first trace which tensors a model reads, and which of their sizes go together."""

import random
import warnings
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, nn

from khop.errors import DGLWarning
from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.refusals import refusal
from khop.exporting.results import named, plain
from khop.exporting.tracing import open_axes, placeholders, trace

Sizes = dict[sympy.Symbol, int]
_TRIED_SIZES = (2, 3, 4, 7, 16, 101, 5000, 100_003, 30_000_000)
_TRIALS = 200


class Layout(NamedTuple):
    """The program's inputs.

    Attributes:
        inputs: Their names.
        shapes: The shape of each slot of the arguments, in numbers and symbols.
        dtypes: The dtype of each slot.
        stand_ins: For a slot that is no input, an input with as many rows.
    """

    inputs: tuple[str, ...]
    shapes: dict[str, tuple[sympy.Expr, ...]]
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
    example = _enlarged(arguments, example)

    def run(tensors: Tensors) -> Any:
        return tuple(named(plain(arguments.call(model, tensors))).values())

    program = trace(model, arguments, run, example)
    nodes = placeholders(program, example)
    shapes = {name: tuple(map(_expression, x.meta["val"].shape)) for name, x in nodes.items()}
    environment = next(iter(nodes.values())).meta["val"].fake_mode.shape_env
    _check_open(model, arguments, shapes, example, environment)
    _check_guards(model, arguments, shapes, environment)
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
    arguments: Arguments, nodes: dict[str, torch.fx.Node], shapes: dict[str, Any]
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


def _check_open(
    model: nn.Module, arguments: Arguments, shapes: dict[str, Any], example: Tensors, env: Any
) -> None:
    fixed = [
        name
        for name, values in example.items()
        if values.ndim
        and all(shapes[name][i].is_number for i in open_axes(arguments, name, values))
    ]
    for name in fixed:
        if arguments.slots[name].role == "tensor":
            continue
        size = shapes[name][0]
        fixing = [g for g in env.guards if isinstance(g.expr, sympy.Eq) and size in g.expr.args]
        raise refusal(
            model,
            f'{_place(fixing[0]) if fixing else "it"} holds only for as many "{name}" as the '
            "example has. Write x.shape[0] for len(x), and keep no tensor of one graph's size.",
        )
    for name in fixed:
        shape = tuple(example[name].shape)
        warnings.warn(
            f'The exported model takes "{name}" only in the shape {shape}.', DGLWarning, 4
        )


def _check_guards(model: nn.Module, arguments: Arguments, shapes: dict[str, Any], env: Any) -> None:
    """Refuse a condition that PyTorch met while tracing, if some sizes of 2 or more break it."""
    guards = {env.replace(guard.expr): guard for guard in reversed(env.guards)}
    symbols = sorted(
        {x for shape in shapes.values() for size in shape for x in size.free_symbols}, key=str
    )
    draws = random.Random(0)
    for condition, guard in guards.items():
        if not condition.free_symbols:
            continue
        limits = [abs(int(x)) for x in condition.atoms(sympy.Integer)]
        near = [x + step for x in limits for step in (0, 1) if 2 <= x < 2**31 - 1]
        for _ in range(_TRIALS):
            sizes = {symbol: draws.choice([*_TRIED_SIZES, *near]) for symbol in symbols}
            fit_blocks(sizes, arguments, shapes)
            if condition.xreplace({k: sympy.Integer(v) for k, v in sizes.items()}) == sympy.false:
                names = {
                    shape[0]: sympy.Symbol(f"len({name})")
                    for name, shape in reversed(shapes.items())
                    if shape and shape[0].is_symbol
                }
                raise refusal(model, f"{_place(guard)} holds only if {condition.xreplace(names)}.")


def fit_blocks(sizes: Sizes, arguments: Arguments, shapes: dict[str, Any]) -> None:
    """Lower ``sizes`` until no block has more destinations than sources."""
    for _ in arguments.blocks:
        for dst, src in arguments.blocks:
            if (symbol := shapes[dst][0]) in sizes:
                sizes[symbol] = min(sizes[symbol], int(shapes[src][0].xreplace(sizes)))


def _place(guard: Any) -> str:
    where = guard.sloc.framework_loc
    if isinstance(where, str) or where is None:
        return f"the code at {where}"
    return f"`{where.line}`, in {where.name}() at {where.filename}:{where.lineno},"
