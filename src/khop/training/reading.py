"""An encoder applied to one graph's columns, as features that a loader can fetch."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.storage import Feature
from khop.tables.cells import guess_kind
from khop.training import text
from khop.training.columns import as_numbers, as_words, places_in
from khop.training.encoder import DERIVED, NAMES, NUMBERS, TEXT, Column, Encoder
from khop.training.source import Rows, Side

_PIECE_VALUES = 1 << 20
_NAMED = ("category", "label", "relation", "boolean")
_Read = Callable[[Tensor], Tensor]


def check_column(side: Side, name: str, kind: str, width: int | None = None) -> None:
    """Raise unless ``side`` has a column that a run was trained on, and of the same kind."""
    if name not in side.kinds:
        raise DGLError(f"{side.title} lacks the {side.called(name)}, which the run needs.")
    found, size = side.kinds[name], math.prod(side.columns[name].shape[1:])
    start = f"{side.title} has the {side.called(name)}"
    if found != kind and not (found in _NAMED and kind in _NAMED):
        raise DGLError(f"{start} as a {found}, but the run was trained on it as a {kind}.")
    if width not in (None, size):
        raise DGLError(f"{start} with {size} numbers a row, but the run was trained on {width}.")


class _ByName:
    """Rows that are worked out from names, each when it is first needed. Code -1 is no name."""

    def __init__(self, names: pa.Array, work: Callable[[list[str]], Tensor], gap: Tensor) -> None:
        self._names, self._work, self._lock = names, work, threading.Lock()
        self._rows = gap.new_empty((len(names) + 1, len(gap)))
        self._is_done = torch.zeros(len(names) + 1, dtype=torch.bool)
        self._rows[-1], self._is_done[-1] = gap, True

    def __getitem__(self, codes: Tensor) -> Tensor:
        with self._lock:
            if len(new := codes[~self._is_done[codes]].unique()):
                self._rows[new] = self._work(as_words(self._names.take(new.numpy())).to_pylist())
                self._is_done[new] = True
        return self._rows[codes]


class _Encoded(Feature):
    def __init__(self, count: int, width: int, dtype: torch.dtype, parts: list[_Read]) -> None:
        self._shape, self._dtype, self._parts = (count, width), dtype, parts

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    def read(self, ids: Tensor | None = None) -> Tensor:
        ids = torch.arange(self._shape[0]) if ids is None else ids.long()
        rows = torch.empty((len(ids), self._shape[1]), dtype=self._dtype)
        step = max(_PIECE_VALUES // max(self._shape[1], 1), 1024)
        for start in range(0, len(ids) if self._parts else 0, step):
            some = ids[start : start + step]
            torch.cat([read(some) for read in self._parts], 1, out=rows[start : start + step])
        return rows

    def write(self, ids: Tensor, values: Tensor) -> None:
        raise DGLError("Encoded columns cannot be written to.")


def encoded(encoder: Encoder, side: Side, derived: Sequence[Rows] = ()) -> tuple[Feature, Feature]:
    """Return the numbers (M, F) and the tokens (M, T). ``derived`` has the tables of that kind."""
    numbers: list[_Read] = []
    tokens: list[_Read] = []
    summaries = iter(derived)
    for place, column in enumerate(encoder.columns):
        if column.kind == DERIVED:
            read = next(summaries).__getitem__
        else:
            check_column(
                side, column.name, column.kind, column.width if column.form == NUMBERS else None
            )
            read = _raw_reader(encoder, place, side)
        if column.is_numeric:
            scaler = torch.tensor([column.center, column.scale], dtype=torch.float64)
            numbers.append(functools.partial(_scaled, encoder, column, scaler[0], scaler[1], read))
        else:
            tokens.append(read)
    return (
        _Encoded(side.count, len(encoder.number_owners), torch.float32, numbers),
        _Encoded(side.count, len(encoder.token_owners), torch.int32, tokens),
    )


def _raw_reader(encoder: Encoder, place: int, side: Side) -> _Read:
    column, first = encoder.columns[place], encoder.first_token(place)
    table, names = side.columns[column.name], side.names(column.name)
    if column.form == NUMBERS:
        return table.__getitem__
    if column.form == NAMES:
        places = places_in(column.vocabulary, names)
        if (
            len(places) > 1
            and (places < 0).all()
            and _are_numbers(names)
            and not _are_numbers(column.vocabulary)
        ):
            raise DGLError(
                f"{side.title} has numbers in the {side.called(column.name)}, but the run was "
                f"trained on names such as {column.vocabulary[0]!r}."
            )
        tokens = (places + first).where(places >= 0, 0).int()
        return lambda ids: _fitted(tokens[table[ids].long()], column.width)
    if column.form == TEXT:
        known = {gram: first + at for at, gram in enumerate(column.vocabulary)}
        work = functools.partial(text.gram_places, places=known, width=column.width)
        rows = _ByName(as_words(names), work, torch.zeros(column.width, dtype=torch.int32))
    else:
        work = functools.partial(text.sentence_vectors, str(encoder.sentence_model))
        rows = _ByName(as_words(names), work, torch.full((column.width,), math.nan))
    return lambda ids: rows[table[ids].long()]


def _are_numbers(words: Any) -> bool:
    return guess_kind(as_words(words)) in ("number", None)


def _fitted(tokens: Tensor, width: int) -> Tensor:
    """Return ``tokens`` (K, ...) as (K, width). Of too long a set, the known ones are kept."""
    tokens = tokens[:, None] if tokens.ndim == 1 else tokens
    if tokens.shape[1] > width:
        return tokens.sort(1, descending=True).values[:, :width]
    return torch.nn.functional.pad(tokens, (0, width - tokens.shape[1]))


def _scaled(
    encoder: Encoder, column: Column, center: Tensor, scale: Tensor, read: _Read, ids: Tensor
) -> Tensor:
    values = as_numbers(read(ids))
    scaled = (values - center.to(values)).div_(scale.to(values)).float()
    is_gap = ~scaled.sum(1, keepdim=True).isfinite() if column.has_gaps else None
    scaled = encoder.squashed(scaled.nan_to_num_(0, 0, 0))
    return scaled if is_gap is None else torch.cat([scaled, is_gap], 1)
