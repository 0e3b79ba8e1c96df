"""What the command shows: results on standard output, progress and errors on standard error."""

import re
import sys
import time
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from typing_extensions import Self

from khop.training.report import Report, printable

_SECONDS_BETWEEN_LINES = 10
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
        """Show the current step and, if it is known, the share of it that is done."""
        step = step if done is None else f"{step}: {done:.0%}"
        # A task that reaches its total stops its clock.
        self._bar.update(self._task, description=step, total=1.0001, completed=done or 0)
        if not self._is_live and time.monotonic() > self._shown_at + _SECONDS_BETWEEN_LINES:
            print(step, file=sys.stderr, flush=True)
            self._shown_at = time.monotonic()
