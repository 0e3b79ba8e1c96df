"""Read the plain text files of data sets, with errors that name the file and the row."""

import re
from pathlib import Path

import numpy as np

from khop.errors import DGLError
from khop.io.files import PathLike


def read_numbers(path: PathLike, delimiter: str | None) -> np.ndarray:
    """Return a text file's numbers (rows, columns): int64 if all are whole, or else float64."""
    dtype = np.float64 if re.search(rb"[.a-zA-Z]", Path(path).read_bytes()) else np.int64
    try:
        # Without a sign for comments, so that a cell such as "#N/A" does not hide its row.
        return np.loadtxt(path, dtype, None, delimiter, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise DGLError(f"{path}: {error}") from None


def read_ids(path: PathLike, delimiter: str | None, width: int) -> np.ndarray:
    """Return the first ``width`` columns (rows, width) of a file of whole numbers, as int64."""
    rows = read_numbers(path, delimiter)[:, :width]
    if rows.shape[1] < width or not len(rows) or (rows != rows.round()).any():
        raise DGLError(f"{path} must hold rows of at least {width} whole numbers.")
    return rows.astype(np.int64)


def read_lines(path: Path, encoding: str = "utf-8-sig") -> list[tuple[int, str]]:
    """Return each line that is not blank, stripped, after its number. There must be one."""
    lines = enumerate(map(str.strip, path.read_text(encoding).split("\n")), 1)
    if not (filled := [(number, line) for number, line in lines if line]):
        raise DGLError(f"{path.name} is empty.")
    return filled


def read_rows(path: Path, width: int, separator: str = "\t") -> list[list[str]]:
    """Return the cells of each line that is not blank, which must be ``width`` many."""
    rows = []
    for number, line in read_lines(path):
        rows.append(line.split(separator))
        if len(rows[-1]) != width:
            found = str(rows[-1])[:200]
            raise DGLError(f"{path.name}, row {number}: expected {width} cells, not {found}.")
    return rows
