"""Adagrad and Adam over the rows of ``NodeEmbedding`` tables."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.nn.embedding import NodeEmbedding
from khop.optim.rules import Adagrad, Adam, RowOptimizer, checked_settings
from khop.structure import as_ids


class SparseGradOptimizer(RowOptimizer):
    """Steps each row that was read, by the mean of its gradients over all reads and ranks.

    Under ``torch.distributed`` every rank calls each method at the same point.
    """

    _TABLE_CLASS = NodeEmbedding

    def zero_grad(self) -> None:
        """Have the next ``step`` discard the gradients once it has applied them."""
        self._forget = True

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients of the look-ups in each table's trace."""
        for table in self._params:
            rows, grad = table._owned_gradients()
            self.update(rows, grad, table)
            if self._forget:
                table.reset_trace()
        self._forget = False
        self._params[0]._wait_for_ranks()

    @torch.no_grad()
    def update(self, idx: Tensor, grad: Tensor, emb: NodeEmbedding) -> None:
        """Step the rows ``idx`` (K,) of ``emb.weight``, which may repeat, by ``grad`` (K, D)."""
        rows = as_ids(idx, "idx", len(emb.weight)).to(emb.weight.device)
        if grad.shape != (len(rows), emb.embedding_dim):
            raise DGLError(
                f"{type(self).__name__} expects grad of shape {(len(rows), emb.embedding_dim)}, "
                f"but got {tuple(grad.shape)}."
            )
        state = emb.optm_state or ()
        wanted = [((len(emb.weight), *shape), dtype) for shape, dtype in self._row_state(emb)]
        if [(tuple(part.shape), part.dtype) for part in state] != wanted:
            raise DGLError(f"The table {emb.name!r} now holds the state of another optimiser.")
        if len(rows):
            self._step_rows([emb.weight, *state], rows, grad.to(emb.weight))

    def state_dict(self) -> dict[str, Any]:
        """Return the hyperparameters, and by table name the state of all rows, on the CPU."""
        state = {table.name: table._all_get_optm_state() for table in self._params}
        return {"state": state, "param_groups": [dict(self.param_groups[0])]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what ``state_dict`` returned, here or in DGL, with any number of ranks."""
        state, (settings,) = state_dict["state"], state_dict["param_groups"]
        missing = {table.name for table in self._params} - state.keys()
        missing |= self.param_groups[0].keys() - settings.keys()
        if missing:
            raise DGLError(f'"state_dict" has no entry for {sorted(missing)}.')
        settings = checked_settings(dict(settings))
        for table in self._params:
            table._all_set_optm_state(state[table.name])
        self.param_groups[0].update(settings)

    def _allocate(self) -> None:
        for table in self._params:
            table.set_optm_state(tuple(table._zeros(*part) for part in self._row_state(table)))


class SparseAdagrad(SparseGradOptimizer, Adagrad):
    """Adagrad (Duchi et al., 2011): ``row -= lr * grad / sqrt(sum of squared grads + eps)``."""

    def __init__(self, params: Iterable[NodeEmbedding], lr: float, eps: float = 1e-10) -> None:
        super().__init__(params, lr, eps=eps)
        self._allocate()


class SparseAdam(SparseGradOptimizer, Adam):
    """Adam (Kingma and Ba, 2015), in which each row counts its own steps.

    Args:
        use_uva: A tuning hint with no effect: rows are updated where their table is.
        dtype: That of the two moments, float32 or float16.
    """

    def __init__(
        self,
        params: Iterable[NodeEmbedding],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        use_uva: bool | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if dtype not in (torch.float32, torch.float16):
            raise DGLError(f'"dtype" must be torch.float32 or torch.float16, not {dtype}.')
        super().__init__(params, lr, betas=tuple(betas), eps=eps)
        self._state_dtype = dtype
        self._allocate()
