"""Stream a table's rows from all its files, and say where each one stands."""

import bisect
import contextlib
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from khop.errors import DGLError, DGLWarning
from khop.tables import naming
from khop.tables.json_lines import JsonLinesPart
from khop.tables.part import Part, RowError, check_width
from khop.tables.sources import Source, find_sources, open_part
from khop.tables.spec import Table
from khop.tables.text import Opener

_UNREADABLE = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def warn(message: str) -> None:
    """Tell the user how a table was read."""
    warnings.warn(message, DGLWarning, stacklevel=2)


class Rows:
    """The data rows of a table. Text cells arrive trimmed, as strings; others keep their types.

    Attributes:
        path: What messages call the table.
        header: The names of the columns as they are spelled; ``names`` has them as they are stored.
        row_numbers: The columns that hold an index without a name, as pandas saves one.
        separator: That of the file being read, if it is text.
        share_read: About how much of the table has been yielded.
    """

    def __init__(self, table: Table, is_quiet: bool = False) -> None:
        table._check()
        self.table, self.count, self._is_quiet = table, 0, is_quiet
        self._sources = [] if table.path is None else find_sources(table.path)
        self._sources = [
            x._replace(opener=x.opener and self._noted(x.opener)) for x in self._sources
        ]
        self.share_read, self._file = 0.0, None
        self.path = self._name(self._sources[0]) if self._sources else str(table.path)
        # For each batch: the index of its first row, its file, and its rows' numbers there.
        self._places: list[tuple[int, str, Any]] = []
        self._opened: dict[int, Part | None] = {}
        self._first: Part | None = None
        source, first = next(self._parts(), (None, None))
        if source is None or first is None:
            raise DGLError(f"Cannot read {self.path}: it holds no rows.")
        self._first, self.separator, self.ends_differ = first, first.separator, first.ends_differ
        self.header = _header(source, first)
        if isinstance(first, JsonLinesPart):
            # A writer of JSON leaves out the keys that are null, which may be all of a file's.
            headers = (_header(*opened) for opened in self._parts())
            self.header = list(dict.fromkeys(name for header in headers for name in header))
        with reading(source.name):
            check_width(len(self.header), 1)
            if not self.header:
                raise DGLError("it has no columns.")
            self.names = naming.column_names(self.header)
            found = naming.id_columns(table, self.header, first.row_labels)
            self.kinds = {naming.find_column(k, self.names): v for k, v in table.columns.items()}
        self.id_columns, self.ids_are_doubtful = found
        self.row_numbers = [i for i in first.row_labels if naming.is_unnamed_index(self.header[i])]
        if len(self._sources) > 1:
            self.path += f" and {len(self._sources) - 1} more"

    def place(self, index: int, seen_from: int | None = None) -> str:
        """Name a data row, counted as an editor or spreadsheet does, and its file if need be."""
        name, number = self._locate(index)
        is_plain = seen_from is not None and self._locate(seen_from)[0] == name
        return f"row {number}" if is_plain else f"{name}, row {number}"

    def error(self, index: int, column: int, problem: str) -> DGLError:
        """Return the error for one cell."""
        return DGLError(f"{self.place(index)}, column {self.names[column]!r}: {problem}")

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        """Yield the index of a batch's first row, and its columns."""
        before, total = 0, max(sum(source.size for source in self._sources), 1)
        for source, part in self._parts():
            self.separator = part.separator
            with reading(source.name):
                order = self._order(source, part)
                constants = [*_own_keys(source, part).values(), ""]
                constants = constants[: max(0, max(order) + 1 - len(part.header))]
                for numbers, columns in part.batches():
                    if not len(numbers):
                        continue
                    columns += [pa.repeat(value, len(numbers)) for value in constants]
                    start, self.count = self.count, self.count + len(numbers)
                    self._places.append((start, self._name(source), numbers))
                    self.share_read = (before + self._bytes_read(source, part, numbers)) / total
                    yield start, [columns[position] for position in order]
            before += source.size
            for note in () if self._is_quiet else part.notes:
                warn(f"{source.name}: {note}")

    def _noted(self, opener: Opener) -> Opener:
        @contextlib.contextmanager
        def opened() -> Iterator[Any]:
            with opener() as self._file:
                yield self._file

        return opened

    def _bytes_read(self, source: Source, part: Part, numbers: Any) -> float:
        if part.count:
            return source.size * int(numbers[-1]) / part.count
        return source.size if self._file is None or self._file.closed else self._file.tell()

    def _name(self, source: Source) -> str:
        inside = self.table.table
        return source.name if inside is None else f"{source.name} ({inside})"

    def _locate(self, index: int) -> tuple[str, int]:
        batch = bisect.bisect_right(self._places, index, key=lambda place: place[0]) - 1
        start, name, numbers = self._places[batch]
        return name, int(numbers[index - start])

    def _parts(self) -> Iterator[tuple[Source, Part]]:
        for place, source in enumerate(self._sources):
            if place not in self._opened:
                with reading(source.name):
                    earlier = self._first.header if self._first else None
                    self._opened[place] = open_part(source, self.table, earlier)
            if part := self._opened[place]:
                yield source, part

    def _order(self, source: Source, part: Part) -> list[int]:
        """Return where a file has each of the table's columns; past its last is one of gaps."""
        header = _header(source, part)
        names = {name: place for place, name in enumerate(naming.column_names(header))}
        if len(header) == len(self.header) and not any(part.header):
            return list(range(len(header)))
        lacking = {*self.names} - {*names} - {self.names[index] for index in self.row_numbers}
        extra = {*names} - {*self.names}
        extra -= {naming.normal_name(header[i]) for i in part.row_labels if "_level_" in header[i]}
        if extra or (lacking and not isinstance(part, JsonLinesPart)):
            raise DGLError(
                f"its columns are {list(names)[:30]}, but those of the table's first file are "
                f"{self.names[:30]}."
            )
        return [names.get(name, len(header)) for name in self.names]


def _own_keys(source: Source, part: Part) -> dict[str, str]:
    """Return the values from folders' names that the file does not hold itself."""
    names = {*map(naming.normal_name, part.header)} if source.keys else ()
    return {k: value for k, value in source.keys.items() if naming.normal_name(k) not in names}


def _header(source: Source, part: Part) -> list[str]:
    return [*part.header, *_own_keys(source, part)]


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in any error of reading it."""
    try:
        yield
    except RowError as error:
        raise DGLError(f"{name}, {error}") from None
    except UnicodeError as error:
        raise DGLError(f'Cannot read {name}: {error}. Pass its "encoding".') from None
    except (DGLError, *_UNREADABLE) as error:
        raise DGLError(f"Cannot read {name}: {error}") from None
