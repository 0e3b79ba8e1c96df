"""Maxima and minima over B nodes' D messages each, with their positions."""

from torch import Tensor


def find_extremes(messages: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """Return the extremes (B, F) of ``messages`` (B, D, F), and their int64 positions (B, F).

    The first of tied messages wins, and a NaN beats any number.
    """
    values, positions = messages.max(1) if largest else messages.min(1)
    return values, positions


def place_extremes(values: Tensor, positions: Tensor, degree: int) -> Tensor:
    """Return zeros (B, degree, F) with ``values`` (B, F) at ``positions`` (B, F)."""
    zeros = values.new_zeros(values.shape[0], degree, values.shape[1])
    return zeros.scatter(1, positions[:, None], values[:, None])
