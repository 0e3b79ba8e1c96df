"""Guess a column's kind, and convert its cells. A bad cell raises ``BadCellError``."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.errors import DGLError

# Categories with a role, which is never guessed.
ROLES = ("label", "relation")
KINDS = ("number", "boolean", "category", "vector", "time", *ROLES, "ignore")
MISSING_TIME = np.iinfo(np.int64).min

# In a column of text only the first two are gaps: "NA" is also Namibia.
GAPS = ("", "\\n", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat")

_MISSING = pa.array(GAPS)
_NO_TEXT = pa.array(["", "\\N"], pa.large_string())
_FLOAT = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
# Loose on purpose: what looks like a number or a date but does not parse is an error, not text.
_NUMBER_LIKE = (
    r"^[-+−(]?[$€£]?\s?[\d.,'’ \x{a0}\x{202f}]*\d\.?(e[-+]?\d+)?\s?[%€)]?$|^[-+]?inf(inity)?$"  # noqa: RUF001
)
TIME_LIKE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ](\d{4}|\d\d))([T ]\d\d?:.*)?$"
)
_GROUPED_OR_COMMA = r"^[-+]?(\d{1,3}([, .]\d{3})+([.,]\d+)?|\d+,\d+)$"
_VECTOR = rf"^([\[(]\s*{_FLOAT}|{_FLOAT}[\s,;]+{_FLOAT})([\s,;]+{_FLOAT})*[\s,]*[\])]?$"
_ZONED = r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$"
# Other ways to write a time that starts with its year, and what ISO 8601 has in their place.
_TO_ISO = (
    (r"^(\d{4})[/.](\d\d?)[/.](\d)", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)($|[T ])", r"\1-0\2\3"),
    (r"^(.{10}[T ])(\d:)", r"\10\2"),
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),
    (r"(:[\d.]+) ?(?:UTC|GMT)?([-+]\d\d(?::?\d\d)?)(?: [A-Z]{3,5})?$", r"\1\2"),
    (r"(:[\d.]+) ?(?:UTC|GMT|Z)$", r"\1Z"),
)
# The start of the year 10000, in seconds.
_LAST_SECOND = 253_402_300_800
_SAMPLE = 1000


class BadCellError(Exception):
    """The cell at ``index`` of a batch is not what its column holds."""

    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def is_text(cells: Any) -> bool:
    """Say whether an array holds strings."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def _is_list_of_words(cells: Any) -> bool:
    is_list = any(test(cells.type) for test in _KINDS_BY_TYPE["vector"])
    return is_list and is_text(pa.array([], cells.type.value_type))


def guess_kind(cells: Any) -> str | None:
    """Return the kind that most of the first cells have, or ``None`` if all are missing."""
    filled = present(cells)
    sample, is_whole = filled.drop_null()[:_SAMPLE], not filled.null_count
    if not len(sample):
        return None
    if _is_list_of_words(cells):
        return "category"
    if not is_text(cells):
        for kind, tests in _KINDS_BY_TYPE.items():
            if any(test(cells.type) for test in tests):
                return kind if is_whole or kind != "boolean" else "category"
        return "category"

    def count(pattern: str) -> int:
        return _matches(sample, pattern).true_count

    if 2 * count(TIME_LIKE) > len(sample):
        return "time"
    if 2 * (count(_VECTOR) - count(_GROUPED_OR_COMMA)) > len(sample):
        return "vector"
    if 2 * count(_NUMBER_LIKE) >= len(sample) and not count(r"^0\d+$"):
        return "number"
    return "boolean" if count("^(true|false)$") == len(sample) and is_whole else "category"


def guess_decimal(cells: Any) -> str | None:
    """Return "," or "." if the first cells show which is the decimal mark; "1,234" does not."""
    sample = cells[:_SAMPLE]
    if _matches(sample, r"^[-+]?(\d+,(\d\d?|\d{4,})|0,\d+)(e.*)?$").true_count:
        return ","
    return "." if _matches(sample, r"\.").true_count else None


def as_ids(cells: Any) -> Any:
    """Return ids (K,) as strings."""
    if pa.types.is_floating(cells.type):
        cells = _converted(cells, lambda some: some.cast(pa.int64()), "a whole number")
    ids = _converted(cells, lambda some: some.cast(pa.large_string()), "an id")
    _require(pc.greater(pc.binary_length(ids), 0), "the id is missing.")
    if is_text(cells):
        _require(pc.not_equal(ids, _NO_TEXT[1]), "the id is missing.")
    return ids


def as_categories(cells: Any) -> Any:
    """Return values (K,) as strings, with null for an empty one. Lists are joined by ";"."""
    if _is_list_of_words(cells):
        cells = pc.binary_join(cells.cast(pa.large_list(pa.string())), ";")
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    words = _converted(cells, lambda some: some.cast(pa.large_string()), "a category")
    return pc.if_else(pc.is_in(words, _NO_TEXT), None, words)


def without(cells: Any, gaps: Sequence[str]) -> Any:
    """Return the cells with null for each of the user's own spellings of a gap."""
    if gaps and is_text(cells):
        return pc.if_else(pc.is_in(cells, pa.array(gaps, cells.type)), None, cells)
    numbers = [float(gap) for gap in gaps if re.fullmatch(_FLOAT, gap, re.IGNORECASE)]
    if numbers and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        common = cells.type if pa.types.is_floating(cells.type) else pa.float64()
        marked = pc.is_in(cells.cast(common, safe=False), pa.array(numbers).cast(common))
        return pc.if_else(marked, None, cells)
    return cells


def as_numbers(cells: Any, decimal: str) -> np.ndarray:
    """Return numbers (K,): int64 if all are integers, or else float64 with NaN where missing."""
    if is_text(cells):
        if pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")), skip_nulls=False).as_py():
            try:
                return cells.cast(pa.int64()).to_numpy()
            except pa.ArrowInvalid:
                pass
    elif pa.types.is_integer(cells.type) and not cells.null_count:
        return _converted(cells, lambda some: some.cast(pa.int64()), "an int64").to_numpy()

    def parse(some: Any) -> Any:
        if is_text(some) and decimal == ",":
            # A point would be a thousands mark, which is not guessed at.
            some = pc.replace_substring(pc.replace_substring(some, ".", "?"), ",", ".")
        return some.cast(pa.float64(), safe=False)

    what = f"a plain number with the decimal mark {decimal!r}"
    return _converted(present(cells), parse, what).to_numpy(zero_copy_only=False)


def as_booleans(cells: Any) -> np.ndarray:
    """Return truth values (K,)."""
    values = _converted(present(cells), lambda some: some.cast(pa.bool_()), "true or false")
    _require(values.is_valid(), "a truth value is missing.")
    return values.to_numpy(zero_copy_only=False)


def as_times(cells: Any, time_format: str | None) -> np.ndarray:
    """Return microseconds (K,) since 1970 in UTC. Numbers are taken as seconds."""
    filled = present(cells)
    if time_format is None and guess_kind(cells) == "number":
        seconds = as_numbers(cells, ".").astype(np.float64)
        problem = "a number counts seconds since 1970, and this many are past the year 9999."
        _require(pa.array(~(np.abs(seconds) >= _LAST_SECOND)), problem)
        micros = np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64)
        return np.where(np.isnan(seconds), MISSING_TIME, micros)

    def parse(some: Any) -> Any:
        if not is_text(some):
            return some.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        if time_format is not None:
            return _strptime(some, time_format).cast(pa.int64())
        try:
            return _from_iso(some)
        except pa.ArrowInvalid:
            for spelling, iso in _TO_ISO:
                some = pc.replace_substring_regex(some, spelling, iso)
            return _from_iso(some)

    what = f"a time in {time_format or 'ISO 8601 (for others, pass time_format)'}"
    return _converted(filled, parse, what).fill_null(MISSING_TIME).to_numpy()


def parse_time(text: str) -> int:
    """Return the microseconds since 1970 of a time in ISO 8601, in UTC if it has no zone."""
    cells = pa.array([str(text).strip()])
    if guess_kind(cells) == "time":
        with contextlib.suppress(BadCellError):
            return int(as_times(cells, None)[0])
    raise DGLError(f"{text!r} is not a time such as 2024-05-31 or 2024-05-31T18:30:00+02:00.")


def _from_iso(cells: Any) -> Any:
    zoned = _matches(cells, _ZONED)
    aware = pc.if_else(zoned, cells, None).cast(pa.timestamp("us", "UTC"))
    naive = pc.if_else(zoned, None, cells).cast(pa.timestamp("us"))
    return pc.coalesce(aware.cast(pa.int64()), naive.cast(pa.int64()))


def _strptime(cells: Any, time_format: str) -> Any:
    times = pc.strptime(cells, time_format, "us")
    # Arrow takes 31 February for a day in March. Without its month, a text shows its own day.
    if "%d" in time_format and "%m" in time_format and "%z" not in time_format:
        as_written = pc.strptime(cells, time_format.replace("%m", "%M"), "us", error_is_null=True)
        if pc.any(pc.not_equal(pc.day(as_written), pc.day(times))).as_py():
            raise pa.ArrowInvalid("There is no such day.")
    return times


def as_vectors(cells: Any, width: int | None) -> np.ndarray:
    """Return float32 vectors (K, D), which must have ``width`` if that is known."""
    filled = present(cells)
    _require(filled.is_valid(), "a vector is missing.")

    def parse(some: Any) -> Any:
        if is_text(some):
            for mark in ",;":
                some = pc.replace_substring(some, mark, " ")
            some = pc.ascii_split_whitespace(pc.ascii_trim(some, "[]() \t\r\n"))
        return some.cast(pa.large_list(pa.float32()), safe=False)

    vectors = _converted(filled, parse, "a vector of numbers")
    width = len(vectors[0]) if width is None else width
    _require(pc.equal(pc.list_value_length(vectors), width), f"a vector must have {width} numbers.")
    return vectors.flatten().to_numpy(zero_copy_only=False).reshape(len(vectors), width)


def _matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern, ignore_case=True)


def present(cells: Any) -> Any:
    """Return the cells with null for each spelling of a missing value."""
    if not is_text(cells):
        return cells
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING.cast(cells.type)), None, cells)


def _require(good: Any, problem: str) -> None:
    index = pc.index(good.fill_null(False), False).as_py()
    if index >= 0:
        raise BadCellError(index, problem)


def _converted(cells: Any, convert: Callable[[Any], Any], what: str) -> Any:
    """Return ``convert(cells)``. Arrow does not say which cell failed, so halving finds it."""

    def attempt(some: Any) -> Any:
        try:
            return convert(some)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None

    if (converted := attempt(cells)) is not None:
        return converted
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if attempt(cells[low:middle]) is None else (middle, high)
    raise BadCellError(low, f"{repr(cells[low].as_py())[:80]} is not {what}.")


_KINDS_BY_TYPE = {
    "boolean": (pa.types.is_boolean,),
    "number": (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    "time": (pa.types.is_timestamp, pa.types.is_date),
    "vector": (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list),
}
