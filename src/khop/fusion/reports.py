"""Tell users which of their message functions were fused."""

import collections
import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_open_reports: list["Report"] = []


class Outcome(NamedTuple):
    """What became of some calls of one message function.

    Attributes:
        function: Its name, file and line.
        calls: How many calls went this way.
        steps: The operations that ran without storing a tensor of edges by features.
        stopped_by: The first operation that needed such a tensor, or another reason why nothing
            was fused. It is ``None`` if the whole function was fused.
    """

    function: str
    calls: int
    steps: tuple[str, ...]
    stopped_by: str | None

    @property
    def fused(self) -> bool:
        """Whether the whole function was fused."""
        return self.stopped_by is None


class Report:
    """The outcomes that ``report`` has seen. Printing it gives a line for each."""

    def __init__(self) -> None:
        self._counts: collections.Counter[tuple[str, tuple[str, ...], str | None]]
        self._counts = collections.Counter()

    @property
    def outcomes(self) -> list[Outcome]:
        """The outcomes, in the order in which they first occurred."""
        return [Outcome(name, calls, *rest) for (name, *rest), calls in self._counts.items()]  # type: ignore[arg-type]

    def __str__(self) -> str:
        return "\n".join(map(_line, self.outcomes)) or "No message function was called."


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Record what becomes of each message function that is called inside the block.

    Example:
        >>> g = khop.rand_graph(100, 5000)
        >>> g.ndata["h"], g.edata["w"] = torch.randn(100, 32), torch.rand(5000, 1)
        >>> def weighted(edges):
        ...     return {"m": edges.src["h"] * edges.data["w"]}
        >>> with khop.fusion.report() as seen:
        ...     g.update_all(weighted, khop.function.sum("m", "y"))
        >>> print(seen)
        weighted (...), 1 call: fused (mul, built-in sum)
    """
    seen = Report()
    _open_reports.append(seen)
    try:
        yield seen
    finally:
        _open_reports.remove(seen)


def record(function: Any, steps: Sequence[str], stopped_by: str | None) -> None:
    """Add one call of ``function`` to every open report."""
    for seen in _open_reports:
        seen._counts[_name(function), tuple(steps), stopped_by] += 1


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return type(function).__qualname__
    name = function.__qualname__.replace(".<locals>", "")
    return f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"


def _line(outcome: Outcome) -> str:
    steps = f" ({', '.join(outcome.steps)})" if outcome.steps else ""
    if outcome.fused:
        verdict = f"fused{steps}"
    else:
        verdict = f"{'partly' if steps else 'not'} fused{steps}, stopped by {outcome.stopped_by}"
    return f"{outcome.function}, {outcome.calls} call{'s' * (outcome.calls != 1)}: {verdict}"
