"""Each row's edges sorted by time, so that those which a seed sees are found by binary search."""

import math
import threading
from collections.abc import Hashable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from khop import kernels
from khop.core.zero_copy import MappedRelation
from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import temporal
from khop.sampling.request import ALL_EDGES, Request
from khop.sampling.weights import as_scalars
from khop.structure import Compressed, Relation

_find_spans = dispatched(temporal.find_spans)
_EARLIEST = -(2**63)
# The largest float64 that int64 can hold.
_LATEST_FLOAT = 2.0**63 - 1024


class Times(Protocol):
    """The times of a relation's edges or of its neighbours, as they are at this moment."""

    name: Hashable

    def at(self, ids: Tensor) -> Tensor:
        """Return the times (K,) of ``ids`` (K,)."""

    def snapshot(self) -> object:
        """Return what ``equals`` needs to recognise the present times later."""

    def equals(self, snapshot: object) -> bool:
        """Say whether the times are what they were at ``snapshot``."""


class TensorTimes:
    """``Times`` in a tensor (N,) or (N, 1), whose edits PyTorch counts."""

    def __init__(self, name: str, values: Tensor) -> None:
        self.name: Hashable = name
        self._values = values

    def at(self, ids: Tensor) -> Tensor:
        """Return the times (K,) of ``ids`` (K,)."""
        return kernels.gather_rows(as_scalars(self._values, str(self.name)), ids)

    def snapshot(self) -> object:
        """Return the tensor and its count of edits; of an inference tensor, a copy."""
        values = self._values
        if values.is_inference():
            with torch.inference_mode(False):
                values = values.clone()
        return values, values._version

    def equals(self, snapshot: object) -> bool:
        """Say whether the times are what they were at ``snapshot``."""
        assert isinstance(snapshot, tuple)
        (earlier, version), values = snapshot, self._values
        if earlier is values or earlier._version != version:
            return earlier._version == version
        is_alike = (earlier.dtype, earlier.device) == (values.dtype, values.device)
        # Another view of the same memory would be equal whatever had been written through it.
        if not is_alike or earlier.data_ptr() == values.data_ptr():
            return False
        return torch.equal(
            *(x.detach().flatten().clone().view(torch.uint8) for x in (earlier, values))
        )


class Timeline(NamedTuple):
    """A relation's edges with each row sorted latest first, and otherwise as it was.

    Attributes:
        relation: The rows are its destinations, whichever end of the edges they are.
        times: The time (E,) at each position, as int64 or float64.
    """

    relation: Relation
    times: Tensor

    def spans(self, rows: Tensor, before: Tensor, after: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return where the edges of ``rows`` (R,) between two times (R,) begin and end (R,)."""
        indptr, indices, _ = self.relation.csc()
        found = _find_spans(indptr, self.times, rows, before, after, indices.shape[0]).long()
        return found[::2], found[1::2]

    def visible(
        self, rows: Tensor, request: Request, skipped: Tensor | None
    ) -> tuple[Compressed, Tensor]:
        """Return a matrix, and its rows (R,) that hold what the seeds in ``rows`` (R,) see.

        With ``request.latest``, each row ends after ``fanout`` positions that are not ``skipped``.
        """
        assert request.before is not None
        indptr, indices, eids = self.relation.csc()
        before = _as_bound(request.before, self.times, True)
        after = None if request.after is None else _as_bound(request.after, self.times, False)
        is_cut = request.latest and request.fanout != ALL_EDGES
        most = request.fanout if is_cut and skipped is None else indices.shape[0]
        spans = _find_spans(indptr, self.times, rows, before, after, most)
        if is_cut and skipped is not None:
            starts = spans[::2].long().contiguous()
            ranks = starts - torch.searchsorted(skipped, starts) + request.fanout
            kept_before = skipped - torch.arange(len(skipped), device=skipped.device)
            stops = ranks + torch.searchsorted(kept_before, ranks, right=True)
            spans[1::2] = stops.minimum(spans[1::2])
        # Every other row of this matrix is one seed's span. Those between are never read.
        own = torch.arange(0, spans.shape[0], 2, device=spans.device)
        return Compressed(spans, indices, eids), own


def timeline_of(
    relation: Relation, outgoing: bool, edge_times: Times | None, node_times: Times | None
) -> Timeline | None:
    """Return the in-edges or out-edges by time, or ``None`` if they have no times.

    They are sorted on first use, and again once the times have changed.
    """
    if edge_times is None and node_times is None:
        return None
    if isinstance(relation, MappedRelation):
        raise DGLError(
            "A GPU cannot sample by time from a pinned graph: move the graph to the GPU, or leave "
            "use_uva out."
        )
    names = [None if times is None else times.name for times in (edge_times, node_times)]
    kept = relation.cached(("timeline", outgoing, *names), _KeptTimeline)
    given = [times for times in (edge_times, node_times) if times is not None]
    with kept.lock:
        if kept.timeline is None or not all(
            times.equals(earlier) for times, earlier in zip(given, kept.snapshots, strict=True)
        ):
            kept.timeline, kept.snapshots = None, [times.snapshot() for times in given]
            with torch.inference_mode(False):
                kept.timeline = _sorted_by_time(relation, outgoing, edge_times, node_times)
        return kept.timeline


class _KeptTimeline:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.timeline: Timeline | None = None
        self.snapshots: list[object] = []


def _sorted_by_time(
    relation: Relation, outgoing: bool, edge_times: Times | None, node_times: Times | None
) -> Timeline:
    grouped = relation.grouped(outgoing)
    eids = grouped.edge_ids()
    known = [
        as_wide(source.at(ids))
        for source, ids in ((edge_times, eids), (node_times, grouped.indices))
        if source is not None
    ]
    if len({times.dtype for times in known}) > 1:
        known = [times.double() for times in known]
    times = torch.maximum(*known) if len(known) > 1 else known[0]
    del known
    if times.is_floating_point():
        # An edge whose time is unknown may lie in any seed's future.
        times = times.nan_to_num(math.inf, math.inf, -math.inf)
    order = times.argsort(descending=True, stable=True).to(eids.dtype)
    # Grouping is stable, so each row keeps the order of the times.
    rows = kernels.gather_rows(grouped.rows(), order)
    _, order, _ = kernels.compress_edges(rows, order, grouped.indptr.shape[0] - 1)
    indices, eids, times = (kernels.gather_rows(x, order) for x in (grouped.indices, eids, times))
    num_neighbors = relation.num_dst if outgoing else relation.num_src
    return Timeline(Relation.from_csc(grouped.indptr, indices, eids, num_neighbors), times)


def as_wide(times: Tensor) -> Tensor:
    """Return ``times`` (K,) as contiguous int64 or float64."""
    return (times.double() if times.is_floating_point() else times.long()).contiguous()


def _as_bound(bound: Tensor, times: Tensor, is_upper: bool) -> Tensor:
    """Return ``bound`` (R,) in the dtype of ``times``, so that it lets the same of them through."""
    if bound.is_floating_point() and not times.is_floating_point():
        whole = bound.double().ceil() if is_upper else bound.double().floor()
        whole = whole.nan_to_num(-math.inf if is_upper else math.inf)
        bound = whole.clamp(float(_EARLIEST), _LATEST_FLOAT)
    return bound.to(times.device, times.dtype).contiguous()


def window_starts(times: Tensor, window: Tensor | float) -> Tensor:
    """Return ``times`` (R,) less ``window``, which is one length or one (R,) for each."""
    if isinstance(window, Tensor):
        return times - window if times.is_floating_point() else as_wide(times) - as_wide(window)
    if isinstance(window, int) and window < _LATEST_FLOAT and not times.is_floating_point():
        return times.clamp(min=_EARLIEST + window) - window
    if times.is_floating_point() or window >= _LATEST_FLOAT:
        return times.double() - float(window)
    # Between whole times, a fraction of a window reaches as far as the next whole length.
    return window_starts(times, math.ceil(window))
