"""Collect a table's feature columns batch by batch, in a scratch file rather than in memory."""

import unicodedata
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.errors import DGLError
from khop.io.scratch import Spool
from khop.storage.disk import NPY_ERRORS
from khop.tables import cells as convert
from khop.tables.rows import Rows, warn
from khop.tables.vocabulary import Vocabulary

# Up to here float32 holds every integer. Larger numbers, such as times, keep float64.
_FLOAT32_EXACT = 1 << 24
_PIECE_BYTES = 1 << 24
# A column with more values holds codes or free text, in which case matters.
_MOST_COMPARED = 10_000
_NAMED = ("category", *convert.ROLES)


class TableColumn:
    """One feature column of a table. Its kind is fixed by the first batch that has a value."""

    def __init__(self, rows: Rows, position: int, scratch: IO[bytes]) -> None:
        self.kind, self.categories = rows.kinds.get(position), None
        if self.kind not in (None, *convert.KINDS):
            raise DGLError(f"A column's kind must be one of {convert.KINDS}, not {self.kind!r}.")
        self._rows, self._position, self._spool = rows, position, Spool(scratch)
        self._decimal, self._width = rows.table.decimal, None
        self._undecided: list[tuple[int, Any]] = []
        self._vocabulary = Vocabulary()
        self._has_fractions = self._is_large = False

    def add(self, start: int, cells: Any) -> None:
        """Take the cells (K,) of the data rows from ``start`` on."""
        cells = convert.without(cells, self._rows.table.missing)
        self.kind = self.kind or convert.guess_kind(cells)
        if self.kind is None:
            # All are gaps so far, unless the column turns out to be text, such as "NA".
            words = convert.as_categories(cells) if convert.is_text(cells) else pa.nulls(len(cells))
            self._undecided.append((start, pc.run_end_encode(words)))
            return
        for first, batch in (*self._take_undecided(), (start, cells)):
            try:
                self._convert(batch)
            except convert.BadCellError as bad:
                self._refuse(first + bad.index, bad.problem)

    def _refuse(self, index: int, problem: str) -> None:
        hint = ' The options "columns" and "decimal" say how to read it otherwise.'
        raise self._rows.error(index, self._position, problem + hint) from None

    def values(self) -> Any:
        """Return the distinct values so far of a column of names."""
        return self._vocabulary.words

    def _take_undecided(self) -> list[tuple[int, Any]]:
        waiting, self._undecided = self._undecided, []
        return [(first, pc.run_end_decode(runs)) for first, runs in waiting]

    def _convert(self, cells: Any) -> None:
        if self.kind in _NAMED:
            self._spool.add(self._vocabulary.add(convert.as_categories(cells)))
        elif self.kind == "number":
            if self._decimal is None and convert.is_text(cells):
                self._decimal = convert.guess_decimal(cells) if self._rows.separator != "," else "."
            values = convert.as_numbers(cells, self._decimal or ".")
            self._has_fractions |= values.dtype.kind == "f"
            self._is_large |= bool((np.isfinite(values) & (np.abs(values) > _FLOAT32_EXACT)).any())
            self._spool.add(values)
        elif self.kind == "vector":
            values = convert.as_vectors(cells, self._width)
            self._width = values.shape[1]
            self._spool.add(values)
        elif self.kind == "time":
            self._spool.add(convert.as_times(cells, self._rows.table.time_format))
        elif self.kind == "boolean":
            self._spool.add(convert.as_booleans(cells))

    def finish(self) -> Scheme | None:
        """Return the scheme, or ``None`` for a column that is ignored or has no value at all."""
        if any("NA" in pc.unique(runs.values).to_pylist() for _, runs in self._undecided):
            self.kind = "category"
            for _, batch in self._take_undecided():
                self._convert(batch)
        if self.kind in (None, "ignore"):
            return None
        if self.kind in _NAMED:
            self.categories, self._ranks = self._vocabulary.sorted()
            if twins := _spelled_alike(self.categories):
                name = self._rows.names[self._position]
                warn(
                    f"{self._rows.path}: {twins[0]!a} and {twins[1]!a} are two values of {name!r}."
                )
        elif self.kind == "vector":
            return Scheme((self._width or 0,), torch.float32)
        elif self._has_fractions:
            return Scheme((), torch.float64 if self._is_large else torch.float32)
        return Scheme((), torch.bool if self.kind == "boolean" else torch.int64)

    def pieces(self) -> Iterator[Tensor]:
        """Yield the rows (K, ...) in order."""
        for values in self._spool:
            yield torch.from_numpy(self._ranks[values] if self.kind in _NAMED else values)


def _spelled_alike(names: Any) -> list[str]:
    """Return names that differ only in case, Unicode form or a final point, if there are any."""
    if not convert.is_text(names) or not 1 < len(names) <= _MOST_COMPARED:
        return []
    first: dict[str, str] = {}
    for name in names.to_pylist():
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        if first.setdefault(plain, name) != name:
            return [first[plain], name]
    return []


class ArrayColumn:
    """Features (N, ...) from a ``.npy`` file."""

    kind, categories = "vector", None

    def __init__(self, path: Any) -> None:
        try:
            self._array = np.lib.format.open_memmap(path, "r")
        except NPY_ERRORS as error:
            raise DGLError(f"Cannot read {path} as a .npy file of numbers: {error}") from None
        if self._array.dtype.kind not in "biuf" or not self._array.ndim:
            found = f"{self._array.dtype} of shape {self._array.shape}"
            raise DGLError(f"{path} must hold rows of numbers, but holds {found}.")
        self.count = len(self._array)

    def finish(self) -> Scheme:
        """Return the scheme. float64, NumPy's default, becomes PyTorch's, float32."""
        dtype = self._piece(0, 0).dtype
        return Scheme(self._array.shape[1:], torch.float32 if dtype == torch.float64 else dtype)

    def pieces(self) -> Iterator[Tensor]:
        """Yield the rows (K, ...) in order."""
        step = max(1, _PIECE_BYTES // max(1, self._array[:1].nbytes))
        return (self._piece(start, start + step) for start in range(0, self.count, step))

    def _piece(self, start: int, stop: int) -> Tensor:
        native = self._array.dtype.newbyteorder("=")
        return torch.from_numpy(np.array(self._array[start:stop], native, order="C"))
