"""The frames that a message function reads while its steps are being fused."""

from torch import Tensor

from khop.core.column import Column, deferred
from khop.core.frame import Frame
from khop.fusion.call import Call
from khop.storage import Feature


class EndFrame(Frame):
    """The features (E, ...) at one end of the edges. Wide ones are deferred.

    Args:
        place: "u" or "v".
        nodes: The frame of that end's nodes.
        ends: The node (E,) of each edge.
    """

    def __init__(self, call: Call, place: str, nodes: Frame, ends: Tensor) -> None:
        super().__init__(len(ends), nodes.take(ends).columns, nodes.initializers)
        self._call, self._place, self._ends = call, place, ends
        self._nodes, self._unread = nodes.clone(), dict(self.columns)

    def __getitem__(self, key: str) -> Tensor:
        if self.columns[key] is self._unread.get(key):
            column, values = self._nodes.columns[key], None
            if self._call.is_worth_deferring(column):
                values = self._call.defer(self._place, self._nodes[key])
            # PyTorch sums a gradient by int64 ids many times faster than by int32 ones.
            self.columns[key] = deferred(column, self._ends.long()) if values is None else values
        return self._call.mark(super().__getitem__(key))


class EdgeFrame(Frame):
    """The edges' own frame, whose whole numbers may look rows up. Writes reach the graph."""

    def __init__(self, call: Call, edges: Frame) -> None:
        super().__init__(edges.num_rows, edges.columns, edges.initializers)
        self._call = call

    def __getitem__(self, key: str) -> Tensor:
        return self._call.mark(super().__getitem__(key))

    def __setitem__(self, key: str, value: Column | Feature) -> None:
        super().__setitem__(key, self._call.ordinary(value))
