"""Copies of a graph in another id type, format or place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop.core.column import moved
from khop.core.frame import Frame
from khop.core.interface import derive
from khop.core.messaging import MessagingMethods
from khop.core.zero_copy import PinnedParts
from khop.errors import DGLError
from khop.structure.ids import check_idtype
from khop.structure.relation import FORMATS


class PlacementMethods(MessagingMethods):
    """Copies that share what they do not change."""

    def __copy__(self) -> Self:
        return derive(self, None, self._contents.node_frames, self._contents.edge_frames)

    def clone(self) -> Self:
        """Return a graph whose structure and feature keys change apart; tensors are shared."""
        return derive(self)

    def local_var(self) -> Self:
        """Return a graph on which features can be set without showing here."""
        return derive(self)

    def astype(self, idtype: torch.dtype | None) -> Self:
        """Return the graph with int32 or int64 ids. It shares this one's features."""
        if idtype is None or idtype == self._contents.idtype:
            return self
        check_idtype(idtype)
        return derive(
            self, None, self._contents.node_frames, self._contents.edge_frames, idtype=idtype
        )

    def long(self) -> Self:
        """Return the graph with int64 ids."""
        return self.astype(torch.int64)

    def int(self) -> Self:
        """Return the graph with int32 ids."""
        return self.astype(torch.int32)

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        """Return the graph on ``device``; features move when they are first read.

        With ``non_blocking``, the host waits for no copy to a GPU, of structure or of features.
        """
        if isinstance(device, torch.dtype):
            raise DGLError(f"to() takes a device, not {device}; see astype() and to_float().")
        target = self._contents.device if device is None else torch.empty(0, device=device).device
        if target == self._contents.device:
            return self
        # A copy to the host that is still in flight would be read as ids.
        non_blocking = non_blocking and target.type != "cpu"

        def move(array: Tensor) -> Tensor:
            return array.to(target, non_blocking=non_blocking)

        def lazily(frames: list[Frame]) -> list[Frame]:
            return [
                frame.mapped(lambda column: moved(column, target, non_blocking)) for frame in frames
            ]

        relations = [relation.mapped(move) for relation in self._contents.relations]
        frames = lazily(self._contents.node_frames), lazily(self._contents.edge_frames)
        return derive(self, relations, *frames, device=target)

    def cpu(self) -> Self:
        """Return the graph on the CPU."""
        return self.to("cpu")

    def materialize_data(self) -> Self:
        """Gather every feature that is still pending, and return the graph."""
        with torch.inference_mode(False), torch.enable_grad():
            for frame in (*self._contents.node_frames, *self._contents.edge_frames):
                frame.columns.update(dict(frame))
        return self

    def formats(self, formats: str | Sequence[str] | None = None) -> Any:
        """Report the sparse formats, or return the graph restricted to some of them.

        Without an argument, the result lists the allowed formats under "created" and
        "not created". A restricted graph shares this one's features.
        """
        if formats is None:
            built = [
                name
                for name in self._contents.formats
                if all(r.has(name) for r in self._contents.relations)
            ]
            return {
                "created": built,
                "not created": [f for f in self._contents.formats if f not in built],
            }
        wanted = [formats] if isinstance(formats, str) else list(formats)
        if not wanted or not set(wanted) <= set(FORMATS):
            raise DGLError(f"Formats must be among {FORMATS}, not {formats!r}.")
        allowed = tuple(name for name in FORMATS if name in wanted)
        kept = tuple(name for name in self.formats()["created"] if name in allowed) or allowed[:1]
        relations = [relation.only(kept) for relation in self._contents.relations]
        return derive(
            self, relations, self._contents.node_frames, self._contents.edge_frames, formats=allowed
        )

    def create_formats_(self) -> None:
        """Build every allowed format now, for instance before forking workers."""
        for relation in self._contents.relations:
            for name in self._contents.formats:
                relation.in_format(name)

    def is_pinned(self) -> bool:
        """Say whether ``pin_memory_`` is in effect."""
        return bool(self._contents.pinned)

    def pin_memory_(self) -> Self:
        """Page-lock the structure and the features where they are, and return the graph.

        Given ids on a GPU, samplers and subgraph functions then run there without copying it.
        """
        if self._contents.device.type != "cpu":
            raise DGLError(
                f"Only a graph on the CPU can be pinned, not one on {self._contents.device}."
            )
        if not self._contents.pinned:
            self._contents = self._contents._replace(pinned=PinnedParts().pin(self))
        return self

    def unpin_memory_(self) -> Self:
        """Undo ``pin_memory_``, and return the graph. What its samples still read stays locked."""
        self._contents = self._contents._replace(pinned=False)
        return self
