"""The times of a database's rows: their units, their zones, and those taken through links."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.tables import cells as convert

# From these sizes on, numbers count finer units: 1e11 is the year 1973 in ms, but 5138 in seconds.
_PER_SECOND = ((1e17, 10**9), (1e14, 10**6), (1e11, 10**3))
# Smaller numbers, which are before 1980 as seconds, more likely count something else.
LEAST_UNIX = 3e8
_DAY = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_DIGITS = {
    "%Y": r"^(1[5-9]|20)\d\d$",
    "%Y%m%d": _DAY + "$",
    "%Y%m%d%H%M%S": _DAY + r"[0-2]\d[0-5]\d[0-5]\d$",
}
_ZONED = r"\d:\d\d.*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?( [A-Z]{3,5})?)$"


class TimeReader:
    """Converts the batches of one column. The first that has values decides what numbers mean.

    Attributes:
        doubt: How numbers are read, if they are not plainly Unix times.
        zones: Holds ``True`` if a time had a zone, and ``False`` if one had none.
    """

    def __init__(self, time_format: str | None) -> None:
        self._format = time_format
        self._per_second: int | None = None
        self._digits: str | None = None
        self.doubt = ""
        self.zones: set[bool] = set()

    def read(self, cells: Any) -> np.ndarray:
        """Return microseconds (K,) since 1970 in UTC."""
        kind = convert.guess_kind(cells)
        if kind is None:
            return np.full(len(cells), convert.MISSING_TIME)
        if self._format and not self.zones and _needs_no_format(cells, kind, self._format):
            self._format = None
        if kind == "number" and not (self._format and convert.is_text(cells)):
            return self._from_numbers(convert.as_numbers(cells, "."))
        if not convert.is_text(cells):
            self.zones.add(getattr(cells.type, "tz", None) is not None)
            return convert.as_times(cells, None)
        times = convert.as_times(cells, self._format)
        if self._format:
            self.zones.add("%z" in self._format or self._format.endswith("Z"))
        else:
            zoned = pc.match_substring_regex(cells, _ZONED).to_numpy(zero_copy_only=False)
            self.zones.update(np.unique(zoned[times != convert.MISSING_TIME]).tolist())
        return times

    def _from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        present = ~np.isnan(numbers)
        if self._per_second is None:
            size = np.median(np.abs(numbers[present]))
            self._per_second = next((count for least, count in _PER_SECOND if size >= least), 1)
            self._digits = None if self._format else digit_format(numbers[present])
            if self._digits:
                self.doubt = f"dates in {self._digits}"
            elif size < LEAST_UNIX and not self._format:
                self.doubt = "seconds since 1970. If they count days, save them as dates"
        if spelled := self._format or self._digits:
            self.zones.add(False)
            return convert.as_times(_as_digits(numbers), spelled)
        self.zones.add(True)
        times = convert.as_times(pa.array(numbers / self._per_second), None)
        if numbers.dtype.kind == "f":
            return times
        # Integers need not pass through floats, which would round microseconds.
        count = self._per_second
        return numbers * (10**6 // count) if count <= 10**6 else numbers // (count // 10**6)


def _needs_no_format(cells: Any, kind: str, time_format: str) -> bool:
    """Say whether a table's format is meant for its other columns, and not for this one."""
    if kind == "number":
        return bool(re.search(r"[-/ :]", time_format))
    if not convert.is_text(cells) or time_format.startswith("%Y"):
        return False
    return bool(pc.match_substring_regex(cells[:1000], r"^\d{4}-\d\d-\d\d").true_count)


def digit_format(numbers: np.ndarray) -> str | None:
    """Return the format of numbers (K,) if most are like 2024 or 20240531, and count nothing."""
    digits = _as_digits(numbers[:: max(1, len(numbers) // 1000)])
    for spelled, pattern in _DIGITS.items():
        if pc.match_substring_regex(digits, pattern).true_count > 0.9 * len(digits):
            return spelled
    return None


def _as_digits(numbers: np.ndarray) -> Any:
    known = np.isfinite(numbers)
    if numbers.dtype.kind == "f" and (numbers[known] % 1 == 0).all():
        numbers = np.where(known, numbers, 0).astype(np.int64)
    return pa.array(numbers, mask=~known).cast(pa.string())


class BorrowedTimes:
    """The times (N,) of linked rows, as a feature."""

    kind, categories = "time", None

    def __init__(self, times: np.ndarray) -> None:
        self._times = times

    def finish(self) -> Scheme:
        """Return the scheme."""
        return Scheme((), torch.int64)

    def pieces(self) -> Iterator[Tensor]:
        """Yield the rows (K,) in order."""
        yield torch.from_numpy(self._times)
