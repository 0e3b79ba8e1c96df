"""Check what callers give to samplers, and list it by type id."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import Frame, contents
from khop.core.base import by_type
from khop.core.schema import Schema
from khop.errors import DGLError
from khop.sampling.request import ALL_EDGES
from khop.sampling.source import SampledGraph
from khop.sampling.timed_seeds import TimedSeeds, as_times
from khop.structure import as_ids
from khop.structure.ids import INT32_MAX, cast, copied, uploaded, vouched


def checked_ids(g: SampledGraph, value: Any, name: str, bound: int) -> Tensor:
    """Return ids (K,) below ``bound``, in the graph's id type and on its device."""
    return contents(g).ids(value, name, bound)


def _own_ids(g: SampledGraph, value: Any, name: str, bound: int) -> Tensor:
    # Samples gather features by these ids later, when the caller may have changed its own.
    return vouched(copied(checked_ids(g, value, name, bound), g.idtype), bound)


def _by_type(ids: Any, name: str) -> Mapping[Any, Any]:
    if isinstance(ids, TimedSeeds):
        raise DGLError(f'"{name}" has times, which only a TemporalNeighborSampler heeds.')
    return by_type(ids)


def converted_ids(g: SampledGraph, value: Any, name: str, bound: int) -> Tensor:
    """Do as ``checked_ids``, but take tensors of any integer type on any device."""
    return uploaded(cast(as_ids(value, name, bound), g.idtype), g.device)


def no_ids(g: SampledGraph) -> Tensor:
    """Return an empty array of the graph's ids."""
    return torch.empty(0, dtype=g.idtype, device=g.device)


def node_ids(g: SampledGraph, nodes: Any, name: str) -> list[Tensor]:
    """Return a copy of the ids (K,) of each node type, from ids or a dict of them."""
    listed = [no_ids(g)] * len(contents(g).num_nodes)
    for ntype, ids in contents(g).schema.without_absent(_by_type(nodes, name)).items():
        type_id = contents(g).schema.ntype_id(ntype)
        listed[type_id] = _own_ids(g, ids, name, contents(g).num_nodes[type_id])
    return listed


def edge_ids(g: SampledGraph, edges: Any, name: str) -> list[Tensor | None]:
    """Return a copy of the ids (K,) of each relation, or ``None`` where none were given."""
    listed: list[Tensor | None] = [None] * len(contents(g).edge_frames)
    for etype, value in ({} if edges is None else _by_type(edges, name)).items():
        type_id = contents(g).schema.etype_id(etype)
        ids = _own_ids(g, value, name, contents(g).edge_frames[type_id].num_rows)
        # A relation may be given twice, by its name and by its triple.
        earlier = listed[type_id]
        listed[type_id] = ids if earlier is None else torch.cat([earlier, ids])
    return listed


def as_integer(value: Any, name: str) -> int:
    """Return ``value``, which may be negative, as an int."""
    try:
        return operator.index(value)
    except TypeError:
        raise DGLError(f'"{name}" must be an integer, not {value!r}.') from None


def as_fanout(value: Any, name: str) -> int:
    """Return a number of edges, or -1 for all."""
    try:
        fanout = (
            int(value) if isinstance(value, float) and value % 1 == 0 else operator.index(value)
        )
    except TypeError:
        raise DGLError(f'"{name}" must be an integer, not {value!r}.') from None
    if fanout < ALL_EDGES:
        raise DGLError(f'"{name}" must be -1, for all edges, or more, not {fanout}.')
    return min(fanout, INT32_MAX)


def fanouts_of(schema: Schema, fanout: Any, name: str = "fanout") -> list[int]:
    """Return each relation's fanout, from one for all or a dict with every relation."""
    if not isinstance(fanout, Mapping):
        return [as_fanout(fanout, name)] * len(schema.etypes)
    given = {schema.etype_id(etype): as_fanout(value, name) for etype, value in fanout.items()}
    if missing := [etype for index, etype in enumerate(schema.etypes) if index not in given]:
        raise DGLError(f'"{name}" must name every relation, but lacks {missing}.')
    return [given[index] for index in range(len(given))]


def is_outgoing(edge_dir: str) -> bool:
    """Say whether ``edge_dir`` is "out" rather than "in"."""
    if edge_dir not in ("in", "out"):
        raise DGLError(f'"edge_dir" must be "in" or "out", not {edge_dir!r}.')
    return edge_dir == "out"


def check_feature(frames: Sequence[Frame], kind: str, feature: Any, name: str) -> None:
    """Raise unless ``feature`` is ``None`` or is in at least one of ``frames``."""
    if feature is None:
        return
    if not isinstance(feature, str) or not any(feature in frame for frame in frames):
        raise DGLError(f'"{name}" must name {kind} feature, but there is no {feature!r}.')


def check_weight(g: SampledGraph, weight: Any, name: str) -> None:
    """Raise unless ``weight`` is ``None`` or names a feature of at least one relation."""
    check_feature(contents(g).edge_frames, "an edge", weight, name)


def listed_times(
    ids: Sequence[Tensor | None], times: Any, type_id: Callable[[Any], int], device: torch.device
) -> list[Tensor]:
    """Return a copy of the times (K,) of each type's ``ids`` (K,), all int64 or all float64."""
    given = {type_id(kind): as_times(own) for kind, own in by_type(times).items()}
    is_float = any(len(own) and own.is_floating_point() for own in given.values())
    dtype, listed = torch.float64 if is_float else torch.int64, []
    for index, own_ids in enumerate(ids):
        own = given[index] if index in given else torch.empty(0)
        count = 0 if own_ids is None else len(own_ids)
        if len(own) != count:
            raise DGLError(f"Each seed needs one time, but {count} seeds have {len(own)}.")
        if is_float and own.isnan().any():
            raise DGLError("The time of a seed must be a number, not nan.")
        # Adding also makes the copy, and turns -0.0 into 0.0, which is the same time.
        listed.append(own.to(device, dtype, non_blocking=own.is_cpu) + 0)
    return listed


def copies_for_user(schema: Schema, ids: Sequence[Tensor], device: Any = None) -> Any:
    """Return a copy, on ``device``, of ids listed by node type, as ``by_node_type`` gives them."""
    return by_node_type(schema, [copied(own, own.dtype).to(device) for own in ids])


def by_node_type(schema: Schema, ids: Sequence[Tensor]) -> Any:
    """Return ids listed by type as users get them: alone, or in a dict if there are several."""
    return ids[0] if len(ids) == 1 else dict(zip(schema.ntypes, ids, strict=True))
