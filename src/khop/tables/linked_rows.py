"""Read one table of a database: its key, the values of its links, and its features."""

from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.errors import DGLError
from khop.tables import cells as convert
from khop.tables import keys
from khop.tables.columns import TableColumn
from khop.tables.naming import find_column
from khop.tables.reading import Columns, add_features, feature_positions, warn_of_totals
from khop.tables.rows import Rows, warn
from khop.tables.spec import DatabaseTable
from khop.tables.times import TimeReader
from khop.tables.vocabulary import Vocabulary

# The distinct values of a category are held in memory.
_MOST_TEXT_BYTES = 1 << 27


class DatabaseColumn(TableColumn):
    """A feature whose kind, if it is only a guess, gives way to the cells.

    Among a database's many columns some always mix numbers and words, and nobody asked for those.

    Attributes:
        misfit: Why the guessed kind does not fit, if it does not.
    """

    def __init__(self, rows: Rows, position: int, scratch: IO[bytes], kind: str | None) -> None:
        super().__init__(rows, position, scratch)
        self.kind, self.misfit = kind, ""
        self.times = TimeReader(rows.table.time_format)
        self._is_guess = position not in rows.kinds

    def add(self, start: int, cells: Any) -> None:
        """Take the cells (K,) of the data rows from ``start`` on."""
        if self.misfit:
            return
        super().add(start, cells)
        if self._is_guess and self._vocabulary.words.nbytes > _MOST_TEXT_BYTES:
            self.misfit = (
                f"{self._rows.path}, column {self._rows.names[self._position]!r}: "
                f"it has over {_MOST_TEXT_BYTES >> 20} MB of distinct text."
            )
            self._vocabulary = Vocabulary()

    def _refuse(self, index: int, problem: str) -> None:
        error = self._rows.error(index, self._position, problem)
        if not self._is_guess:
            raise error from None
        self.misfit = str(error)

    def _convert(self, cells: Any) -> None:
        if self.kind == "time":
            self._spool.add(self.times.read(cells))
        else:
            super()._convert(cells)


class LinkedRows:
    """A table that has been opened, and after ``read`` what it holds.

    Attributes:
        key: The stored name of the key column, if there is one.
        links: The table that each link leads to, by the stored name of its column.
        ids: The key (N,), or the rows' numbers.
        values: For each link its distinct values, and each row's place (N,) among them or -1.
    """

    def __init__(self, table: DatabaseTable) -> None:
        self.table, self.rows = table, Rows(table)
        self.key = None if table.key is None else self._named(table.key)
        self.links = {self._named(column): target for column, target in table.links.items()}
        self.ids: Any = None
        self.values: dict[str, tuple[Any, np.ndarray]] = {}
        self.columns: Columns = {}
        self._dating: set[int] = set()
        for position, kind in self.rows.kinds.items():
            name = self.rows.names[position]
            if name in (self.key, *self.links) and kind != "ignore":
                raise DGLError(f'{name!r} is a key or a link, so "columns" cannot give it a kind.')

    def _named(self, column: str) -> str:
        try:
            return self.rows.names[find_column(column, self.rows.names)]
        except DGLError as error:
            raise DGLError(f"{self.rows.path}: {error}") from None

    def read_as_time(self, name: str) -> None:
        """Make a column a feature of times, even if it is the key or a link as well."""
        position = self.rows.names.index(name)
        if (kind := self.rows.kinds.setdefault(position, "time")) != "time":
            raise DGLError(f'{name!r} dates rows, so "columns" cannot give it the kind {kind!r}.')
        self._dating.add(position)

    def read(self, scratch: IO[bytes]) -> None:
        """Read all rows."""
        rows, place = self.rows, self.rows.names.index
        id_columns = [place(name) for name in (self.key, *self.links) if name is not None]
        features = {
            position: DatabaseColumn(rows, position, scratch, rows.kinds.get(position))
            for position in feature_positions(rows, [*{*id_columns} - self._dating])
        }
        pieces = []
        links = {name: (Vocabulary(), [np.empty(0, np.int32)]) for name in self.links}
        for start, batch in rows:
            if self.key is not None:
                pieces.append(self._keys(start, place(self.key), batch, ()))
            for name, (vocabulary, codes) in links.items():
                words = self._keys(start, place(name), batch, self.table.missing)
                codes.append(vocabulary.add(words))
            for position, column in features.items():
                column.add(start, batch[position])
        for name, (vocabulary, codes) in links.items():
            self.values[name] = vocabulary.words, np.concatenate(codes)
        del links
        self.ids = pa.array(np.arange(rows.count)) if self.key is None else keys.joined(pieces)
        del pieces
        self._check_key()
        warn_of_totals(rows, self.ids)
        self._replace_misfits(features, scratch)
        self.columns = {rows.names[position]: column for position, column in features.items()}
        if self.table.features is not None:
            add_features(self.columns, rows, self.ids.cast(pa.large_string()))

    def _keys(self, start: int, position: int, batch: list[Any], gaps: Any) -> Any:
        try:
            return keys.as_keys(convert.without(batch[position], gaps))
        except convert.BadCellError as bad:
            raise self.rows.error(start + bad.index, position, bad.problem) from None

    def _check_key(self) -> None:
        if self.key is None:
            return
        position = self.rows.names.index(self.key)
        if self.ids.null_count:
            index = pc.index(self.ids.is_null(), True).as_py()
            raise self.rows.error(index, position, "the key is missing.")
        if repeat := keys.first_repeat(self.ids):
            index, first = repeat
            problem = (
                f"the key {self.ids[index].as_py()!r} repeats {self.rows.place(first, index)}. "
                'Remove one of the rows or, if nothing links to this table, its "key".'
            )
            raise self.rows.error(index, position, problem)

    def _replace_misfits(self, features: dict[int, DatabaseColumn], scratch: IO[bytes]) -> None:
        """Read the columns that their guessed kinds did not fit as categories, or drop them."""
        misfits = {position: column for position, column in features.items() if column.misfit}
        again = [position for position, column in misfits.items() if column.kind != "category"]
        if again:
            rows = Rows(self.table, is_quiet=True)
            features.update({at: DatabaseColumn(rows, at, scratch, "category") for at in again})
            for start, batch in rows:
                for position in again:
                    features[position].add(start, batch[position])
        for position, column in misfits.items():
            outcome = "left out" if features[position].misfit else "read as a category"
            warn(f'{column.misfit} The column is {outcome}, unless "columns" gives it a kind.')
            if features[position].misfit:
                del features[position]
