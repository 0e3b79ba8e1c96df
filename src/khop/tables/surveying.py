"""Read a table once, and keep what guessing its key, links and time needs."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.tables import cells as convert
from khop.tables import keys, terms
from khop.tables.rows import Rows
from khop.tables.spec import DatabaseTable

_SAMPLE = 10_000
_LONGEST_KEY = 300
# Of a column that has no repeats, but that nothing else shows to be a key.
_MOST_BYTES = 1 << 25


class Surveyed:
    """One column.

    Attributes:
        kind: The kind that its first values suggest, or ``None`` if it has none.
        sample: Values from all over the table, without gaps, as ``keys.as_keys`` gives them.
        filled: How many rows have a value.
        values: All values, if it may be the key.
        is_unique: Whether ``values`` has neither gaps nor repeats.
    """

    def __init__(self, name: str, position: int, is_expected: bool) -> None:
        self.name, self.position, self.filled = name, position, 0
        self.kind: str | None = None
        self.sample: Any = None
        self.values: Any = None
        self.is_unique = False
        self._is_expected, self._step = is_expected, 1
        self._samples: list[Any] = []
        self._pieces: list[Any] | None = []

    def add(self, cells: Any) -> None:
        """Take the next cells (K,)."""
        self.kind = self.kind or convert.guess_kind(cells)
        present = convert.present(cells).drop_null()
        self.filled += len(present)
        while self.filled > self._step * _SAMPLE:
            self._step *= 2
            self._samples = [some[::2] for some in self._samples]
        try:
            some = keys.as_keys(present.take(np.arange(0, len(present), self._step)))
            if convert.is_text(some):
                some = pc.utf8_slice_codeunits(some, 0, _LONGEST_KEY)
            self._samples.append(some := some.drop_null())
            if self._pieces is not None and self._may_be_key(cells, some):
                self._pieces.append(keys.as_keys(cells))
                return
        except convert.BadCellError:
            pass  # Such as lists, which are neither keys nor links.
        self._pieces = None

    def _may_be_key(self, cells: Any, some: Any) -> bool:
        if self._is_expected:
            return True
        is_text = convert.is_text(some)
        if cells.null_count or (
            is_text and self.kind not in ("category", "time") and _fractions(some)
        ):
            return False
        if is_text and (pc.max(pc.utf8_length(some)).as_py() or 0) >= _LONGEST_KEY:
            return False
        is_likely = self.position == 0 or terms.is_id(self.name)
        if not is_likely and sum(piece.nbytes for piece in self._pieces or ()) > _MOST_BYTES:
            return False
        return not (keys.first_repeat(some) or keys.first_repeat(keys.as_keys(cells[:_SAMPLE])))

    def finish(self) -> None:
        """Fill in the attributes."""
        self.sample = keys.joined(self._samples)
        if self._pieces is not None:
            values, self._pieces = keys.joined(self._pieces), None
            self.is_unique = not values.null_count and keys.first_repeat(values) is None
            # A key with a few faults is still the key, and the import then points them out.
            is_flawed = self._is_expected and not self.is_unique
            if self.is_unique or (is_flawed and 3 * len(pc.unique(values)) >= 2 * len(values)):
                self.values = values


def _fractions(words: Any) -> bool:
    return bool(pc.match_substring_regex(words, r"^[-+]?\d*[.,]\d*[1-9]").true_count)


class Survey:
    """A table's ``columns``, and the ``count`` of its rows.

    Args:
        noun: The words of its name.
        declared: The columns that its file declares as keys, in lower case.
    """

    def __init__(self, table: DatabaseTable, noun: terms.Words, declared: set[str]) -> None:
        rows, self.noun = Rows(table, is_quiet=True), noun
        names = [
            spelled.strip() or name for spelled, name in zip(rows.header, rows.names, strict=True)
        ]
        positions = [at for at in range(len(names)) if at not in rows.row_numbers]
        self.columns = [
            Surveyed(names[at], place, rows.names[at] in declared or self.is_own_id(names[at]))
            for place, at in enumerate(positions)
        ]
        for _, batch in rows:
            for column, at in zip(self.columns, positions, strict=True):
                column.add(convert.without(batch[at], table.missing))
        for column in self.columns:
            column.finish()
        self.count = rows.count

    def is_own_id(self, column: str) -> bool:
        """Say whether a name is "id", or like "customer_id" in the table of customers."""
        return terms.is_bare_id(column) or (
            terms.is_id(column) and terms.are_alike(terms.stem(column), self.noun)
        )

    def column(self, name: str) -> Surveyed | None:
        """Return the column of a name in any case."""
        return next((one for one in self.columns if one.name.lower() == name.lower()), None)


def integers(values: Any) -> np.ndarray | None:
    """Return values (K,) without their gaps, if there are some and all are integers."""
    values = values.drop_null()
    return values.to_numpy() if values.type == pa.int64() and len(values) else None
