"""A table of node embeddings whose gradients cover only the rows that were read."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from khop import collectives, kernels
from khop.cuda import NDArrayPartition, nccl
from khop.errors import DGLError
from khop.nn._ranges import check_counts, check_ids
from khop.nn._uncompiled import uncompiled
from khop.nn.embedding.placement import host_zeros
from khop.structure.ids import to_integers


class NodeEmbedding:
    """A float32 table that is trained by ``khop.optim``. It is not a ``torch.nn.Module``.

    Under ``torch.distributed`` every rank builds it at the same point. On the CPU the ranks then
    share one copy. On accelerators rank r holds the rows r, r + world size and so on, and every
    rank must take part in every look-up.

    Args:
        name: The table's key in an optimiser's ``state_dict``.
        init_func: Fills, or replaces, the rows that it is given. They are zero otherwise.
        device: Where the table is kept; the CPU by default.
        partition: An ``NDArrayPartition`` or "remainder", which splits the rows on the CPU too.

    Example:
        >>> table = khop.nn.NodeEmbedding(100, 4, "users", init_func=torch.nn.init.ones_)
        >>> optimizer = khop.optim.SparseAdagrad([table], lr=0.5)
        >>> table(torch.tensor([7])).sum().backward()
        >>> optimizer.step()
        >>> table.weight[6:9, 0]
        tensor([1.0000, 0.5000, 1.0000])
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        name: str,
        init_func: Callable[[Tensor], Tensor | None] | None = None,
        device: Any = None,
        partition: NDArrayPartition | str | None = None,
    ) -> None:
        check_counts(self, 0, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim, self.name = num_embeddings, embedding_dim, name
        place = collectives.own_rank(), collectives.world_size()
        self.rank, self.world_size = place if collectives.has_group() else (-1, 0)
        self._device = torch.device("cpu" if device is None else device)
        # Even in one shared copy, each row is updated by just one rank.
        self._owners = _checked_partition(partition, num_embeddings)
        is_shared = partition is None and self._device.type == "cpu"
        self.partition = None if is_shared else self._owners
        self._is_split = self.partition is not None and self.world_size > 1
        self._own = self._owners._rows(self.rank) if self._is_split else slice(None)
        self.optm_state: tuple[Tensor, ...] | None = None
        self.trace: list[tuple[Tensor, Tensor]] = []
        self._weight = self._zeros((embedding_dim,), torch.float32)
        if init_func is not None:
            self._initialize(init_func)

    def _initialize(self, init_func: Callable[[Tensor], Tensor | None]) -> None:
        if self._is_split or self.rank <= 0:
            values = init_func(self._weight)
            if values is not None and values is not self._weight:
                _check_like(values, self._weight.shape, "the result of init_func")
                self._weight.copy_(values.detach())
        self._wait_for_ranks()

    @property
    def weight(self) -> Tensor:
        """The table (num_embeddings, embedding_dim), or this rank's rows of a split one."""
        return self._weight

    @uncompiled
    def __call__(self, node_ids: Any, device: Any = "cpu") -> Tensor:
        """Return the rows (..., embedding_dim) of ``node_ids`` (...) on ``device``.

        Where gradients are recorded, the result is kept in ``trace`` for the optimiser.
        """
        with collectives.failing_together() if self._is_split else contextlib.nullcontext():
            if not isinstance(node_ids, Tensor):
                node_ids = to_integers(np.ravel(node_ids), "node_ids").view(np.shape(node_ids))
            check_ids(self, "node_ids", node_ids, self.num_embeddings)
        # The copy keeps the trace right if the caller reuses the tensor.
        ids = node_ids.flatten().to(self._weight.device, torch.int64, copy=True)
        rows = self._read(ids).view(*node_ids.shape, self.embedding_dim).to(device)
        if torch.is_grad_enabled():
            rows = rows.detach().requires_grad_()
            self.trace.append((ids, rows))
        return rows

    def reset_trace(self) -> None:
        """Forget the look-ups so far, and so their gradients."""
        self.trace = []

    def set_optm_state(self, state: tuple[Tensor, ...]) -> None:
        """Keep an optimiser's tensors, each with as many rows as ``weight``, as ``optm_state``."""
        self.optm_state = state

    def all_set_embedding(self, values: Tensor) -> None:
        """Overwrite the table with ``values`` (num_embeddings, embedding_dim), on all ranks."""
        self._overwrite([self._weight], [values])

    def all_get_embedding(self) -> Tensor:
        """Return the whole table (num_embeddings, embedding_dim) on the CPU, on all ranks."""
        return self._whole(self._weight)

    def _all_set_optm_state(self, states: Sequence[Tensor]) -> None:
        self._overwrite(self.optm_state or (), states)

    def _all_get_optm_state(self) -> tuple[Tensor, ...]:
        return tuple(map(self._whole, self.optm_state or ()))

    def _zeros(self, row_shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return a new tensor that is shared or split among the ranks as the table is."""
        shape = (len(range(self.num_embeddings)[self._own]), *row_shape)
        if self.partition is None:
            return host_zeros(shape, dtype, self.world_size)
        return torch.zeros(shape, dtype=dtype, device=self._device)

    def _read(self, ids: Tensor) -> Tensor:
        if not self._is_split:
            return kernels.gather_rows(self._weight, ids)
        return nccl.sparse_all_to_all_pull(ids, self._weight, self._owners)

    def _owned_gradients(self) -> tuple[Tensor, Tensor]:
        """Return the rows (K,) of ``weight`` that this rank updates, with gradients (K, D).

        A row appears once for each time that some rank read it.
        """
        used = [(ids, rows.grad) for ids, rows in self.trace if rows.grad is not None]
        used = used or [(self._weight.new_empty(0, dtype=torch.int64), self._weight[:0])]
        ids = torch.cat([ids for ids, _ in used])
        grads = [grad.reshape(len(ids), self.embedding_dim).to(ids.device) for ids, grad in used]
        grad = grads[0] if len(grads) == 1 else torch.cat(grads)
        if self.world_size > 1:
            ids, grad = nccl.sparse_all_to_all_push(ids, grad, self._owners)
        return self._owners._places(ids) if self._is_split else ids, grad

    def _whole(self, part: Tensor) -> Tensor:
        if not self._is_split:
            return part.cpu()
        whole = host_zeros((self.num_embeddings, *part.shape[1:]), part.dtype, self.world_size)
        whole[self._own] = part.cpu()
        self._wait_for_ranks()
        return whole

    def _overwrite(self, parts: Sequence[Tensor], wholes: Sequence[Tensor]) -> None:
        if len(parts) != len(wholes):
            raise DGLError(f"{self.name!r} has {len(parts)} state tensors, not {len(wholes)}.")
        for part, whole in zip(parts, wholes, strict=True):
            _check_like(whole, (self.num_embeddings, *part.shape[1:]), "values")
        # Another rank may still be reading the old values.
        self._wait_for_ranks()
        if self._is_split or self.rank <= 0:
            for part, whole in zip(parts, wholes, strict=True):
                part.copy_(whole.detach()[self._own])
        self._wait_for_ranks()

    def _wait_for_ranks(self) -> None:
        if self.world_size > 1:
            dist.barrier()


def _checked_partition(partition: Any, num_rows: int) -> NDArrayPartition:
    sizes = (num_rows, collectives.world_size())
    if partition in (None, "remainder"):
        return NDArrayPartition(*sizes)
    is_partition = isinstance(partition, NDArrayPartition)
    if not is_partition or (partition.array_size(), partition.num_parts()) != sizes:
        raise DGLError(
            f'"partition" must be None, "remainder" or an NDArrayPartition{sizes}, '
            f"not {partition!r}."
        )
    return partition


def _check_like(values: Any, shape: Sequence[int], name: str) -> None:
    found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
    if found != tuple(shape):
        raise DGLError(f"NodeEmbedding expects {name} of shape {tuple(shape)}, but got {found}.")
