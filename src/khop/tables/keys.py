"""Collect a table's key, and find the rows that the values of a link stand for."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.tables import cells as convert
from khop.tables.vocabulary import as_integers_if_exact

_FLOAT64_EXACT = 1 << 53
_WHOLE = r"^-?\d+(\.0*)?$"
_MAY_VARY = r"^[-+.,:\deT ]+$|^\s|\s$"
# Spellings of one value that saving a table brings about, and what is left of each.
_LOOSER = (
    (r"^([-+]?\d+)[.,]0*$", r"\1"),
    (r"^\+?(-?)0*(\d+)$", r"\1\2"),
    (r"^(\d{4}-\d\d-\d\d)[T ]00:00:00(\.0*)?$", r"\1"),
)


def as_keys(cells: Any) -> Any:
    """Return the cells (K,) of a key or a link as int64 or else as strings, with null for gaps."""
    kind = cells.type
    if pa.types.is_floating(kind):
        cells = cells.cast(pa.float64())
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        rounded = pc.index(pc.greater(pc.abs(cells), float(_FLOAT64_EXACT)), True).as_py()
        if rounded >= 0:
            problem = "has lost digits as a float. Save the column as integers or as text."
            raise convert.BadCellError(rounded, f"{cells[rounded].as_py()!r} {problem}")
        if pc.all(pc.equal(pc.floor(cells), cells), min_count=0).as_py():
            return cells.cast(pa.int64())
    elif pa.types.is_signed_integer(kind) or pa.types.is_null(kind):
        return cells.cast(pa.int64())
    elif isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
        # Such as a UUID in 16 bytes.
        values = getattr(cells, "storage", cells).to_pylist()
        cells = pa.array([_spelled(value) for value in values], pa.large_string())
    return as_integers_if_exact(convert.as_categories(cells))


def _spelled(value: Any) -> str | None:
    if not isinstance(value, bytes):
        return None if value is None else str(value)
    return value.decode() if value.isascii() and value.decode().isprintable() else value.hex()


def joined(pieces: list[Any]) -> Any:
    """Return the results of ``as_keys`` as one array. If all are like "1.0", they are integers."""
    if all(piece.type == pa.int64() for piece in pieces):
        return pa.chunked_array(pieces, pa.int64()).combine_chunks()
    words = pa.concat_arrays([piece.cast(pa.large_string()) for piece in pieces])
    if all(pc.all(pc.match_substring_regex(some, _WHOLE)).as_py() for some in (words[:9], words)):
        return as_integers_if_exact(pc.replace_substring_regex(words, *_LOOSER[0]))
    return words


def first_repeat(keys: Any) -> tuple[int, int] | None:
    """Return the first row whose key an earlier row has, and that earlier row."""
    if len(keys) < 2 or pc.all(pc.less(keys[:-1], keys[1:])).as_py():
        return None
    # Ranks take less memory than a hash table, or a sorted copy, of long keys.
    ranks = pc.rank(keys, tiebreaker="dense").to_numpy().astype(np.int64)
    if ranks.max() == len(keys):
        return None
    firsts = np.unique(ranks, return_index=True)[1][ranks - 1]
    index = int(np.argmax(firsts != np.arange(len(keys))))
    return index, int(firsts[index])


def find_rows(values: Any, keys: Any) -> np.ndarray:
    """Return the place (K,) of each value among distinct keys, or -1. 7, "7.0" and "007" match."""
    values = as_integers_if_exact(values) if convert.is_text(values) else values
    if keys.type == pa.int64():
        if values.type != keys.type:
            words = _loose(values.cast(pa.large_string()))
            is_integer = pc.match_substring_regex(words, r"^-?(\d{1,18}|[1-8]\d{18}|9[01]\d{17})$")
            values = pc.if_else(is_integer, words, None).cast(pa.int64())
        return _places(values, keys)
    values = values.cast(pa.large_string())
    places = _places(values, keys)
    if len(lost := np.flatnonzero(places < 0)):
        wanted = _loose(values.take(lost))
        # Most keys have no other spelling, and rewriting them all would copy them several times.
        near = pc.indices_nonzero(
            pc.or_(pc.is_in(keys, wanted), pc.match_substring_regex(keys, _MAY_VARY))
        )
        known = _loose(keys.take(near))
        first, last = _places(wanted, known), len(known) - 1 - _places(wanted, known[::-1])
        # 7 is neither of "07" and "007".
        places[lost] = np.append(near.to_numpy().astype(np.int32), -1)[
            np.where(first == last, first, -1)
        ]
    return places


def are_gaps(values: Any) -> np.ndarray:
    """Return a mask of the values, such as "NULL", that mean a gap unless a key has them."""
    words = pc.ascii_lower(values.cast(pa.large_string()))
    return pc.is_in(words, pa.array(convert.GAPS, words.type)).to_numpy(zero_copy_only=False)


def _places(values: Any, keys: Any) -> np.ndarray:
    """Hash only the keys that are wanted, since a table may have many millions."""
    wanted = pc.indices_nonzero(pc.is_in(keys, values, skip_nulls=True)).cast(pa.int32())
    return wanted.take(pc.index_in(values, keys.take(wanted))).fill_null(-1).to_numpy().copy()


def _loose(words: Any) -> Any:
    words = pc.utf8_trim_whitespace(words)
    # R writes 100000 as 1e+05.
    is_power = pc.match_substring_regex(words, r"^\d(\.\d+)?e\+(0\d|1[0-4])$")
    if is_power.true_count:
        numbers = pc.if_else(is_power, words, None).cast(pa.float64())
        whole = pc.if_else(pc.equal(pc.floor(numbers), numbers), numbers, None).cast(pa.int64())
        words = pc.coalesce(whole.cast(words.type), words)
    for spelling, plain in _LOOSER:
        words = pc.replace_substring_regex(words, spelling, plain)
    return words
