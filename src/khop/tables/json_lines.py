"""Read JSON Lines: one object on each line, whose keys are the columns.

Arrow's reader rounds large integers, and refuses a key whose values change type. Here every value
stays the text that was written, as in CSV.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.tables.part import BATCH_CELLS, Batch, Part, RowError, check_width
from khop.tables.records import read_records
from khop.tables.text import Opener, open_text

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_LINES_AT_ONCE = 20_000


class JsonLinesPart(Part):
    """A key that a line lacks is a gap, so the file is read once just to learn the keys."""

    def __init__(self, opener: Opener, encoding: str) -> None:
        self._opener, self._encoding = opener, encoding
        keys: dict[str, Any] = {}
        nested: dict[str, None] = {}
        for numbers, objects, may_nest in self._objects(_LINES_AT_ONCE):
            for number, one in zip(numbers, objects, strict=True):
                keys |= one
                check_width(len(keys), number)
                if may_nest:
                    nested |= {key: None for key, value in one.items() if _is_nested(value)}
        super().__init__([key for key in keys if key not in nested])
        if nested:
            self.notes.append(f"the keys {list(nested)[:30]} hold objects, and are left out.")

    def batches(self) -> Iterator[Batch]:
        """Yield all the rows."""
        step = min(_LINES_AT_ONCE, BATCH_CELLS // max(1, len(self.header)))
        for numbers, objects, _ in self._objects(step):
            columns = [
                pa.array([_as_text(one.get(key)) for one in objects], pa.string())
                for key in self.header
            ]
            yield Batch(numbers, [pc.utf8_trim_whitespace(cells) for cells in columns])

    def _objects(self, step: int) -> Iterator[tuple[np.ndarray, list[dict[str, Any]], bool]]:
        """Yield the numbers of some lines, their objects, and whether those may hold others."""
        with open_text(self._opener, self._encoding) as stream:
            for block in read_records(stream, 1, None, 1, False):
                filled = np.flatnonzero(pc.invert(pc.ascii_is_space(block.lines)))
                for start in range(0, len(filled), step):
                    places = filled[start : start + step]
                    lines, numbers = block.lines.take(places).to_pylist(), block.first + places
                    joined = f"[{','.join(lines)}]"
                    yield numbers, _parse(numbers, lines, joined), joined.count("{") > len(lines)


def _parse(numbers: np.ndarray, lines: list[str], joined: str) -> list[dict[str, Any]]:
    # One call for many lines is several times faster, but cannot say which is at fault.
    with contextlib.suppress(ValueError, RecursionError):
        objects = _DECODER.decode(joined)
        if len(objects) == len(lines) and {*map(type, objects)} == {dict}:
            return objects
    return [_parse_line(number, line) for number, line in zip(numbers, lines, strict=True)]


def _parse_line(number: int, line: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := _DECODER.decode(line), dict):
            return found
    raise RowError(number, f"JSON Lines has one whole object on each line, not {line[:80]!r}.")


def _is_nested(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and dict in map(type, value))


def _as_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is list:
        return f"[{', '.join(item if type(item) is str else json.dumps(item) for item in value)}]"
    return "" if value is None else json.dumps(value)
