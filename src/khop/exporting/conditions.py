"""Refuse a trace that holds only for some sizes.

Whenever traced code compares a size, PyTorch goes on as the example does and notes a guard. An ONNX
file would forget the guard, and take the example's branch on any graph.
"""

import inspect
import random
import traceback
import warnings
from typing import Any

import sympy
from torch import nn

from khop.errors import DGLWarning
from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.refusals import place_of, refusal
from khop.exporting.tracing import open_axes

Shapes = dict[str, tuple[sympy.Expr, ...]]
Sizes = dict[sympy.Symbol, int]
_TRIED_SIZES = (2, 3, 4, 7, 16, 101, 5000, 100_003, 30_000_000)
_TRIALS = 200


class Conditions(list):
    """Stands in for PyTorch's list of guards, to note where in the model each one arises."""

    def __init__(self, model: nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self._model, self._arguments = model, arguments
        self._places: list[tuple[Any, str]] = []

    def watch(self, tensors: Any) -> None:
        """Begin to listen to the tracer that made ``tensors``."""
        self._environment = next(iter(tensors.values())).fake_mode.shape_env
        self[:] = self._environment.guards
        self._environment.guards = self

    def append(self, guard: Any) -> None:
        """Keep a guard."""
        super().append(guard)
        frames = list(traceback.walk_stack(inspect.currentframe()))[::-1]
        self._places.append((guard.expr, place_of(self._model, frames)))

    def check(self, shapes: Shapes, example: Tensors) -> None:
        """Refuse the model if a size of a graph was fixed, or if sizes from 2 on break a guard."""
        fixed = [
            name
            for name, values in example.items()
            if values.ndim
            and all(shapes[name][i].is_number for i in open_axes(self._arguments, name, values))
        ]
        for name in fixed:
            if self._arguments.slots[name].role != "tensor":
                raise self._fixing(name, shapes[name][0])
        for condition, place in dict.fromkeys(self._places):
            self._try(self._environment.replace(condition), place, shapes)
        for name in fixed:
            message = f'The exported model takes "{name}" only in the shape {shapes[name]}.'
            warnings.warn(message, DGLWarning, 5)

    def _fixing(self, name: str, size: sympy.Expr) -> Exception:
        places = [
            place for guard, place in self._places if guard.is_Equality and size in guard.args
        ]
        return refusal(
            self._model,
            f'it holds only for as many "{name}" as the example has. Common causes are len(x) in '
            "place of x.shape[0], and a kept tensor of one graph's size.",
            places[0] if places else "",
        )

    def _try(self, condition: Any, place: str, shapes: Shapes) -> None:
        if not condition.free_symbols:
            return
        symbols = {x for shape in shapes.values() for size in shape for x in size.free_symbols}
        limits = [abs(int(x)) for x in condition.atoms(sympy.Integer)]
        near = [x + step for x in limits for step in (0, 1) if 2 <= x < 2**31 - 1]
        draws = random.Random(0)
        for _ in range(_TRIALS):
            sizes = {x: draws.choice([*_TRIED_SIZES, *near]) for x in sorted(symbols, key=str)}
            fit_blocks(sizes, self._arguments, shapes)
            if condition.xreplace({x: sympy.Integer(n) for x, n in sizes.items()}) == sympy.false:
                names = {
                    shape[0]: sympy.Symbol(f"len({name})")
                    for name, shape in reversed(shapes.items())
                    if shape and shape[0].is_symbol
                }
                raise refusal(self._model, f"it holds only if {condition.xreplace(names)}.", place)


def fit_blocks(sizes: Sizes, arguments: Arguments, shapes: Shapes) -> None:
    """Lower ``sizes`` until no block has more destinations than sources."""
    for _ in arguments.blocks:
        for dst, src in arguments.blocks:
            if (symbol := shapes[dst][0]) in sizes:
                sizes[symbol] = min(sizes[symbol], int(shapes[src][0].xreplace(sizes)))
