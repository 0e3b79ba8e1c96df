"""Number the distinct strings of a stream: node ids, or the values of a category."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LEAST_PENDING, _LEAST_PENDING_BYTES = 1 << 22, 1 << 26


class Vocabulary:
    """Numbers strings as they first appear.

    Arrow's hash table lasts for one call, so strings wait until they outnumber the known ones,
    which keeps the total cost linear.
    """

    def __init__(self) -> None:
        self.words = pa.array([], pa.large_string())
        self._pending: list[tuple[Any, list[np.ndarray]]] = []
        self._waiting = self._waiting_bytes = 0

    def add(self, strings: Any, codes: list[np.ndarray]) -> None:
        """Append the numbers (K,) of ``strings`` (K,) to ``codes``, by the next ``flush``."""
        self._pending.append((strings.cast(pa.large_string()), codes))
        self._waiting += len(strings)
        self._waiting_bytes += strings.nbytes
        are_many = self._waiting >= max(_LEAST_PENDING, 3 * len(self.words))
        if are_many or self._waiting_bytes >= max(_LEAST_PENDING_BYTES, 3 * self.words.nbytes):
            self.flush()

    def flush(self) -> None:
        """Number all that waits. A null gets -1."""
        if not self._waiting:
            return
        chunks = pa.chunked_array([self.words, *(strings for strings, _ in self._pending)])
        encoded = chunks.dictionary_encode()
        numbers = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
        start, self.words = len(self.words), encoded.chunks[-1].dictionary
        for strings, codes in self._pending:
            codes.append(numbers.slice(start, len(strings)).fill_null(-1).to_numpy().copy())
            start += len(strings)
        self._pending, self._waiting, self._waiting_bytes = [], 0, 0

    def sorted(self) -> tuple[Any, np.ndarray]:
        """Return the words (V,) in order, and each one's new number (V + 1,), -1 staying -1."""
        self.flush()
        words = as_integers_if_exact(self.words)
        order = pc.sort_indices(words).to_numpy()
        ranks = np.full(len(order) + 1, -1, np.int32)
        ranks[order] = np.arange(len(order))
        return words.take(order), ranks


def as_integers_if_exact(words: Any) -> Any:
    """Return strings as int64 if each is the plain spelling of one, so "007" stays text."""
    try:
        integers = words.cast(pa.int64())
    except pa.ArrowInvalid:
        return words
    return integers if integers.cast(words.type).equals(words) else words
