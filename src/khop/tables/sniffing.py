"""Work out from the start of a text table how it is separated and where its rows begin."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from khop.errors import DGLError
from khop.tables import naming
from khop.tables.cells import GAPS, TIME_LIKE
from khop.tables.part import MOST_COLUMNS, check_width
from khop.tables.records import WHITESPACE, stray_quote
from khop.tables.spec import DatabaseTable, EdgeTable, Table

HEADER_ADVICE = "pass header=True or header=False, or name the id columns"
# In order of preference, where several split the rows equally well.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_MOST_ROWS, _MOST_TITLES = 1000, 30
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_TIME = re.compile(TIME_LIKE, re.IGNORECASE)
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|)")
_QUOTES = re.compile('"+')


class Dialect(NamedTuple):
    """How a text table is laid out."""

    separator: str
    header: list[str]
    first_row: int
    """How many rows stand before the data: titles, comments, blank rows and the header."""
    offset: int
    """How many bytes of UTF-8 those rows have."""
    notes: Sequence[str] = ()


class _Row(NamedTuple):
    number: int
    start: int
    stop: int
    cells: list[str]
    lead: str
    """Its first characters, with any quote, since a quoted cell starts no comment."""

    def is_comment(self, has_full_width: bool) -> bool:
        """Say whether this is a comment. A row that fits the table may be data, as #tag is."""
        return self.lead.startswith(("# ", "% ") if has_full_width else ("#", "%"))


class _Reading(NamedTuple):
    separator: str
    width: int
    """The commonest number of cells."""
    rows: list[_Row]


def sniff(text: str, table: Table, earlier: list[str] | None = None) -> Dialect | None:
    """Return the dialect of a file that starts with the whole lines ``text``, if it has a row.

    Args:
        earlier: The header of the table's first file, if this is a later one.
    """
    separator, width, rows = _best_reading(text, table)
    rows = [row for row in rows if not row.is_comment(len(row.cells) == width)]
    if not rows:
        return None
    if width > MOST_COLUMNS:
        check_width(width, next((row.number + 1 for row in rows if len(row.cells) == width), 1))
    place = None if table.header is False else _named_header(rows, width, table, separator, earlier)
    if place is not None:
        has_header = True
    else:
        width = _full_width(_Reading(separator, width, rows), table)
        place, has_header = _first_of_table(rows, width, table, earlier)
    row, titles = rows[place], rows[:place]
    for above in rows[: place + has_header] if table.quotes is None and width > 1 else ():
        lines = text[above.start : above.stop].splitlines()
        if len(lines) > 1 and all(line.count(separator) == width - 1 for line in lines):
            raise stray_quote(above.number + 1)
    if has_header:
        titles = [title for title in titles if _is_full(title, width)]
        header = _widened([cell.strip() for cell in row.cells], rows[place + 1 :], width)
    else:
        header = [""] * width
    notes = [f"row {title.number + 1} is left out as a title." for title in titles[:1]]
    if not has_header and table.header is None and _are_positions(row.cells) and _by_digits(table):
        notes.append(f"row {row.number + 1} is read as data. If it is not, pass header=True.")
    offset = len(text[: row.stop if has_header else row.start].encode())
    return Dialect(separator, header, row.number + has_header, offset, notes)


def _best_reading(text: str, table: Table) -> _Reading:
    if table.separator:
        return _read(text, table.separator, table)
    readings = [
        _read(text, separator, table)
        for separator in _SEPARATORS
        if separator in ("\t", WHITESPACE) or separator in text
    ]
    best = max(readings, key=lambda one: (_shows_names(one, table), _fit(one, table)))
    return best if _shows_names(best, table) or _fit(best, table) else readings[0]


def _read(text: str, separator: str, table: Table) -> _Reading:
    found = itertools.islice(_rows(text, separator, table.quotes is not False), _MOST_ROWS)
    rows = [row for row in found if "".join(row.cells).strip()]
    widths = [len(row.cells) for row in rows if not row.is_comment(True)]
    # Among equally common widths the later one wins, since titles come first.
    width = collections.Counter(widths[::-1]).most_common(1)[0][0] if widths else 0
    return _Reading(separator, width, rows)


def _rows(text: str, separator: str, has_quotes: bool) -> Iterator[_Row]:
    """Yield the rows, with at most one cell more than the limit, up to an unclosed quote."""
    start, is_closed = 0, True
    for number in itertools.count():
        if start == len(text) or not is_closed:
            return
        line = _LINE.match(text, start)
        assert line is not None
        lead, stop = line[1].lstrip(" ")[:2], line.end()
        if separator == WHITESPACE and line[1].lstrip().startswith(("#", "%")):
            cells = list[str]()
        elif has_quotes and '"' in line[1] and lead not in ("# ", "% "):
            cells, stop, is_closed = _quoted_cells(text, start, separator)
        else:
            cells = line[1].split(None if separator == WHITESPACE else separator, MOST_COLUMNS)
        yield _Row(number, start, stop, cells, lead)
        start = stop


def _quoted_cells(text: str, place: int, separator: str) -> tuple[list[str], int, bool]:
    """Return the cells of the row at ``place``, where it stops, and whether its quotes close."""
    marks = " \t" if separator == WHITESPACE else re.escape(separator)
    padding = {WHITESPACE: "[ \t]*", " ": ""}.get(separator, " *")
    opening, plain = re.compile(f'{padding}("?)'), re.compile(rf"([^{marks}\r\n]*)([{marks}]?)")
    cells, is_closed = list[str](), True
    while True:
        front, quoted = opening.match(text, place), ""
        assert front is not None
        place = front.end()
        if front[1] and is_closed:
            odd = (run for run in _QUOTES.finditer(text, place) if (run.end() - run.start()) % 2)
            if closing := next(odd, None):
                quoted, place = text[place : closing.end() - 1].replace('""', '"'), closing.end()
            is_closed = closing is not None
        rest = plain.match(text, place)
        assert rest is not None
        if separator != WHITESPACE or front[1] or rest[1]:
            cells.append(quoted + rest[1])
        place = rest.end()
        if not rest[2] or len(cells) > MOST_COLUMNS:
            end = _LINE.match(text, place)
            assert end is not None
            return cells, end.end(), is_closed


def _shows_names(reading: _Reading, table: Table) -> bool:
    """Say whether a separator brings out a header. Spaces also do that in "from A to B"."""
    rows = [] if reading.separator == WHITESPACE else reading.rows[:_MOST_TITLES]
    rows = [row for row in rows if not row.is_comment(True) and len(row.cells) > 1]
    return any(
        _has_given_names(row, table) or naming.has_usual_names(table, row.cells)
        for row in rows
        if len(row.cells) == reading.width or row is reading.rows[0]
    )


def _fit(reading: _Reading, table: Table) -> int:
    """Count the rows that a separator splits evenly."""
    separator, width, rows = reading
    fitting = sum(len(row.cells) == width for row in rows if not row.is_comment(True))
    if separator == WHITESPACE:
        if not isinstance(table, EdgeTable) and fitting < len(rows):
            return 0  # A single column of names that hold spaces.
        if rows and any(cell.endswith((",", ";")) or cell == "|" for cell in rows[-1].cells):
            return 0  # A space after each separator.
    return fitting if width > 1 else 0


def _has_given_names(row: _Row, table: Table) -> bool:
    given = naming.given_names(table, len(row.cells))
    return bool(given) and given <= set(map(naming.normal_name, row.cells))


def _by_digits(table: Table) -> bool:
    return any(
        isinstance(name, str) and name.isdecimal() for name in naming.id_roles(table).values()
    )


def _named_header(
    rows: list[_Row], width: int, table: Table, separator: str, earlier: list[str] | None
) -> int | None:
    """Return the place of a row that has the names which the user gave, or the usual ones."""
    if earlier and any(earlier):
        for place, row in enumerate(rows[:_MOST_TITLES]):
            if {*map(naming.normal_name, row.cells)} == {*map(naming.normal_name, earlier)}:
                return place
    if naming.given_names(table, width):
        for place, row in enumerate(rows):
            if _has_given_names(row, table):
                return place
    for place, row in enumerate(rows):
        if len(row.cells) == width and naming.has_usual_names(table, row.cells):
            # One word such as "id" in the midst of a table is a value.
            above = rows[place - 1]
            is_value = place and above.number == row.number - 1 and _is_full(above, width)
            if not is_value or isinstance(table, EdgeTable) or naming.is_usual("id", row.cells[0]):
                return place
        if any(map(_is_number, row.cells)) and not _is_prose(row.cells):
            break
    first = rows[0].cells
    if separator == WHITESPACE and len(first) > width:
        return None
    is_named = len(first) > 1 and naming.has_usual_names(table, first)
    return 0 if is_named and not any(map(_is_number, first)) else None


def _full_width(reading: _Reading, table: Table) -> int:
    """Return the width of the first rows, where most of the later ones are short."""
    separator, width, rows = reading
    for row, below in itertools.pairwise(rows):
        if len(row.cells) == width:
            break
        if len(row.cells) > width and not any(cell.startswith(" ") for cell in row.cells):
            is_repeated = table.short_rows or len(below.cells) == len(row.cells)
            could_be_words = separator == WHITESPACE and _is_prose(row.cells)
            if naming.are_names(row.cells) or (is_repeated and not could_be_words):
                return len(row.cells)
    return width


def _first_of_table(
    rows: list[_Row], width: int, table: Table, earlier: list[str] | None
) -> tuple[int, bool]:
    """Return the place of the first row after the titles, and whether it is a header."""
    place = next((place for place, row in enumerate(rows) if _is_full(row, width)), 0)
    body = [(row.cells + [""] * width)[:width] for row in rows[place + 1 :]]
    has_header = table.header
    if has_header is None:
        has_header = _has_header(rows[place].cells, body, table)
    if has_header is None and earlier is None and isinstance(table, DatabaseTable):
        has_header = True  # A schema speaks of columns by their names.
    if has_header is None and (earlier is None or any(earlier)):
        raise DGLError(
            f"it is unclear whether row {rows[place].number + 1}, {rows[place].cells!s:.200}, "
            f"is a header; {HEADER_ADVICE}."
        )
    if has_header:
        return place, True
    # With no header below them, only words are a title. Any other row is data, or a fault.
    while place and not (_is_prose(rows[place - 1].cells) and _is_title(rows[place - 1], width)):
        place -= 1
    return place, False


def _is_title(row: _Row, width: int) -> bool:
    return len(row.cells) != width or " " in row.cells[0].strip()


def _is_full(row: _Row, width: int) -> bool:
    """Say whether a row fits the table, and is no title that a spreadsheet has padded."""
    is_padded = width > 1 and not "".join(row.cells[1:]).strip() and _is_prose(row.cells)
    return len(row.cells) == width and not is_padded


def _widened(header: list[str], rows: list[_Row], width: int) -> list[str]:
    """Give a header the cell it lacks over R's row numbers, or over a separator that ends rows."""
    if len(header) + 1 != width or any(len(row.cells) != width for row in rows):
        return header
    if not any(row.cells[-1].strip() for row in rows):
        return [*header, ""]
    counts = all(row.lead[:1] == '"' and row.cells[0].isdecimal() for row in rows)
    return ["", *header] if counts else header


def _is_prose(cells: list[str]) -> bool:
    return bool(re.match(r"\W*[^\W\d_]", cells[0]))


def _is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell.strip()) or _TIME.match(cell.strip()))


def _are_positions(cells: list[str]) -> bool:
    return len(cells) > 1 and cells == [str(index) for index in range(len(cells))]


def _has_header(first: list[str], body: list[list[str]], table: Table) -> bool | None:
    """Say whether the first row names the columns, or return ``None`` if nothing shows it."""
    gaps, ends = {*GAPS, *map(str.lower, table.missing)}, len(naming.id_roles(table))
    below = [
        [cells[column] for cells in body if cells[column].strip().lower() not in gaps]
        for column in range(len(first))
    ]
    is_number = [_is_number(cell) for cell in first]
    above_numbers = [2 * sum(map(_is_number, cells)) > len(cells) for cells in below]
    # pandas numbers the columns that have no names.
    if not first[0] and _are_positions(first[1:]):
        return True
    if _are_positions(first) and body and not any(map(_is_number, itertools.chain(*below[:ends]))):
        return True
    names_numbers = any(
        numbers and cell.strip().lower() not in gaps and not own
        for cell, own, numbers in zip(first, is_number, above_numbers, strict=True)
    )
    if names_numbers and not any(is_number[:ends]):
        return True
    if any(is_number[:ends]):
        return False
    if naming.are_names(first) and not any(naming.are_names(cells) for cells in body[:3]):
        return True
    if any(is_number) or {*first} & {*itertools.chain(*below)}:
        return False
    return None
