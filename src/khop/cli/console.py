"""What the command shows: results on standard output, progress and errors on standard error."""

import re
import sys
import time
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from typing_extensions import Self

from khop.training.report import Report, printable

_SECONDS_BETWEEN_LINES, _SECONDS_TO_JUDGE = 10, 2
_FLAGS = {
    "overwrite=True": "--overwrite",
    "header=True or header=False": "--header or --no-header",
    'The options "columns" and "decimal"': "The options --column and --decimal",
    'its "encoding"': "its --encoding",
    '"decimal" must': "--decimal must",
    '"separator" must': "--separator must",
    '"time_format"': "--time-format",
    "header=True": "--header",
    "short_rows=True": "--short-rows",
    "quotes=False": "--no-quotes",
    "quotes=True": "--quotes",
    "pass time_format": "pass --time-format",
    "etype=(source, name, destination)": "--src-type and --dst-type",
    '"src" and "dst"': "--src and --dst",
    'with "dst"': "with --dst",
    'with "sheet"': "with --edge-sheet or --node-sheet",
    '"sheet" is only': "A sheet is named only",
    '"num_parts"': "--parts",
    '"balance" must': "--balance must",
}


def show(line: str) -> None:
    """Print one line of results."""
    print(printable(line), flush=True)


def _with_flags(message: str) -> str:
    for argument, flag in _FLAGS.items():
        message = message.replace(argument, flag)
    return message


def fail(message: str, status: int) -> NoReturn:
    """Exit with one line, which names flags where the library names its arguments."""
    print("khop:", printable(re.sub(r"\s*\n\s*", " ", _with_flags(message))), file=sys.stderr)
    sys.exit(status)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning without its place in the source."""
    print("khop: warning:", printable(_with_flags(str(message))), file=sys.stderr)


class Display(Report):
    """In a ``with`` block, shows a bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, step: str) -> None:
        console = Console(stderr=True)
        text = TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            *(SpinnerColumn("line"), text, BarColumn(), TimeElapsedColumn()),
            console=console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task(step, total=None)
        self._is_live, self._shown_at = console.is_terminal, time.monotonic()
        # The current step, how far it was when it was first heard of, and when that was.
        self._begun = ("", 0.0, 0.0)

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_live:
            self._bar.stop()

    def say(self, line: str) -> None:
        """Print a line of results."""
        show(line)
        self._shown_at = time.monotonic()

    def progress(self, step: str, done: float | None = None) -> None:
        """Show the current step and, if known, the share of it that is done and the time left."""
        if done is not None:
            step = f"{step}: {done:.0%}{self._time_left(step, done)}"
        # A task that reaches its total stops its clock.
        self._bar.update(self._task, description=step, total=1.0001, completed=done or 0)
        if not self._is_live and time.monotonic() > self._shown_at + _SECONDS_BETWEEN_LINES:
            print(step, file=sys.stderr, flush=True)
            self._shown_at = time.monotonic()

    def _time_left(self, step: str, done: float) -> str:
        now = time.monotonic()
        if step != self._begun[0] or done < self._begun[1]:
            self._begun = step, done, now
        _, first, start = self._begun
        if done <= first or now < start + _SECONDS_TO_JUDGE:
            return ""
        seconds = (now - start) * (1 - done) / (done - first)
        return f", {seconds:.0f} s left" if seconds < 100 else f", {seconds / 60:,.0f} min left"
