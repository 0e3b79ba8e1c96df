"""Number the distinct strings of a stream: node ids, or the values of a category."""

import secrets
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.errors import DGLError

_MOST_WORDS = 2**31 - 1


def letters_of(strings: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return where each of ``strings`` (K,) starts (K + 1,), in the bytes that follow."""
    strings = strings.cast(pa.large_string())
    _, offsets, letters = strings.buffers()
    starts = np.frombuffer(offsets or bytes(8), np.int64)[strings.offset :][: len(strings) + 1]
    both = starts, np.frombuffer(letters or b"", np.uint8)
    for array in both:  # So that one compiled kernel serves any array.
        array.flags.writeable = False
    return both


def from_letters(starts: np.ndarray, letters: np.ndarray) -> Any:
    """Undo ``letters_of``, without a copy."""
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(letters[: starts[-1]])]
    return pa.Array.from_buffers(pa.large_string(), len(starts) - 1, buffers)


class Vocabulary:
    """Numbers strings as they first appear, starting with ``words`` (K,)."""

    def __init__(self, words: Any = None) -> None:
        self._count, self._slots = 0, np.zeros(2, np.int64)
        self._known = np.zeros(1, np.int64), np.zeros(0, np.uint8)
        # No file can be made to collide. The numbers do not depend on it.
        self._seed = secrets.randbits(63)
        if words is not None:
            self.add(words)

    def __len__(self) -> int:
        return self._count

    @property
    def words(self) -> Any:
        """The strings (V,) so far."""
        return from_letters(self._known[0][: self._count + 1], self._known[1])

    def find(self, strings: Any) -> np.ndarray:
        """Return the numbers (K,) of ``strings`` (K,), none of them null, or -1 for a new one."""
        from khop.kernels.cpu import words

        return words.find(self._slots, self._known, letters_of(strings), self._seed)[0]

    def add(self, strings: Any) -> np.ndarray:
        """Return the numbers (K,) of ``strings`` (K,). A null gets -1."""
        from khop.kernels.cpu import words

        if strings.null_count:
            codes = np.full(len(strings), -1, np.int32)
            codes[strings.is_valid().to_numpy(False)] = self.add(strings.drop_null())
            return codes
        asked = letters_of(strings)
        codes, hashes = words.find(self._slots, self._known, asked, self._seed)
        if len(new := np.flatnonzero(codes < 0)):
            self._make_room(len(new), int(asked[0][-1] - asked[0][0]))
            table = self._slots, self._known, self._count
            self._count = words.add(*table, asked, hashes, new, codes)
        return codes

    def _make_room(self, count: int, size: int) -> None:
        from khop.kernels.cpu import words

        starts, letters = self._known
        if (total := self._count + count) > _MOST_WORDS:
            raise DGLError(f"There are more distinct ids or names than {_MOST_WORDS:,}.")
        self._known = _grown(starts, total + 1), _grown(letters, starts[self._count] + size)
        if 3 * total > 2 * len(self._slots):
            old, self._slots = self._slots, np.zeros(1 << (3 * total // 2).bit_length(), np.int64)
            words.move(old, self._slots)

    def sorted(self) -> tuple[Any, np.ndarray]:
        """Return the words (V,) in order, and each one's new number (V + 1,), -1 staying -1."""
        words = as_integers_if_exact(self.words)
        order = pc.sort_indices(words).to_numpy()
        ranks = np.full(len(order) + 1, -1, np.int32)
        ranks[order] = np.arange(len(order))
        return words.take(order), ranks


def as_integers_if_exact(words: Any) -> Any:
    """Return strings as int64 if each is the plain spelling of one, so "007" stays text."""
    try:
        # A cast that fails still goes through all, and slowly.
        words[:100].cast(pa.int64())
        integers = words.cast(pa.int64())
    except pa.ArrowInvalid:
        return words
    return integers if integers.cast(words.type).equals(words) else words


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.empty(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger
