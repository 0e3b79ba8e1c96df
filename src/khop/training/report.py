"""How work tells its user what it is doing, and where its time went."""

import collections
import contextlib
import re
import time
from collections.abc import Iterator

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, so that a file's text cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


class Report:
    """Says nothing, as all ranks but the first do. A display overrides both methods."""

    def say(self, line: str) -> None:
        """Show a line that stays."""

    def progress(self, step: str, done: float | None = None) -> None:
        """Show the current step and, if it is known, the share of it that is done."""


class Clock:
    """Adds up ``seconds`` by activity."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        """Count the time of a ``with`` block."""
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start


def listed(names: list[str], most: int = 12) -> str:
    """Join the first few names."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"
