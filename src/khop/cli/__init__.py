"""The ``khop`` command. Its flags are the interface; the modules here are internal.

Help and usage errors must not wait for PyTorch, so each command imports what it needs as it runs.
"""

import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import khop
from khop.cli import compiling, console, graphs, inspecting, runs
from khop.cli.help import PlainHelp
from khop.errors import DGLError

_app = typer.Typer(
    help="From node and edge tables to a trained graph neural network and its predictions.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "import": graphs.import_,
    "partition": graphs.partition,
    "train": runs.train,
    "predict": runs.predict,
    "explain": runs.explain,
    "info": inspecting.info,
    "doctor": inspecting.doctor,
    "compile": compiling.compile_,
}
for _name, _function in _COMMANDS.items():
    # Unless it is given, Typer cuts a summary off at the end of the line.
    _summary = re.split(r"(?<=\.)\s", inspect.getdoc(_function) or "")[0]
    _app.command(_name, cls=PlainHelp, short_help=_summary)(_function)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        console.show(f"khop {khop.__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command, and exit. A user's mistake is one line on standard error."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe's encoding lacks most of the characters that a table may hold.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(_app)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = console.show_warning
            status = command.main(arguments or ["--help"], "khop", standalone_mode=False)
    except (DGLError, OSError, MemoryError) as error:
        console.fail(str(error) or "There is not enough memory.", 1)
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        console.fail(f"{error.format_message().rstrip('.')}. See --help.", 2)
    sys.exit(status or 0)
