"""What a sparse optimiser is, wherever its tables are: its settings, its state and its step."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from khop.autograd import spmm
from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import row_updates
from khop.structure import Relation

_adagrad_rows = dispatched(row_updates.adagrad_rows)
_adam_rows = dispatched(row_updates.adam_rows)


class RowOptimizer:
    """Steps each row that was read by the mean of its gradients.

    A class for users joins a rule, ``Adagrad`` or ``Adam``, with a subclass that knows where the
    tables are and how gradients reach them.
    """

    _TABLE_CLASS: ClassVar[type]
    # By the name in DGL's files, whether a state has a value for each column or counts the steps.
    _STATES: ClassVar[dict[str, bool]]
    _state_dtype = torch.float32

    def __init__(self, params: Iterable[Any], lr: float, **settings: Any) -> None:
        self._params, kind = list(params), self._TABLE_CLASS
        if not self._params or not all(isinstance(table, kind) for table in self._params):
            found = [type(table).__name__ for table in self._params]
            raise DGLError(f'"params" must list one or more {kind.__name__} tables, not {found}.')
        names = [table.name for table in self._params]
        if len(set(names)) < len(names):
            raise DGLError(f'The tables in "params" need distinct names, but have {names}.')
        self.param_groups = [checked_settings({"lr": lr, **settings})]
        """A list of one dict of hyperparameters, which may be changed between steps."""
        self._forget = False

    def _row_state(self, table: Any) -> list[tuple[tuple[int, ...], torch.dtype]]:
        """Return the shape and dtype of each thing that is kept for a row."""
        wide, count = ((table.embedding_dim,), self._state_dtype), ((), torch.int32)
        return [wide if is_wide else count for is_wide in self._STATES.values()]

    def _step_rows(self, tables: Sequence[Tensor], rows: Tensor, grad: Tensor) -> None:
        """Step ``rows`` (K,), which may repeat. ``tables`` has the weights, then the states."""
        self._apply(tables, *mean_by_row(rows, grad), **self.param_groups[0])

    def _apply(self, tables: Sequence[Tensor], rows: Tensor, grad: Tensor, **settings: Any) -> None:
        raise NotImplementedError


class Adagrad(RowOptimizer):
    """The rule of Duchi et al., 2011."""

    _STATES: ClassVar[dict[str, bool]] = {"sum": True}
    # DGL's two optimisers differ in this.
    _IS_EPS_UNDER_THE_ROOT = True

    def _apply(self, tables: Sequence[Tensor], rows: Tensor, grad: Tensor, **settings: Any) -> None:
        (weight, squares), eps = tables, settings["eps"]
        under, after = (eps, 0.0) if self._IS_EPS_UNDER_THE_ROOT else (0.0, eps)
        _adagrad_rows(weight, squares, rows, grad, settings["lr"], under, after)


class Adam(RowOptimizer):
    """The rule of Kingma and Ba, 2015, in which each row counts its own steps."""

    _STATES: ClassVar[dict[str, bool]] = {"step": False, "mem": True, "power": True}

    def _apply(self, tables: Sequence[Tensor], rows: Tensor, grad: Tensor, **settings: Any) -> None:
        weight, steps, means, squares = tables
        lr, betas, eps = (settings[name] for name in ("lr", "betas", "eps"))
        _adam_rows(weight, steps, means, squares, rows, grad, lr, betas, eps)


def mean_by_row(rows: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct ``rows`` (R,), and the mean (R, D) of ``grad`` (K, D) for each."""
    ascending, order = rows.sort(stable=True)
    distinct, counts = ascending.unique_consecutive(return_counts=True)
    if len(distinct) == len(rows):
        return rows, grad.contiguous()
    indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    repeats = Relation.from_csc(indptr, order, None, len(rows))
    return distinct, spmm(repeats, "copy_lhs", "mean", grad, None).to(grad.dtype)


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return hyperparameters, once they are known to be in range."""
    for name in ("lr", "eps"):
        if not settings.get(name, 0) >= 0:
            raise DGLError(f'"{name}" must not be negative, but is {settings[name]}.')
    betas = settings.get("betas", (0, 0))
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise DGLError(f'"betas" must be two numbers in [0, 1), not {betas}.')
    return settings
