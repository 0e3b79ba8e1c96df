"""Node features from a JSON file that maps each id to a list."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.errors import DGLError
from khop.tables.vocabulary import Vocabulary

_LONGEST_SET = 4096
_PIECE_VALUES = 1 << 22


def is_json(path: Any) -> bool:
    """Say whether a features file is JSON, by its name."""
    return Path(path).suffix.lower() == ".json"


class ListColumn:
    """Lists of numbers of one length are a "vector"; any others are a "set" of names.

    A set is stored as the codes (N, longest) of its members, padded with -1.

    Args:
        ids: The nodes (N,) in order. By default, the file's keys.
    """

    def __init__(self, path: Any, ids: Any = None) -> None:
        lists = _read(path)
        keys = pa.array(list(lists), pa.large_string())
        self.ids, self.categories = keys if ids is None else ids, None
        if unknown := keys.filter(pc.invert(pc.is_in(keys, self.ids)))[:1].to_pylist():
            raise DGLError(f"{path}: the node {unknown[0]!r} is not in the node table.")
        rows = [lists.get(key, []) for key in self.ids.to_pylist()]
        values = list(itertools.chain.from_iterable(rows))
        self._lengths, types = np.array([len(row) for row in rows]), set(map(type, values))
        self._width = int(self._lengths.max())
        if types <= {int, float} and {*map(len, lists.values())} == {self._width}:
            self.kind, self._padding = "vector", np.nan
            self._values = np.array(values, np.float32)
        elif types <= {int, str} and self._width <= _LONGEST_SET:
            self.kind, self._padding = "set", -1
            names = Vocabulary()
            codes = names.add(pa.array([*map(str, values)], pa.large_string()))
            self.categories, ranks = names.sorted()
            self._values = ranks[codes]
        else:
            raise DGLError(
                f"The lists in {path} must be numbers, equally many for each node, or else up to "
                f"{_LONGEST_SET} integers or words."
            )

    def finish(self) -> Scheme:
        """Return the scheme."""
        return Scheme((self._width,), torch.from_numpy(self._values).dtype)

    def pieces(self) -> Iterator[Tensor]:
        """Yield the rows (K, width) in order."""
        step, done = max(1, _PIECE_VALUES // self._width), 0
        for start in range(0, len(self._lengths), step):
            filled = np.arange(self._width) < self._lengths[start : start + step, None]
            rows = np.full(filled.shape, self._padding, self._values.dtype)
            rows[filled] = self._values[done : (done := done + int(filled.sum()))]
            yield torch.from_numpy(rows)


def _read(path: Any) -> dict[str, list[Any]]:
    try:
        lists = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except (OSError, ValueError, RecursionError) as error:
        raise DGLError(f"Cannot read {path} as JSON: {error}") from None
    if not isinstance(lists, dict) or {*map(type, lists.values())} != {list}:
        raise DGLError(f'{path} must map each node\'s id to a list, as in {{"al": [3, 17]}}.')
    if not any(lists.values()):
        raise DGLError(f"All the lists in {path} are empty.")
    return lists


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key.strip() in found:
            raise ValueError(f"the id {key!r} repeats.")
        found[key.strip()] = value
    return found
