"""Broadcasting of feature shapes, which leaves axis 0 alone and right-aligns the rest."""

import math

from torch import Tensor

from khop.errors import DGLError


def aligned(lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    """Give both operands the same number of axes, or raise if they cannot be broadcast."""
    for left, right in zip(lhs.shape[:0:-1], rhs.shape[:0:-1], strict=False):
        if left != right and left != 1 and right != 1:
            raise DGLError(
                f"Feature shapes {tuple(lhs.shape[1:])} and {tuple(rhs.shape[1:])} "
                "cannot be broadcast together."
            )
    while lhs.ndim < rhs.ndim:
        lhs = lhs.unsqueeze(1)
    while rhs.ndim < lhs.ndim:
        rhs = rhs.unsqueeze(1)
    return lhs, rhs


def joint_shape(lhs: Tensor, rhs: Tensor | None) -> tuple[int, ...]:
    """Return the feature shape that aligned operands broadcast to."""
    if rhs is None:
        return tuple(lhs.shape[1:])
    return tuple([b if a == 1 else a for a, b in zip(lhs.shape[1:], rhs.shape[1:], strict=True)])


def flat(values: Tensor) -> Tensor:
    """Return ``values`` (N, ...) as a contiguous (N, 1, D)."""
    return values.contiguous().view(values.shape[0], 1, math.prod(values.shape[1:]))


def folded(lhs: Tensor, rhs: Tensor, last_alone: bool = False) -> tuple[Tensor, Tensor]:
    """Fold aligned operands into the kernels' contiguous (rows, H or 1, D or 1).

    D takes the last axis or, unless ``last_alone``, all trailing axes that broadcast alike.
    """
    if not last_alone and lhs.shape[1:] == rhs.shape[1:]:
        return flat(lhs), flat(rhs)
    shape = joint_shape(lhs, rhs)
    split = len(shape) - 1 if last_alone else 0
    while not all(_is_uniform(x.shape[1 + split :], shape[split:]) for x in (lhs, rhs)):
        split += 1
    return _fold(lhs, shape, split), _fold(rhs, shape, split)


def _is_uniform(own: tuple[int, ...], joint: tuple[int, ...]) -> bool:
    return own == joint or math.prod(own) == 1


def _fold(values: Tensor, shape: tuple[int, ...], split: int) -> Tensor:
    heads, tail = values.shape[1 : 1 + split], values.shape[1 + split :]
    if not _is_uniform(heads, shape[:split]):
        values = values.expand(-1, *shape[:split], *tail)
        heads = values.shape[1 : 1 + split]
    return values.contiguous().view(values.shape[0], math.prod(heads), math.prod(tail))


def sum_to(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undo broadcasting: sum ``values`` (N, ...) down to the feature shape ``shape``."""
    axes = [
        axis + 1 for axis, size in enumerate(shape) if size == 1 and values.shape[axis + 1] != 1
    ]
    return values.sum(axes, keepdim=True) if axes else values
