"""Counter-based random numbers.

A draw is a pure function of a stream key, an item and a draw index, so a sample does not depend
on threads, workers or devices. The function is SplitMix64's, applied twice:

    stream = mix(key + (item + 1) * GAMMA)
    bits = mix(stream + (draw + 1) * GAMMA) >> 1

An integer below n is ``bits % n``. Every back end computes exactly this.
"""

import contextlib
import itertools
import multiprocessing
import operator
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.errors import DGLError

__all__ = ["seed"]

GAMMA = 0x9E3779B97F4A7C15
MIX_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31
_MASK = (1 << 64) - 1
_WORKERS = -2
_INHERITED = "khop seed"


class _ThreadState(threading.local):
    keys: Iterator[int] | None = None


_generator: tuple[int, Iterator[int]] | None = None
_times_seeded = 0
_thread = _ThreadState()
_worker_draws = itertools.count()


def seed(val: int) -> None:
    """Seed khop's samplers with an integer. Until this is called, ``torch.manual_seed`` does."""
    global _times_seeded
    try:
        set_state((derive_key(0, operator.index(val)), 0))
    except TypeError:
        raise DGLError(f"The seed must be an integer, not {val!r}.") from None
    _times_seeded += 1


def times_seeded() -> int:
    """Count the calls of ``seed``, so that a holder of a key can tell when to take a new one."""
    return _times_seeded


def get_state() -> tuple[int, int, int] | None:
    """Return the generator's root key, and the numbers of keys taken and of processes made since.

    If ``seed`` was never called, return ``None``.
    """
    if _generator is None:
        return None
    first = _inherited().get(_INHERITED, (0, 0, 0))[2]
    state = (_generator[0], next(_generator[1]), _process_number()[-1] - first - 1)
    set_state(state)
    return state


def set_state(state: Sequence[int] | None) -> None:
    """Restore what ``get_state`` returned. It does not count as seeding."""
    global _generator
    if state is None:
        _generator = None
        _inherited().pop(_INHERITED, None)
        return
    # The first release saved only two numbers.
    root, position, processes = (*state, 0)[:3]
    *own, latest = _process_number()
    _generator = (root, itertools.count(position))
    _inherited()[_INHERITED] = (root, len(own), latest - processes)


def _inherited() -> dict[str, Any]:
    """Return the settings that a new process gets from this one, be it forked or spawned."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined]


def _process_number() -> tuple[int, ...]:
    """Take the next number for a child: this process's own, followed by a count."""
    return multiprocessing.Process()._identity


@contextlib.contextmanager
def keyed(key: int) -> Iterator[None]:
    """Make this thread's ``next_key`` give the sub-streams 0, 1, ... of ``key``."""
    outer, _thread.keys = _thread.keys, (derive_key(key, step) for step in itertools.count())
    try:
        yield
    finally:
        _thread.keys = outer


def next_key() -> int:
    """Take a fresh stream key, in [0, 2**63), from the generator."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise DGLError("A CUDA graph cannot hold khop's sampling: it would replay one draw.")
    if _thread.keys is not None:
        return next(_thread.keys)
    worker = torch.utils.data.get_worker_info()
    if worker is not None and _INHERITED in _inherited():
        # A loader's worker has a stream of its own, named by how many processes came between
        # the seeding and it. So workers differ, within an epoch and from one to the next.
        root, depth, first = _inherited()[_INHERITED]
        if number := multiprocessing.current_process()._identity[depth:]:
            return derive_key(root, _WORKERS, number[0] - first, *number[1:], next(_worker_draws))
    if _generator is None:
        return int(torch.randint((1 << 63) - 1, (), device="cpu"))
    root, counter = _generator
    return derive_key(root, next(counter), 0 if worker is None else worker.id + 1)


def derive_key(key: int, *parts: int) -> int:
    """Return the key, in [0, 2**63), of the sub-stream that ``parts`` name."""
    for part in parts:
        state = (key + (part + 1) * GAMMA) & _MASK
        for shift, factor in MIX_STEPS:
            state = (state ^ state >> shift) * factor & _MASK
        key = (state ^ state >> LAST_SHIFT) >> 1
    return key


def random_bits(key: int | Tensor, items: Tensor, draw: Tensor | int = 0) -> Tensor:
    """Return 63 random bits, as int64, for each pair of the broadcast ``items`` and ``draw``."""
    stream = _mix(key + (items.long() + 1) * _signed(GAMMA))
    if isinstance(draw, Tensor):
        return _shift_right(_mix(stream + (draw.long() + 1) * _signed(GAMMA)), 1)
    return _shift_right(_mix(stream + _signed((draw + 1) * GAMMA & _MASK)), 1)


def random_uniform(key: int, items: Tensor, draw: Tensor | int = 0) -> Tensor:
    """Return float64 numbers strictly between 0 and 1, shaped as ``random_bits`` shapes them."""
    return ((random_bits(key, items, draw) >> 11).double() + 0.5) * 2.0**-52


def _signed(word: int) -> int:
    return word - (1 << 64) if word >> 63 else word


def _shift_right(words: Tensor, shift: int) -> Tensor:
    return (words >> shift) & (_MASK >> shift)


def _mix(words: Tensor) -> Tensor:
    for shift, factor in MIX_STEPS:
        words = (words ^ _shift_right(words, shift)) * _signed(factor)
    return words ^ _shift_right(words, LAST_SHIFT)
