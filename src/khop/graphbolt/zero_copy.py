"""A pinned fused graph, seen from the GPU that holds the seeds."""

import copy
from typing import Any

import torch
from torch import Tensor

from khop.core.zero_copy import MappedRelation
from khop.graphbolt.records import first_tensor
from khop.graphbolt.topology import Columns, Topology
from khop.storage.pinning import can_read_in_place, mapped


class _MappedTopology(Topology):
    """The same structure, read by a GPU where it is. It keeps what it reads pinned."""

    def __init__(self, host: Topology, device: torch.device) -> None:
        # A copy of the host's fields, which would otherwise keep both alive in a cycle.
        self._host = copy.copy(host)
        self._host.views = {}
        vars(self).update(vars(self._host), device=device)
        self.by_node = self._seen(host.by_node)
        self.latest: dict[str, Tensor] = {}
        self.edge_types = self.attribute("types", host.edge_types)

    def _seen(self, columns: Columns) -> Columns:
        return columns._replace(relation=MappedRelation(columns.relation, self.device))

    def _split_columns(self) -> Columns:
        return self._seen(self._host.by_relation())

    def attribute(self, role: str, values: Tensor | None) -> Any:
        """Return a view of ``values`` (E,), which stays pinned until another takes its role."""
        if values is None:
            return None
        view = self.latest[role] = mapped(values, self.device) if values.is_cpu else values
        return view


def seen_from(
    seeds: Any,
    indices: Tensor,
    topology: Topology,
    weights: dict[str, Tensor],
    originals: Tensor | None,
) -> tuple[Topology, dict[str, Tensor], Tensor | None]:
    """Return the last three as the seeds' GPU sees them, if the graph's ``indices`` are pinned."""
    ids = first_tensor(seeds)
    if ids is None or not can_read_in_place(indices, ids):
        return topology, weights, originals
    if ids.device not in topology.views:
        topology.views[ids.device] = _MappedTopology(topology, ids.device)
    view = topology.views[ids.device]
    weights = {name: view.attribute(f"weights {name}", x) for name, x in weights.items()}
    return view, weights, view.attribute("originals", originals)
