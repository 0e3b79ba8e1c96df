"""Optimisers for ``DistEmbedding`` tables. Each row is stepped by the rank that owns it."""

import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop.distributed.embedding import DistEmbedding
from khop.distributed.gradients import Inbox
from khop.distributed.tensor import DistTensor
from khop.errors import DGLError
from khop.io.files import PathLike, replacing
from khop.io.restricted import load_pickle
from khop.optim.rules import Adagrad, Adam, RowOptimizer, checked_settings

__all__ = ["SparseAdagrad", "SparseAdam"]

_FILE_VERSION = 1


class DistSparseGradOptimizer(RowOptimizer):
    """Steps each row that was read, by the mean of its gradients over all reads and ranks.

    All ranks create it, ``step``, ``save`` and ``load`` together.
    """

    _TABLE_CLASS = DistEmbedding

    def __init__(self, params: Iterable[DistEmbedding], lr: float, **settings: Any) -> None:
        super().__init__(params, lr, **settings)
        self._job = self._params[0].weight._feature.shards.job
        self._states = [self._allocate(table) for table in self._params]
        self._inboxes = self._job.together(type(self).__name__, self._open_inboxes)
        self._applied: dict[int, Tensor] = {}

    def _allocate(self, table: DistEmbedding) -> tuple[DistTensor, ...]:
        table._optm_state = tuple(
            DistTensor((table.num_embeddings, *shape), dtype, part_policy=table.part_policy)
            for shape, dtype in self._row_state(table)
        )
        return table._optm_state

    def _open_inboxes(self) -> list[Inbox]:
        inboxes = []
        for index, table in enumerate(self._params):
            inboxes.append(Inbox(table.weight._feature.shards, self._job.fresh_key(f"in{index}")))
            self._job.offer(inboxes[-1].key, inboxes[-1], self)
        return inboxes

    def zero_grad(self) -> None:
        """Discard the gradients that were applied, and have the next ``step`` discard its own."""
        for table in self._params:
            table._trace = [entry for entry in table._trace if id(entry[1]) not in self._applied]
        self._forget, self._applied = True, {}

    @torch.no_grad()
    def step(self) -> None:
        """Apply all ranks' gradients. When it returns, every rank reads the new rows."""
        self._job.together("step()", self._send)
        self._job.together("step()", self._apply_received)

    def _send(self) -> None:
        replies = []
        for table, inbox in zip(self._params, self._inboxes, strict=True):
            if used := [(ids, rows.grad) for ids, rows in table._trace if rows.grad is not None]:
                ids, grads = zip(*used, strict=True)
                grad = grads[0] if len(grads) == 1 else torch.cat([one.cpu() for one in grads])
                replies += inbox.send(torch.cat(ids), grad)
            if self._forget:
                table.reset_trace()
            self._applied |= {id(rows): rows for _, rows in table._trace if rows.grad is not None}
        self._forget = False
        for reply in replies:
            reply.result()

    def _apply_received(self) -> None:
        for table, state, inbox in zip(self._params, self._states, self._inboxes, strict=True):
            all_shards = [tensor._feature.shards for tensor in (table.weight, *state)]
            for part, rows, grad in inbox.take():
                self._step_rows([shards.tables[part]() for shards in all_shards], rows, grad)
            for shards in all_shards:
                shards.changed()

    def _named_states(self) -> dict[str, dict[str, DistTensor]]:
        """Return each table's states under the names that DGL's files have."""
        named: dict[str, dict[str, DistTensor]] = {}
        for index, (table, state) in enumerate(zip(self._params, self._states, strict=True)):
            name, policy = table.name if table._is_named else f"table{index}", table.part_policy
            keys = [f"{policy.policy_str}~{name}_{kind}" for kind in self._STATES]
            named[name] = dict(zip(keys, state, strict=True))
        return named

    def local_state_dict(self) -> dict[str, Any]:
        """Return the hyperparameters and the state of the rows that this rank owns."""
        tables = {}
        for name, states in self._named_states().items():
            shards = next(iter(states.values()))._feature.shards
            runs = [torch.arange(*shards.bounds[part : part + 2]) for part in shards.owned()]
            ids = torch.cat([torch.arange(0), *runs])
            tables[name] = {"ids": ids, "states": {key: states[key][ids] for key in states}}
        settings = dict(self.param_groups[0])
        if "betas" in settings:
            settings["beta1"], settings["beta2"] = settings.pop("betas")
        params = {f"_{name}": value for name, value in settings.items()}
        return {"emb_states": tables, "params": {"world_size": self._job.size, **params}}

    def load_local_state_dict(self, local_state_dict: Mapping[str, Any]) -> None:
        """Restore what ``local_state_dict`` returned on any rank, here or in DGL."""
        try:
            params, tables = local_state_dict["params"], local_state_dict["emb_states"]
            settings = {name: float(params[f"_{name}"]) for name in ("lr", "eps")}
            if "betas" in self.param_groups[0]:
                settings["betas"] = (float(params["_beta1"]), float(params["_beta2"]))  # type: ignore[assignment]
            writes = [
                (state, tables[name]["ids"], tables[name]["states"][key].to(state.dtype))
                for name, states in self._named_states().items()
                for key, state in states.items()
            ]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise DGLError(
                f"The state does not fit this {type(self).__name__}: {error!r}"
            ) from None
        self.param_groups[0].update(checked_settings(settings))
        for state, ids, values in writes:
            state[ids] = values

    def save(self, f: PathLike) -> None:
        """Write each rank's ``local_state_dict`` to the file ``f_RANK``, without the weights."""
        stamp = self._job.all_gather("save()", secrets.token_hex(8))[0]

        def write() -> None:
            state = {**self.local_state_dict(), "format_version": _FILE_VERSION, "stamp": stamp}
            with replacing(f"{os.fsdecode(f)}_{self._job.rank}") as file:
                torch.save(state, file)

        self._job.together("save()", write)

    def load(self, f: PathLike) -> None:
        """Read the files that ``save`` wrote, here or in DGL, with any number of ranks."""
        job = self._job
        first = job.together("load()", lambda: None if job.rank else _read_file(f, 0))
        count, stamp = job.all_gather("load()", first and _origin(first))[0]

        def restore() -> None:
            for index in range(job.rank, count, job.size):
                state: Any = _read_file(f, index) if index else first
                if _origin(state) != [count, stamp]:
                    raise DGLError(f"The files {f}_0 and {f}_{index} come from different saves.")
                self.load_local_state_dict(state)

        job.together("load()", restore)
        # With more ranks than files, some have read none.
        settings = job.all_gather("load()", self.param_groups[0])[0]
        self.param_groups[0].update(
            {name: tuple(value) if name == "betas" else value for name, value in settings.items()}
        )


class SparseAdagrad(DistSparseGradOptimizer, Adagrad):
    """Adagrad (Duchi et al., 2011): ``row -= lr * grad / (sqrt(sum of squared grads) + eps)``."""

    _IS_EPS_UNDER_THE_ROOT = False

    def __init__(self, params: Iterable[DistEmbedding], lr: float, eps: float = 1e-10) -> None:
        super().__init__(params, lr, eps=eps)


class SparseAdam(DistSparseGradOptimizer, Adam):
    """Adam (Kingma and Ba, 2015), in which each row counts its own steps."""

    def __init__(
        self,
        params: Iterable[DistEmbedding],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr, betas=tuple(betas), eps=eps)


def _read_file(prefix: PathLike, rank: int) -> Any:
    path = f"{os.fsdecode(prefix)}_{rank}"
    state = load_pickle(path)
    params = state.get("params") if isinstance(state, dict) else None
    count = params.get("world_size") if isinstance(params, dict) else None
    if not isinstance(count, int) or count <= rank:
        raise DGLError(f"{path} does not hold the state of a sparse optimiser.")
    if state.get("format_version", _FILE_VERSION) != _FILE_VERSION:
        raise DGLError(f"{path} has format version {state['format_version']!r}, not 1.")
    return state


def _origin(state: Any) -> list[Any]:
    """Return how many files a save wrote, and what tells it from other saves."""
    return [state["params"]["world_size"], str(state.get("stamp"))]
