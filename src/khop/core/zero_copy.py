"""A graph in host memory, seen as a graph on a GPU whose kernels read it where it is."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from khop.core.base import by_type
from khop.core.column import Column, deferred
from khop.core.frame import Frame
from khop.core.interface import ContentsHolder, derive
from khop.storage.pinning import Pin, mapped
from khop.structure import Compressed, Relation
from khop.structure.relation import FORMATS


class MappedRelation(Relation):
    """A view of ``host`` from a GPU. New formats are built, and stay, in the host's memory."""

    def __init__(self, host: Relation, device: torch.device) -> None:
        self.host, self._target = host, device
        first, second, eids = self._mapped(host.arrays)
        super().__init__(host.layout, first, second, eids, host.num_src, host.num_dst)

    def _mapped(self, arrays: Any) -> list[Any]:
        return [None if array is None else mapped(array, self._target) for array in arrays]

    def all_receive(self) -> bool:
        """Ask the host."""
        return self.host.all_receive()

    def has(self, layout: str) -> bool:
        """Say whether the host has built a format."""
        return self.host.has(layout)

    def cached(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """Take a format from the host, and build anything else on the GPU."""
        return super().cached(key, (lambda: self._format(str(key))) if key in FORMATS else build)

    def _format(self, layout: str) -> Any:
        arrays = self._mapped(self.host.in_format(layout))
        return tuple(arrays[:2]) if layout == "coo" else Compressed(*arrays)


class PinnedParts:
    """Keeps a graph's arrays pinned: those in ``pins``, and those of its latest views."""

    def __init__(self) -> None:
        self.pins: list[Pin] = []
        self._views: dict[torch.device, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has pinned nothing.
        return bool, ()

    def pin(self, graph: Any) -> PinnedParts:
        """Pin the built formats of ``graph`` and its features that are in memory."""
        arrays: list[Any] = []
        for relation in graph._contents.relations:
            arrays += [
                x for name in FORMATS if relation.has(name) for x in relation.in_format(name)
            ]
        for frame in (*graph._contents.node_frames, *graph._contents.edge_frames):
            for key, column in list(frame.columns.items()):
                if isinstance(column, Tensor) or not column.is_backed():
                    arrays.append(frame[key])
        self.pins += [Pin(x) for x in arrays if x is not None and x.layout == torch.strided]
        return self

    def view(self, graph: Any, device: torch.device) -> Any:
        """Return ``graph``, as it is now, on ``device``. Nothing is copied."""
        earlier = self._views[device]._contents.relations if device in self._views else ()
        known = {getattr(relation, "host", None): relation for relation in earlier}
        relations = [
            known.get(host) or MappedRelation(host, device) for host in graph._contents.relations
        ]

        def seen(column: Column) -> Column:
            is_plain = isinstance(column, Tensor) and column.layout == torch.strided
            if is_plain and not column.requires_grad:  # type: ignore[union-attr]
                return mapped(column, device)  # type: ignore[arg-type]
            return deferred(column, None, device)

        def frames(own: list[Frame]) -> list[Frame]:
            return [frame.mapped(seen) for frame in own]

        moved = frames(graph._contents.node_frames), frames(graph._contents.edge_frames)
        view = derive(graph, relations, *moved, device=device)
        self._views[device] = view
        return view


def seen_from(graph: Any, ids: Any) -> Any:
    """Return a pinned graph as the GPU that holds ``ids`` sees it, and any other as it is."""
    if parts := isinstance(graph, ContentsHolder) and graph._contents.pinned:
        devices = {value.device for value in by_type(ids).values() if isinstance(value, Tensor)}
        if len(devices) == 1 and (device := devices.pop()).type == "cuda":
            return parts.view(graph, device)
    return graph
