"""Mark features for a loader to gather ahead of time, and gather them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import NID, DGLGraph, Frame, contents
from khop.core.column import Column, LazyColumn, deferred
from khop.core.placeholder import MarkedFeature
from khop.dataloading.destination import Destination
from khop.dataloading.kinds import FeatureNames
from khop.errors import DGLError
from khop.storage import TensorFeature
from khop.structure import as_ids


def set_node_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these node features: a list of names, or a dict of lists by type."""
    _mark(
        g,
        contents(g).node_frames,
        range(len(contents(g).node_frames)),
        contents(g).schema.ntype_id,
        feature_names,
    )


def set_edge_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these edge features: a list of names, or a dict of lists by type."""
    _mark(
        g,
        contents(g).edge_frames,
        range(len(contents(g).edge_frames)),
        contents(g).schema.etype_id,
        feature_names,
    )


def set_src_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these features of the source nodes."""
    _mark(
        g,
        contents(g).node_frames,
        contents(g).schema.src_ids.values(),
        contents(g).schema.src_id,
        feature_names,
    )


def set_dst_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these features of the destination nodes."""
    _mark(
        g,
        contents(g).node_frames,
        contents(g).schema.dst_ids.values(),
        contents(g).schema.dst_id,
        feature_names,
    )


def _mark(
    g: DGLGraph,
    frames: list[Frame],
    type_ids: Iterable[int],
    find_type: Callable[[Any], int],
    names: Any,
) -> None:
    if not names:
        return
    if isinstance(names, Mapping):
        marked = [
            (frames[find_type(kind)], name) for kind in names for name in _listed(names[kind])
        ]
    else:
        side, marked = [frames[index] for index in type_ids], []
        for name in _listed(names):
            # One list serves all types, each with the features that it has.
            marked += [(frame, name) for frame in [f for f in side if name in f] or side]
    for frame, name in marked:
        mark = MarkedFeature(name, frame.num_rows, None, frame.columns.get(name))
        frame.columns[name] = LazyColumn(mark, device=g.device)


def _listed(names: Any) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def gather_marked(sample: DGLGraph, parent: Any, to: Destination) -> None:
    """Gather the marked features of ``sample`` onto a device, if need be from ``parent``."""
    schema = contents(parent).schema
    for frames, types, parents, find_type in (
        (
            contents(sample).node_frames,
            contents(sample).schema.ntypes,
            contents(parent).node_frames,
            schema.ntype_id,
        ),
        (
            contents(sample).edge_frames,
            contents(sample).schema.etypes,
            contents(parent).edge_frames,
            schema.etype_id,
        ),
    ):
        for frame, kind in zip(frames, types, strict=True):
            for key, column in frame.columns.items():
                if isinstance(column, LazyColumn) and isinstance(column.pending[0], MarkedFeature):
                    marked, rows = column.pending[0], column.pending[1]
                    known = marked.known
                    if known is None:
                        if rows is not None and marked.ids is None:
                            raise DGLError(f"Set LazyFeature {key!r} on the graph you return.")
                        known = _rows_of(parents[find_type(kind)], marked, frame, kind)  # type: ignore[arg-type]
                    cast = None if column.dtype == marked.dtype else column.dtype
                    frame.columns[key] = _gathered(deferred(known, rows, None, cast), to)


def read_marked_sources(
    block: DGLGraph, parent: Any, nodes: Sequence[Tensor], to: Destination
) -> dict[tuple[str, str], Tensor]:
    """Read the features marked on a block's sources for other ``nodes`` (U,), by type and name.

    Those that are learned or sparse are left out.
    """
    found = {}
    for ntype, stored, ids in zip(
        contents(parent).schema.ntypes, contents(parent).node_frames, nodes, strict=True
    ):
        columns = contents(block).node_frames[contents(block).schema.src_id(ntype)].columns
        for name in sorted(columns.keys() & stored.columns.keys()):
            column = columns[name]
            if isinstance(column, LazyColumn) and isinstance(column.pending[0], MarkedFeature):
                rows = _gathered(deferred(stored.columns[name], ids), to)
                if (
                    isinstance(rows, Tensor)
                    and rows.layout == torch.strided
                    and not rows.requires_grad
                ):
                    found[ntype, name] = rows
    return found


def _rows_of(parent: Frame, marked: MarkedFeature, frame: Frame, kind: Any) -> Column:
    if marked.name not in parent:
        raise DGLError(f"Cannot prefetch {marked.name!r}: {kind!r} has only {list(parent)}.")
    if marked.ids is None and NID not in frame:
        raise DGLError(f"Cannot prefetch {marked.name!r}: the sample has no NID or EID to go by.")
    ids = as_ids(frame[NID] if marked.ids is None else marked.ids, marked.name, parent.num_rows)
    if len(ids) != marked.num_rows:
        raise DGLError(f"Feature {marked.name!r} needs {marked.num_rows} ids, not {len(ids)}.")
    return deferred(parent.columns[marked.name], ids)


def _gathered(column: LazyColumn, to: Destination) -> Column:
    source, _ = column.pending
    if isinstance(source, TensorFeature) and source.tensor.requires_grad:
        # The first read fixes the grad mode, so that is left to the consumer.
        return column
    return to.read(column)
