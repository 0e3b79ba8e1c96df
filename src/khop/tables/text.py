"""Read a table of separated text."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from khop.tables import naming, records
from khop.tables.part import BATCH_CELLS, Batch, Part, RowError, check_width
from khop.tables.records import WHITESPACE, Records
from khop.tables.sniffing import Dialect
from khop.tables.spec import Table

Opener = Callable[[], Any]
_HEAD_BYTES = 1 << 20


@contextlib.contextmanager
def open_text(opener: Opener, encoding: str) -> Iterator[Any]:
    """Open a file as a stream of UTF-8 without a byte-order mark."""
    with opener() as raw:
        stream = pa.transcoding_input_stream(pa.input_stream(raw), encoding, "utf-8")
        has_mark = stream.read(3) == codecs.BOM_UTF8
    with opener() as raw:
        stream = pa.transcoding_input_stream(pa.input_stream(raw), encoding, "utf-8")
        stream.read(3 * has_mark)
        yield stream


def read_head(opener: Opener, encoding: str) -> str:
    """Return the first whole lines of a file."""
    with open_text(opener, encoding) as stream:
        head = stream.read(_HEAD_BYTES)
        is_whole = len(head) < _HEAD_BYTES
        if not is_whole and max(head.count(b"\n"), head.count(b"\r")) < 3:
            more = stream.read(records.ROW_BYTES)
            head, is_whole = head + more, len(more) < records.ROW_BYTES
    cut = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    if len(head) - cut > records.ROW_BYTES:
        raise records.too_long(len(head[:cut].splitlines()) + 1)
    if len(head) > records.ROW_BYTES:
        for number, line in enumerate(head.splitlines(), 1):
            if len(line) > records.ROW_BYTES:
                raise records.too_long(number)
    return (head if is_whole else head[:cut]).decode()


class TextPart(Part):
    """Cells arrive as trimmed strings. Blank rows and comments are left out."""

    separator: str

    def __init__(self, opener: Opener, table: Table, dialect: Dialect) -> None:
        super().__init__(dialect.header)
        check_width(len(self.header), max(1, dialect.first_row))
        self._opener, self._table, self._dialect = opener, table, dialect
        self.separator, self.notes = dialect.separator, list(dialect.notes)
        self._delimiter = "\t" if self.separator == WHITESPACE else self.separator
        self._has_usual_names = len(self.header) > 1 and naming.has_usual_names(table, self.header)
        if any(self.header):
            self.row_labels = [
                index
                for index, name in enumerate(self.header)
                if naming.is_unnamed_index(name) and (name or not index)
            ]
        self._noted: set[str] = set()

    def batches(self) -> Iterator[Batch]:
        """Yield all the rows."""
        width, quotes = len(self.header), self._table.quotes
        with open_text(self._opener, self._table.encoding) as stream:
            stream.read(self._dialect.offset)
            first = self._dialect.first_row + 1
            for block in records.read_records(stream, first, self.separator, width, quotes):
                numbers, lines, lacking = self._data_rows(block)
                # Short rows grow as they are filled, so the block's size does not bound them.
                step = max(1, BATCH_CELLS // width if lacking.any() else len(lines))
                for start in range(0, len(lines), step):
                    some = slice(start, start + step)
                    columns = self._split(numbers[some], self._filled(lines[some], lacking[some]))
                    yield self._without_fillers(numbers[some], columns)

    def _data_rows(self, block: Records) -> tuple[Any, Any, np.ndarray]:
        """Return the numbers and the text of the rows with data, and how many cells each lacks."""
        lines, lacking = block.lines, len(self.header) - block.widths
        numbers: Any = range(block.first, block.first + len(lines))
        doubtful = np.flatnonzero((lacking != 0) | (block.first_bytes <= ord("%")))
        doubtful = doubtful[(lacking[doubtful] != 0) | (block.first_bytes[doubtful] != ord('"'))]
        if not len(doubtful):
            return numbers, lines, lacking
        keep = np.ones(len(lines), bool)
        keep[doubtful] = ~self._are_no_data(
            block.first + doubtful, lines.take(doubtful), lacking[doubtful] == 0
        )
        wrong = keep & (lacking != 0 if self._table.short_rows is False else lacking < 0)
        if self._table.short_rows is None:
            short = block.first + np.flatnonzero(keep & (lacking > 0))
            self._note(short, "has too few cells, and gets gaps at its end")
        if wrong.any():
            index = int(wrong.argmax())
            raise self._wrong_width(numbers[index], int(block.widths[index]), lines[index])
        if keep.all():
            return numbers, lines, lacking
        return block.first + np.flatnonzero(keep), lines.filter(keep), lacking[keep]

    def _are_no_data(self, numbers: np.ndarray, lines: Any, fit: np.ndarray) -> np.ndarray:
        """Return a mask of the blank rows and comments. One that fits may be data, as #tag is."""
        lines = pc.ascii_trim(lines, " \r\n")
        blank = _mask(pc.equal(pc.ascii_ltrim(lines, " \t" + self._delimiter), ""))
        marked = _mask(pc.match_substring_regex(lines, r"^[#%][^\r\n]*$"))
        if not marked.any():
            return blank
        spaced = _mask(pc.match_substring_regex(lines, r"^.\s"))
        if self.separator == WHITESPACE:
            comments, like_data = marked, fit & ~spaced
        else:
            if self._table.short_rows:
                fit = fit | _mask(pc.match_substring(lines, self._delimiter))
            spaced &= ~_mask(pc.match_substring_regex(lines, r"^.\t"))
            # Only an id that starts with "# " is less likely than a comment that fits.
            like_data = fit & spaced & self._starts_with_ids()
            comments = marked & (~fit | like_data)
        self._note(numbers[comments & like_data], "is left out as a comment. Quote it if it is not")
        return blank | comments

    def _starts_with_ids(self) -> bool:
        return 0 in naming.id_columns(self._table, self.header, self.row_labels).columns

    def _wrong_width(self, number: int, found: int, line: Any) -> RowError:
        check_width(found, number)
        text = line.as_buffer()[:80].to_pybytes().decode(errors="replace").rstrip("\r\n")
        remedy = " Importing with short_rows=True reads the rest as gaps."
        return RowError(
            number,
            f"expected {len(self.header)} cells separated by {self.separator!r}, but found "
            f"{found} in {text!r}.{remedy if found < len(self.header) else ''}",
        )

    def _filled(self, lines: Any, lacking: np.ndarray) -> Any:
        if not lacking.any():
            return lines
        delimiter, end, nothing = pa.array([self._delimiter, "\n", ""], lines.type)
        gaps = pc.binary_repeat(delimiter, pa.array(lacking))
        return pc.binary_join_element_wise(pc.ascii_rtrim(lines, "\r\n"), gaps, end, nothing)

    def _split(self, numbers: Any, lines: Any) -> list[Any]:
        _, offsets, data = lines.buffers()
        start, stop = np.frombuffer(offsets, np.int64)[[lines.offset, lines.offset + len(lines)]]
        names = [str(index) for index in range(len(self.header))]
        try:
            table = pa.csv.read_csv(
                data[start:stop],
                pa.csv.ReadOptions(
                    use_threads=False, block_size=int(stop - start) + 1, column_names=names
                ),
                pa.csv.ParseOptions(
                    delimiter=self._delimiter,
                    quote_char=self._table.quotes is not False and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            for number, line in zip(numbers, lines.cast(pa.large_binary()), strict=True):
                try:
                    line.as_py().decode()
                except UnicodeError:
                    raise RowError(number, 'it is not UTF-8. Pass its "encoding".') from None
            raise
        return [pc.utf8_trim_whitespace(cells.chunk(0)) for cells in table.combine_chunks().columns]

    def _without_fillers(self, numbers: Any, columns: list[Any]) -> Batch:
        """Drop the rows of empty cells, and the headers that joined files leave among the rows."""
        drop = _rows_equal_to([""] * len(columns), columns)
        if self._has_usual_names and (again := _rows_equal_to(self.header, columns)).any():
            self._note(np.asarray(numbers)[again], "repeats the header, and is left out")
            drop |= again
        if not drop.any():
            return Batch(numbers, columns)
        return Batch(np.asarray(numbers)[~drop], [cells.filter(~drop) for cells in columns])

    def _note(self, numbers: np.ndarray, what: str) -> None:
        if len(numbers) and what not in self._noted:
            self._noted.add(what)
            self.notes.append(f"row {numbers[0]}, like any other such row, {what}.")


def _mask(truths: Any) -> np.ndarray:
    return truths.to_numpy(zero_copy_only=False)


def _rows_equal_to(row: list[str], columns: list[Any]) -> np.ndarray:
    same = np.ones(len(columns[0]), bool)
    for cell, cells in zip(row, columns, strict=True):
        same &= _mask(pc.equal(cells, cell))
        if not same.any():
            break
    return same
