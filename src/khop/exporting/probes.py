"""Make small arguments of other sizes than the example's, and compare results on them.

PyTorch assumes that no open size is 0 or 1, and does not see what a model computes outside it.
Only running the program shows whether that mattered.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from khop.errors import DGLWarning
from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.conditions import Sizes, fit_blocks
from khop.exporting.layout import Layout
from khop.exporting.refusals import refusal
from khop.exporting.results import named, plain
from khop.exporting.tracing import forgetting

Outcome = list[Tensor] | str
"""The results of one run, or the error that it ended in."""
# Of the largest value. A wrong program is further off than this, and rounding is not.
_TOLERANCES = {torch.float16: 0.05, torch.bfloat16: 0.1}
_TOLERANCE = 2e-3


class Probes:
    """Tensors for all slots of the arguments, with rows drawn from the example's."""

    def __init__(self, arguments: Arguments, layout: Layout, example: Tensors) -> None:
        self._arguments, self._layout, self._example = arguments, layout, example
        self._generator = torch.Generator().manual_seed(0)
        self._names: dict[Any, str] = {}
        for role in ("nodes", "src", "sizes", "tensor"):
            for name, slot in arguments.slots.items():
                for size in layout.shapes[name] if slot.role == role else ():
                    for symbol in sorted(size.free_symbols, key=str):
                        self._names.setdefault(symbol, name)
        # All differ, the sources of blocks come first, and there are edges enough for every node.
        nodes = sorted(self._symbols("nodes"), key=lambda x: len(example[self._names[x]]))
        order = dict.fromkeys([*self._symbols("sizes"), *nodes, *self._names])
        self._usual = {symbol: 3 + rank for rank, symbol in enumerate(order)}
        self._usual |= {symbol: 2 * self._usual[symbol] for symbol in self._symbols("src")}
        # An argument that is as long as a part of a graph may have to be.
        of_graphs = [x for role in ("sizes", "src", "nodes") for x in self._symbols(role)]
        by_length = {len(example[self._names[x]]): self._usual[x] for x in of_graphs}
        for symbol in self._symbols("tensor"):
            self._usual[symbol] = by_length.get(
                len(example[self._names[symbol]]), self._usual[symbol]
            )

    def _symbols(self, role: str) -> list[Any]:
        return [x for x, name in self._names.items() if self._arguments.slots[name].role == role]

    def usual(self) -> dict[str, Tensor]:
        """Return tensors with a few rows each."""
        return self._drawn(self._usual)

    def __iter__(self) -> Iterator[tuple[str, Tensors]]:
        yield "other sizes", self.usual()
        yield "no edges", self._drawn(self._usual | dict.fromkeys(self._symbols("src"), 0))
        for symbol, name in self._names.items():
            yield f'"{name}" of length 1', self._drawn(self._usual | {symbol: 1})
            if self._arguments.slots[name].role != "sizes":
                yield f'"{name}" of length 0', self._drawn(self._usual | {symbol: 0})

    def _drawn(self, sizes: Sizes) -> dict[str, Tensor]:
        slots, sizes, symbolic = self._arguments.slots, dict(sizes), self._layout.shapes
        fit_blocks(sizes, self._arguments, symbolic)
        for name, slot in slots.items():
            if slot.role in ("src", "dst") and not symbolic[str(slot.counted)][0].xreplace(sizes):
                sizes |= dict.fromkeys(symbolic[name][0].free_symbols, 0)
        shapes = {
            name: [max(int(size.xreplace(sizes)), 0) for size in shape]
            for name, shape in symbolic.items()
        }
        fewest = min(
            [shapes[x][0] or 1 for x, slot in slots.items() if slot.role == "nodes"] or [1]
        )
        tensors = {}
        for name, slot in slots.items():
            shape, bound = shapes[name], shapes[slot.counted][0] if slot.counted else 0
            if slot.role == "nodes":
                tensors[name] = torch.arange(shape[0])
            elif slot.role == "src":
                tensors[name] = self._below(bound, shape[0])
            elif slot.role == "dst":
                # Many layers need an edge into each node.
                tensors[name] = torch.randperm(shape[0], generator=self._generator) % max(bound, 1)
            elif slot.role == "sizes":
                tensors[name] = (torch.arange(bound) % max(shape[0], 1)).bincount(None, shape[0])
            else:
                tensors[name] = self._like(self._example[name], shape, fewest)
        return tensors

    def _below(self, bound: int, count: int) -> Tensor:
        return torch.randint(max(bound, 1), (count,), generator=self._generator)

    def _like(self, values: Tensor, shape: list[int], num_nodes: int) -> Tensor:
        if list(values.shape) == shape:
            return values
        if not values.numel():
            return values.new_ones(shape)
        for axis, size in enumerate(shape):
            if size != values.shape[axis]:
                values = values.index_select(axis, self._below(values.shape[axis], size))
        # These may be ids of nodes.
        return values % num_nodes if values.dtype in (torch.int32, torch.int64) else values


class Trial(NamedTuple):
    """Tensors for the arguments, and the model's results on them."""

    description: str
    tensors: Tensors
    results: list[Tensor]
    is_random: bool


def run_model(
    model: nn.Module, arguments: Arguments, example: Tensors, probes: Probes
) -> list[Trial]:
    """Return the trials of the example, and of the ``probes`` that the model accepts."""

    def run(description: str, tensors: Tensors) -> Trial:
        state = torch.get_rng_state()
        copies = {name: values.clone() for name, values in tensors.items()}
        with forgetting(model):
            results = list(named(plain(arguments.call(model, copies))).values())
        return Trial(description, tensors, results, not torch.equal(state, torch.get_rng_state()))

    trials = [run("the example", example)]
    for probe in probes:
        # Made-up arguments need not suit the model.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trial = run(*probe)
            # Such as the mean of no rows, which each runtime takes in its own way.
            if not any(result.isnan().any() for result in trial.results):
                trials.append(trial)
    return trials


def compare(model: nn.Module, what: str, trials: list[Trial], outcomes: list[Outcome]) -> None:
    """Refuse ``model`` if ``what`` it became gave other results. An error at 0 or 1 only warns."""
    failures = []
    for (description, _, wanted, is_random), found in zip(trials, outcomes, strict=True):
        if isinstance(found, str):
            failures.append(f"{what} fails with {description}: {found.strip().splitlines()[0]}")
            if description in ("the example", "other sizes"):
                raise refusal(model, failures[-1])
        elif len(found) != len(wanted) or not all(
            _agree(*pair, is_random) for pair in zip(found, wanted, strict=True)
        ):
            raise refusal(
                model,
                f"with {description}, {what} gives other results than the model. A branch on a "
                "size of 0 or 1 can cause that, and so can an operator that is wrongly translated.",
            )
    if failures:
        warnings.warn(f"Exported, but {failures[0]}", DGLWarning, 3)


def _agree(found: Tensor, wanted: Tensor, is_random: bool) -> bool:
    # `squeeze()` drops an axis of one row, which the program keeps.
    if found.squeeze().shape != wanted.squeeze().shape:
        return False
    if is_random or not wanted.numel():
        return True
    if not wanted.is_floating_point():
        return torch.equal(found.flatten(), wanted.flatten())
    scale = float(wanted.nan_to_num(0, 0, 0).abs().max())
    slack = _TOLERANCES.get(wanted.dtype, _TOLERANCE) * max(scale, 0.01)
    return torch.allclose(found.flatten(), wanted.flatten(), 0, slack, equal_nan=True)
