"""Cut text into rows, and refuse quotes that would swallow some.

Arrow takes an unclosed quote for a cell that lasts to the end of the file, and cannot say which row
is too long. So the rows are found here, with whole-array operations, and Arrow only splits them.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from khop.tables.part import RowError

WHITESPACE = "whitespace"
ROW_BYTES = 16 << 20
_FEW_LONG_CELLS = 10
_QUOTE, _SPACE, _TAB, _CR, _LF = b'" \t\r\n'
_NO_QUOTES = "If quotes are plain text in this file, import with quotes=False."


class Records(NamedTuple):
    """Whole rows of text, the first of which has the number ``first``."""

    first: int
    lines: Any
    """An Arrow array (K,) of the rows, each with its line end."""
    widths: np.ndarray
    first_bytes: np.ndarray


def too_long(number: int) -> RowError:
    """Return the error for a row past the limit."""
    return RowError(
        number,
        f"it is longer than the limit of {ROW_BYTES >> 20} MB, or has a quote that is not closed.",
    )


def stray_quote(number: int) -> RowError:
    """Return the error for a quoted cell that holds what look like further rows."""
    return RowError(
        number,
        f"a quote opens a cell that takes in the rows below. {_NO_QUOTES} "
        "If that is one cell, import with quotes=True.",
    )


def read_records(
    stream: Any, first: int, separator: str | None, width: int, quotes: bool | None
) -> Iterator[Records]:
    """Yield the rows of UTF-8 text. Runs of whitespace that separate cells become tabs."""
    rest, is_last = b"", False
    while not is_last:
        # One byte more shows whether a CR at the end has an LF after it.
        text = rest + stream.read(ROW_BYTES + 1 - len(rest))
        is_last = len(text) <= ROW_BYTES
        if is_last and not text:
            return
        if is_last and not text.endswith(b"\n"):
            text += b"\n"
        block = _Block(text, separator, quotes is not False)
        if block.size:
            block.check_cells_of_several_lines(first, width if quotes is None else None)
            yield block.records(first)
        elif not is_last:
            raise too_long(first)
        first, rest = first + len(block.ends), text[block.size :]
    if rest:
        raise RowError(first, f"a quote opens a cell and is never closed. {_NO_QUOTES}")


class _Block:
    """Text that starts with a row. Its first ``size`` bytes are whole rows, cut at ``ends``."""

    def __init__(self, text: bytes, separator: str | None, has_quotes: bool) -> None:
        self._data = data = np.frombuffer(text, np.uint8)
        self._by_spaces = separator == WHITESPACE
        self._marks = b" \t" if self._by_spaces else (separator or "\n").encode()
        breaks = data == _LF
        if b"\r" in text:
            breaks[:-1] |= (data[:-1] == _CR) & ~breaks[1:]
        self.ends = self._line_ends = np.flatnonzero(breaks) + 1
        self._outside: np.ndarray | None = None
        if has_quotes and b'"' in text:
            self._outside = self._follow_quotes()
            self.ends = self.ends[self._outside[self.ends - 1]]
        self.size = int(self.ends[-1]) if len(self.ends) else 0

    def _is_border(self, values: np.ndarray) -> np.ndarray:
        return _is_any(values, self._marks + b"\r\n")

    def _follow_quotes(self) -> np.ndarray:
        """Return a mask of the bytes that are outside quoted cells."""
        data = self._data
        is_quote = data == _QUOTE
        bounds = np.flatnonzero(np.diff(is_quote, prepend=False, append=False))
        starts, stops = bounds[::2], bounds[1::2]
        fronts = starts if _SPACE in self._marks else _before_spaces(data, starts)
        may_open = self._is_border(data[fronts - 1]) | (fronts == 0)
        # An even run of quotes changes nothing. An odd one closes the cell if one is open, and
        # otherwise opens one if it stands at the start of a cell.
        is_odd = ((stops - starts) & 1).astype(bool)
        turns = np.cumsum(is_odd, dtype=np.int32)
        resets = np.maximum.accumulate(turns * (is_odd & ~may_open))
        is_open = np.concatenate([[False], ((turns - resets) & 1).astype(bool)])
        self._opens = starts[is_open[1:] & ~is_open[:-1]]
        self._closes = stops[is_open[:-1] & ~is_open[1:]]
        late = (fronts < starts) & may_open & ~is_open[:-1]
        if late.any():
            # Arrow wants the quote first. Cells are trimmed, so the spaces may follow it.
            self._data = data.copy()
            self._data[starts[late]], self._data[fronts[late]] = _SPACE, _QUOTE
        return np.repeat(~is_open, np.diff(stops, prepend=0, append=len(data)))

    def check_cells_of_several_lines(self, first: int, width: int | None) -> None:
        """Refuse those that end in mid-cell or, given a ``width``, whose lines look like rows."""
        line_ends = self._line_ends[: np.searchsorted(self._line_ends, self.size, "right")]
        if len(line_ends) == len(self.ends):
            return
        data = self._data[: self.size]
        closes = self._closes[self._closes < self.size]
        opens = self._opens[: len(closes)]
        spans = np.searchsorted(line_ends, opens, "right") < np.searchsorted(line_ends, closes)
        follows = closes[spans]
        if _SPACE not in self._marks:
            follows = len(data) - _before_spaces(data[::-1], len(data) - follows)
        suspects = np.searchsorted(self.ends, follows[~self._is_border(data[follows])], "right")
        if width is not None:
            suspects = np.concatenate([suspects, self._made_of_rows(data, line_ends, width)])
        if len(suspects):
            number = first + int(suspects.min())
            if width is None:
                raise RowError(number, "a quote opens a cell that another closes in mid-text.")
            raise stray_quote(number)

    def _made_of_rows(self, data: np.ndarray, line_ends: np.ndarray, width: int) -> np.ndarray:
        """Return the rows with further lines that would be rows by themselves."""
        # In prose a space follows the comma.
        marks = _is_any(data[:-1], self._marks) & (data[1:] != _SPACE)
        widths = _counts(marks, line_ends) + 1
        starts = np.concatenate([[0], line_ends[:-1]])
        leading = data[starts + (data[starts] == _QUOTE)]
        is_digit = (leading >= ord("0")) & (leading <= ord("9"))
        rows = np.searchsorted(self.ends, line_ends)
        heads = np.flatnonzero(np.diff(rows, prepend=-1))
        are_alike = (widths == width) & (is_digit == is_digit[heads][rows])
        are_alike[heads] = False
        alike, further = np.bincount(rows, are_alike), np.bincount(rows) - 1
        if np.count_nonzero(further) > _FEW_LONG_CELLS:
            # Among many cells of several lines, some have a line that fits by chance.
            alike[(alike < 3) | (2 * alike <= further)] = 0
        # Without its quotes, a cell that took in rows leaves the separators of whole rows.
        separators = np.bincount(rows, widths - 1)
        is_whole = (separators % max(1, width - 1) == 0) & (separators >= 2 * (width - 1))
        starts_alike = (widths[heads] == width) | (is_digit[heads] & (widths[heads] < width))
        return np.flatnonzero(starts_alike & ((alike > 2) | ((alike > 0) & is_whole)))

    def records(self, first: int) -> Records:
        """Return the whole rows."""
        data, ends = self._data[: self.size], self.ends
        marks = _is_any(data, self._marks)
        if self._outside is not None:
            marks &= self._outside[: self.size]
        if self._by_spaces:
            data, marks, ends = _with_single_tabs(data, marks, ends)
        offsets = np.concatenate([[0], ends])
        lines = pa.LargeStringArray.from_buffers(len(ends), *map(pa.py_buffer, (offsets, data)))
        return Records(first, lines, _counts(marks, ends) + 1, data[offsets[:-1]])


def _is_any(values: np.ndarray, choices: bytes) -> np.ndarray:
    found = values == choices[0]
    for choice in choices[1:]:
        found |= values == choice
    return found


def _counts(mask: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Count the true values in each of the stretches that ``ends`` cut."""
    return np.diff(np.searchsorted(np.flatnonzero(mask), ends), prepend=0)


def _before_spaces(data: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Move each place back over the spaces that stand before it."""
    spaced = (data[places - 1] == _SPACE) & (places > 0)
    if not spaced.any():
        return places
    runs = np.flatnonzero(np.diff(data == _SPACE, prepend=False))
    moved = places.copy()
    moved[spaced] = runs[np.searchsorted(runs, places[spaced]) - 1]
    return moved


def _with_single_tabs(
    data: np.ndarray, marks: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Leave one tab between cells, and none at either end of a row."""
    data = data - marks * (data - np.uint8(_TAB))
    # A run's last byte goes if a line end follows, and its others in any case. Then a row's first.
    extra = marks.copy()
    extra[:-1] &= marks[1:] | _is_any(data[1:], b"\r\n")
    for leading in (False, True):
        if leading:
            extra, starts = np.zeros(len(data), bool), np.concatenate([[0], ends[:-1]])
            extra[starts] = marks[starts]
        if extra.any():
            data, marks, ends = data[~extra], marks[~extra], ends - _counts(extra, ends).cumsum()
    return data, marks, ends
