"""Mark features for a loader to gather ahead of time, and gather them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import NID, DGLGraph, Frame
from khop.core.column import Column, LazyColumn, deferred
from khop.core.placeholder import Wanted
from khop.dataloading.destination import Destination
from khop.dataloading.kinds import FeatureNames
from khop.errors import DGLError
from khop.storage import TensorFeature
from khop.structure import as_ids


def set_node_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these node features: a list of names, or a dict of lists by type."""
    _mark(g, g._node_frames, range(len(g._node_frames)), g._schema.ntype_id, feature_names)


def set_edge_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these edge features: a list of names, or a dict of lists by type."""
    _mark(g, g._edge_frames, range(len(g._edge_frames)), g._schema.etype_id, feature_names)


def set_src_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these features of the source nodes."""
    _mark(g, g._node_frames, g._schema.src_ids.values(), g._schema.src_id, feature_names)


def set_dst_lazy_features(g: DGLGraph, feature_names: FeatureNames) -> None:
    """Have the loader gather these features of the destination nodes."""
    _mark(g, g._node_frames, g._schema.dst_ids.values(), g._schema.dst_id, feature_names)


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
        wanted = [
            (frames[find_type(kind)], name) for kind in names for name in _listed(names[kind])
        ]
    else:
        side, wanted = [frames[index] for index in type_ids], []
        for name in _listed(names):
            # One list serves all types, each with the features that it has.
            wanted += [(frame, name) for frame in [f for f in side if name in f] or side]
    for frame, name in wanted:
        marked = Wanted(name, frame.num_rows, None, frame.columns.get(name))
        frame.columns[name] = LazyColumn(marked, device=g.device)


def _listed(names: Any) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def gather_marked(sample: DGLGraph, parent: Any, to: Destination) -> None:
    """Gather the marked features of ``sample`` onto a device, if need be from ``parent``."""
    schema = parent._schema
    for frames, types, parents, find_type in (
        (sample._node_frames, sample._schema.ntypes, parent._node_frames, schema.ntype_id),
        (sample._edge_frames, sample._schema.etypes, parent._edge_frames, schema.etype_id),
    ):
        for frame, kind in zip(frames, types, strict=True):
            for key, column in frame.columns.items():
                if isinstance(column, LazyColumn) and isinstance(column.pending[0], Wanted):
                    wanted, rows = column.pending[0], column.pending[1]
                    known = wanted.known
                    if known is None:
                        if rows is not None and wanted.ids is None:
                            raise DGLError(f"Set LazyFeature {key!r} on the graph you return.")
                        known = _rows_of(parents[find_type(kind)], wanted, frame, kind)
                    cast = None if column.dtype == wanted.dtype else column.dtype
                    frame.columns[key] = _gathered(deferred(known, rows, None, cast), to)


def read_marked_sources(
    block: DGLGraph, parent: Any, nodes: Sequence[Tensor], to: Destination
) -> dict[tuple[str, str], Tensor]:
    """Read the features marked on a block's sources for other ``nodes`` (U,), by type and name.

    Those that are learned or sparse are left out.
    """
    found = {}
    for ntype, stored, ids in zip(parent._schema.ntypes, parent._node_frames, nodes, strict=True):
        columns = block._node_frames[block._schema.src_id(ntype)].columns
        for name in sorted(columns.keys() & stored.columns.keys()):
            column = columns[name]
            if isinstance(column, LazyColumn) and isinstance(column.pending[0], Wanted):
                rows = _gathered(deferred(stored.columns[name], ids), to)
                if (
                    isinstance(rows, Tensor)
                    and rows.layout == torch.strided
                    and not rows.requires_grad
                ):
                    found[ntype, name] = rows
    return found


def _rows_of(parent: Frame, wanted: Wanted, frame: Frame, kind: Any) -> Column:
    if wanted.name not in parent:
        raise DGLError(f"Cannot prefetch {wanted.name!r}: {kind!r} has only {list(parent)}.")
    if wanted.ids is None and NID not in frame:
        raise DGLError(f"Cannot prefetch {wanted.name!r}: the sample has no NID or EID to go by.")
    ids = as_ids(frame[NID] if wanted.ids is None else wanted.ids, wanted.name, parent.num_rows)
    if len(ids) != wanted.num_rows:
        raise DGLError(f"Feature {wanted.name!r} needs {wanted.num_rows} ids, not {len(ids)}.")
    return deferred(parent.columns[wanted.name], ids)


def _gathered(column: LazyColumn, to: Destination) -> Column:
    source, _ = column.pending
    if isinstance(source, TensorFeature) and source.tensor.requires_grad:
        # The first read fixes the grad mode, so that is left to the consumer.
        return column
    return to.read(column)
