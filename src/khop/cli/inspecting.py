"""``khop info`` and ``khop doctor``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from khop.errors import DGLError


def info(path: Annotated[Path, Argument(help="Any file or folder that khop reads.")]) -> None:
    """Describe a graph, its parts, a run, a table, a data set or a file of DGL's."""
    if not (path.is_dir() or path.is_file()):
        raise DGLError(f"There is no file or folder {path}.")
    from khop.cli.info import show_contents

    show_contents(path)


def doctor() -> None:
    """Check devices, back ends and a clash with a real DGL. The status is 1 on a problem."""
    from khop.cli.doctor import check_installation

    check_installation()
