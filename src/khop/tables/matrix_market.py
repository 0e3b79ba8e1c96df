"""Read the entries of a sparse matrix in Matrix Market's format as edges."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.errors import DGLError
from khop.tables.part import Batch, RowError
from khop.tables.records import WHITESPACE
from khop.tables.sniffing import Dialect
from khop.tables.spec import Table
from khop.tables.text import Opener, TextPart

BANNER = re.compile(r"\s*%%?MatrixMarket\s", re.IGNORECASE)
_VALUES = {
    "pattern": [],
    "real": ["weight"],
    "double": ["weight"],
    "integer": ["weight"],
    "complex": ["real", "imaginary"],
}
# The columns whose sign differs on the other side of the diagonal.
_NEGATED = {
    "general": (),
    "symmetric": (),
    "skew-symmetric": ("weight", "real", "imaginary"),
    "hermitian": ("imaginary",),
}


class MatrixMarketPart(TextPart):
    """Rows are sources and columns destinations, numbered from 1 as in the file."""

    def __init__(self, opener: Opener, table: Table, head: str) -> None:
        lines = head.encode().splitlines(keepends=True)
        banner = head.split(maxsplit=5)[1:5]
        _, layout, field, self._symmetry = [*map(str.lower, banner), "", "", "", ""][:4]
        if layout != "coordinate" or field not in _VALUES or self._symmetry not in _NEGATED:
            raise DGLError(f"it is a Matrix Market {' '.join(banner):.80}, not a list of entries.")
        place = next((at for at, line in enumerate(lines) if line.strip()[:1] not in b"%"), 0)
        sizes = lines[place].split()
        if len(sizes) != 3 or not all(size.isdigit() and len(size) < 20 for size in sizes):
            raise RowError(place + 1, "the numbers of rows, columns and entries must come first.")
        offset = sum(map(len, lines[: place + 1]))
        header = ["source", "target", *_VALUES[field]]
        super().__init__(opener, table, Dialect(WHITESPACE, header, place + 1, offset))
        self.ends_differ, self._count = int(sizes[0]) != int(sizes[1]), int(sizes[2])

    def batches(self) -> Iterator[Batch]:
        """Yield the entries, and those that a symmetric file leaves out."""
        is_mirrored_later = getattr(self._table, "undirected", False)
        count = 0
        for batch in super().batches():
            count += len(batch.numbers)
            yield batch
            if self._symmetry != "general" and not is_mirrored_later:
                yield self._mirrored(batch)
        if count != self._count:
            raise DGLError(f"it declares {self._count:,} entries, but has {count:,}.")

    def _mirrored(self, batch: Batch) -> Batch:
        source, target, *values = batch.columns
        off_diagonal = pc.not_equal(source, target).to_numpy(zero_copy_only=False)
        values = [
            _negated(cells) if name in _NEGATED[self._symmetry] else cells
            for name, cells in zip(self.header[2:], values, strict=True)
        ]
        columns = [cells.filter(off_diagonal) for cells in (target, source, *values)]
        return Batch(np.asarray(batch.numbers)[off_diagonal], columns)


def _negated(numbers: Any) -> Any:
    signs = pc.if_else(pc.starts_with(numbers, "-"), "", "-")
    return pc.binary_join_element_wise(signs, pc.ascii_ltrim(numbers, "+-"), pa.scalar(""))
