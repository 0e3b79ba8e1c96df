"""A linear map with one matrix per type."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from khop.autograd.typed_matmul import grouped_by_type, typed_matmul
from khop.errors import DGLError
from khop.nn._checks import check_choice, check_shape
from khop.nn._products import is_plain
from khop.nn._uncompiled import uncompiled
from khop.runtime.watchers import is_recording
from khop.structure import as_ids


class BasesError(DGLError, ValueError):
    """A number of bases that does not suit the regularizer. DGL raises ``ValueError`` for it."""


class TypedLinear(nn.Module):
    """Multiply each row by the matrix of its type, without copying a matrix for any row.

    Args:
        regularizer: ``None`` for a free matrix per type, "basis" for combinations of ``num_bases``
            shared matrices, or "bdd" for matrices of ``num_bases`` diagonal blocks.

    Example:
        >>> layer = khop.nn.TypedLinear(4, 6, num_types=3, regularizer="bdd", num_bases=2)
        >>> layer(torch.ones(5, 4), torch.tensor([2, 0, 1, 1, 0])).shape
        torch.Size([5, 6])
    """

    def __init__(
        self,
        in_size: int,
        out_size: int,
        num_types: int,
        regularizer: str | None = None,
        num_bases: int | None = None,
    ) -> None:
        super().__init__()
        check_choice(self, "regularizer", regularizer, (None, "basis", "bdd"))
        self.in_size, self.out_size, self.num_types = in_size, out_size, num_types
        self.regularizer = regularizer
        shape: tuple[int, ...] = (num_types, in_size, out_size)
        if regularizer is not None:
            if num_bases is None or num_bases < 1:
                raise BasesError(f'"{regularizer}" needs a positive num_bases, not {num_bases}.')
            self.num_bases = num_bases
            shape = (num_bases, in_size, out_size) if regularizer == "basis" else self._cut_blocks()
        self.W = nn.Parameter(torch.empty(shape))
        if regularizer == "basis":
            self.coeff = nn.Parameter(torch.empty(num_types, self.num_bases))
        self.reset_parameters()

    def _cut_blocks(self) -> tuple[int, int]:
        if self.in_size % self.num_bases or self.out_size % self.num_bases:
            raise BasesError(
                f"num_bases={self.num_bases} must divide the sizes {self.in_size} and "
                f"{self.out_size} into blocks."
            )
        self.submat_in = self.in_size // self.num_bases
        self.submat_out = self.out_size // self.num_bases
        return self.num_types, self.in_size * self.submat_out

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        bound = 1 / math.sqrt(self.submat_in if self.regularizer == "bdd" else self.in_size)
        nn.init.uniform_(self.W, -bound, bound)
        if self.regularizer == "basis":
            nn.init.xavier_uniform_(self.coeff, math.sqrt(2))

    def get_weight(self) -> Tensor:
        """Return the matrices (num_types, in_size, out_size), or for "bdd" their flat blocks."""
        return torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W

    def _blocks(self) -> Tensor:
        """Return the diagonal blocks (num_types, B, in_size / B, out_size / B)."""
        count = self.num_bases if self.regularizer == "bdd" else 1
        shape = (self.num_types, count, self.in_size // count, self.out_size // count)
        return self.get_weight().reshape(shape)

    @uncompiled
    def forward(self, x: Tensor, x_type: Tensor, sorted_by_type: bool = False) -> Tensor:
        """Map ``x`` (N, in_size) by the types ``x_type`` (N,), giving (N, out_size).

        ``sorted_by_type`` is only a hint, and is not needed: sorted types are noticed.
        """
        check_shape(self, "x", x, None, self.in_size)
        types = checked_types(self, "x_type", x_type, x.shape[0], self.num_types, x.device)
        if self.regularizer == "basis" and not is_recording() and len(x) < self.num_types:
            # Mixing the results is then less work than forming each type's matrix.
            return torch.einsum("nb,bno->no", self.coeff.index_select(0, types), x @ self.W)
        return typed_matmul(grouped_by_type(types, self.num_types), x, self._blocks())

    def extra_repr(self) -> str:
        """Describe the sizes."""
        names = ["in_size", "out_size", "num_types"]
        names += ["regularizer", "num_bases"] if self.regularizer else []
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def checked_types(
    layer: nn.Module, name: str, types: Tensor, count: int, num_types: int, device: torch.device
) -> Tensor:
    """Return ``types`` as ids (count,) on ``device``, checked to be below ``num_types``."""
    check_shape(layer, name, types, count)
    return as_ids(types, name, num_types).to(device)


def has_plain_messages(layer: Any, kind: Any, maps: Iterable[nn.Module]) -> bool:
    """Say whether ``layer`` has the ``message`` of its class ``kind``, and unmodified ``maps``."""
    is_inherited = getattr(layer.message, "__func__", None) is kind.message
    return is_inherited and all(is_plain(linear, TypedLinear) for linear in maps)
