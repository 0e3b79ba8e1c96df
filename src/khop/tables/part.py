"""What the reader of each format gives: a header, and batches of numbered rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from khop.errors import DGLError

MOST_COLUMNS = 20_000
BATCH_CELLS = 1 << 22


class RowError(DGLError):
    """A fault in the row that an editor or a spreadsheet gives this number."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"row {number}: {problem}")


class Batch(NamedTuple):
    """The columns of some rows, and the number (K,) of each row in its file."""

    numbers: range | np.ndarray
    columns: list[Any]


class Part:
    """One file of a table, or a table in memory.

    Attributes:
        header: The names as they are spelled, with "" for a column that has none.
        separator: What stands between the cells, if the file is text.
        count: The number of rows, if the format tells it.
        row_labels: The columns of an index that pandas or R saved with the table.
        ends_differ: Whether the format says that sources and destinations are of two types.
        notes: What the user should be told about how the file was read.
    """

    separator: str | None = None
    count: int | None = None
    row_labels: Sequence[int] = ()
    ends_differ = False

    def __init__(self, header: list[str]) -> None:
        self.header = header
        self.notes: list[str] = []

    def batches(self) -> Iterator[Batch]:
        """Yield all the rows."""
        raise NotImplementedError


def check_width(count: int, row: int) -> None:
    """Refuse a row with too many columns."""
    if count > MOST_COLUMNS:
        raise RowError(
            row,
            f"there are more columns than the limit of {MOST_COLUMNS:,}. "
            "Put wide features in a .npy file, or in one column of vectors.",
        )
