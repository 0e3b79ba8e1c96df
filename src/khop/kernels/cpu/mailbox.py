"""Maxima and minima over B nodes' D messages each, with their positions."""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import where
from khop.kernels.cpu._memory import pointer
from khop.kernels.cpu._vector import load, store, zeros
from khop.runtime import buffers, threads

_LANES = 16


def find_extremes(messages: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """See ``reference.mailbox.find_extremes``."""
    count, degree, width = messages.shape
    values = buffers.empty((count, width), messages.dtype)
    positions = buffers.empty((count, width), torch.int64)
    arguments = (pointer(messages), degree, width, pointer(values), pointer(positions))
    threads.run_range(_find, count, 2 * (degree + 2) * width, 1.0 if largest else -1.0, *arguments)
    return values, positions


@jit
def _find(
    start: int,
    stop: int,
    sign: float,
    messages: Any,
    degree: int,
    width: int,
    values: Any,
    positions: Any,
) -> None:
    for node in range(start, stop):
        for column in range(0, width, _LANES):
            count, first = width - column, node * degree * width + column
            best, winner = load(messages, first, count, _LANES) * sign, zeros(positions, _LANES)
            for position in range(1, degree):
                value = load(messages, first + position * width, count, _LANES) * sign
                stays = (value <= best) | (best != best)
                best, winner = where(stays, best, value), where(stays, winner, position)
            store(values, node * width + column, count, best * sign)
            store(positions, node * width + column, count, winner)


def place_extremes(values: Tensor, positions: Tensor, degree: int) -> Tensor:
    """See ``reference.mailbox.place_extremes``."""
    count, width = values.shape
    out = buffers.empty((count, degree, width), values.dtype)
    arguments = (pointer(values), pointer(positions), degree, width, pointer(out))
    threads.run_range(_place, count, 2 * (degree + 2) * width, *arguments)
    return out


@jit
def _place(
    start: int, stop: int, values: Any, positions: Any, degree: int, width: int, out: Any
) -> None:
    for node in range(start, stop):
        for column in range(0, width, _LANES):
            count, first = width - column, node * degree * width + column
            value = load(values, node * width + column, count, _LANES)
            winner = load(positions, node * width + column, count, _LANES)
            for position in range(degree):
                store(out, first + position * width, count, where(winner == position, value, 0))
