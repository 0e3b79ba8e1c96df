"""Sum over a large, reused relation with cuSPARSE, where it beats khop's kernel on this card."""

import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from khop import kernels
from khop.structure import Compressed, Relation

_LEAST_EDGES = 1 << 20
# A block meets a width once in each pass, and would never repay the measurement.
_USES_BEFORE_TIMING = 3
_TIMED_RUNS = 2
# It must win clearly, since it costs a number for each edge and may round differently each time.
_MARGIN = 0.95


def competes(relation: Relation, x: Tensor, w: Tensor | None) -> bool:
    """Say whether the sum of ``x`` (N, H, D) times ``w`` (E, H, D) is one for ``sum_rows``."""
    return (
        relation.num_edges >= _LEAST_EDGES
        and x.is_cuda
        and x.dtype in (torch.float32, torch.float64)
        and x.shape[1] == 1
        and x.shape[2] > 0
        and (w is None or w.shape[1:] == (1, 1))
    )


def sum_rows(
    relation: Relation, by_source: bool, x: Tensor, w: Tensor | None, mean: bool
) -> Tensor:
    """Return ``kernels.spmm_sum`` of ``x`` (N, 1, D), times ``w`` (E, 1, 1) if that is given."""
    rows = relation.grouped(by_source)
    contest = relation.cached(("cusparse", by_source, x.dtype), lambda: _Contest(rows))
    return contest.run(x, w, mean)


class _Contest:
    """The choice for each kind of call on one matrix, and the matrix in PyTorch's form."""

    def __init__(self, rows: Compressed) -> None:
        self._rows = rows
        self._uses: dict[tuple[int, bool, bool], int] = {}
        self._library_wins: dict[tuple[int, bool, bool], bool] = {}
        self._unweighted: Tensor | None = None

    def run(self, x: Tensor, w: Tensor | None, mean: bool) -> Tensor:
        if not self._may_use_library(x):
            return self._by_kernel(x, w, mean)
        kind = (x.shape[2], w is None, mean)
        uses = self._uses[kind] = self._uses.get(kind, 0) + 1
        if uses > _USES_BEFORE_TIMING and kind not in self._library_wins:
            known = self._unweighted
            self._library_wins[kind] = self._library_is_better(x, w, mean)
            if not self._library_wins[kind]:
                self._unweighted = known
        return (self._by_library if self._library_wins.get(kind) else self._by_kernel)(x, w, mean)

    def _may_use_library(self, x: Tensor) -> bool:
        # cuSPARSE refuses a multigraph that has more entries than cells.
        return (
            type(x) in (Tensor, torch.nn.Parameter)
            and len(self._rows.indices) <= (len(self._rows.indptr) - 1) * len(x)
            and not torch.are_deterministic_algorithms_enabled()
            and not torch.cuda.is_current_stream_capturing()
        )

    def _library_is_better(self, x: Tensor, w: Tensor | None, mean: bool) -> bool:
        try:
            own_time, own = _timed(lambda: self._by_kernel(x, w, mean))
            time_taken, other = _timed(lambda: self._by_library(x, w, mean))
        except torch.OutOfMemoryError:
            return False
        # cuSPARSE promises nothing for parallel edges, so it must also agree.
        return time_taken < _MARGIN * own_time and bool(other.sub_(own).norm() <= 1e-4 * own.norm())

    def _by_kernel(self, x: Tensor, w: Tensor | None, mean: bool) -> Tensor:
        return kernels.spmm_sum(*self._rows, "mul", x, w, mean)

    def _by_library(self, x: Tensor, w: Tensor | None, mean: bool) -> Tensor:
        indptr, indices, eids = self._rows
        if w is not None:
            values = w.detach().view(-1)
            matrix = self._matrix(values if eids is None else values.index_select(0, eids), len(x))
        else:
            if self._unweighted is None:
                with torch.inference_mode(False):
                    self._unweighted = self._matrix(x.new_ones(len(indices)), len(x))
            matrix = self._unweighted
        out = x.new_empty((len(indptr) - 1, *x.shape[1:]))
        # With `out`, autocast leaves the product alone.
        torch.addmm(out[:, 0], matrix, x.detach()[:, 0], beta=0, out=out[:, 0])
        return out.div_(indptr.diff().clamp_(min=1)[:, None, None]) if mean else out

    def _matrix(self, values: Tensor, num_columns: int) -> Tensor:
        indptr, indices, _ = self._rows
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            shape = (len(indptr) - 1, num_columns)
            return torch.sparse_csr_tensor(
                indptr, indices, values, shape, device=values.device, check_invariants=False
            )


def _timed(function: Callable[[], Tensor]) -> tuple[float, Tensor]:
    """Return the seconds that ``function`` takes when warm, and its result."""
    result = function()
    _wait_for(result)
    start = time.perf_counter()
    for _ in range(_TIMED_RUNS):
        function()
    _wait_for(result)
    return (time.perf_counter() - start) / _TIMED_RUNS, result


def _wait_for(result: Tensor) -> None:
    torch.cuda.current_stream(result.device).synchronize()
