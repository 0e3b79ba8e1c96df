"""What user-defined message, reduce and apply functions are given."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from khop.core.frame import Frame
from khop.core.names import CanonicalEtype


class EdgeBatch:
    """B edges of one relation. Features are gathered when they are first read."""

    def __init__(
        self,
        etype: CanonicalEtype,
        frames: tuple[Frame, Frame, Frame],
        find_ids: Callable[[], tuple[Tensor, Tensor, Tensor]],
        owner: Any = None,
    ) -> None:
        self._etype, self._frames, self._find_ids = etype, frames, find_ids
        self._owner = owner  # The flow, through which DGL's programs reach the graph.

    @property
    def src(self) -> Frame:
        """The features (B, ...) of each edge's source."""
        return self._frames[0]

    @property
    def dst(self) -> Frame:
        """The features (B, ...) of each edge's destination."""
        return self._frames[1]

    @property
    def data(self) -> Frame:
        """The features (B, ...) of the edges."""
        return self._frames[2]

    @property
    def canonical_etype(self) -> CanonicalEtype:
        """The relation, as (source type, name, destination type)."""
        return self._etype

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sources (B,), destinations (B,) and ids (B,) of the edges."""
        return self._find_ids()

    def batch_size(self) -> int:
        """Return B."""
        return self.data.num_rows

    __len__ = batch_size


class NodeBatch:
    """B nodes of one type. For a reducer, they all have the same number D of messages."""

    def __init__(
        self,
        ntype: str,
        ids: Tensor,
        data: Frame,
        mailbox: Mapping[str, Tensor] | None = None,
        owner: Any = None,
    ) -> None:
        self._ntype, self._ids, self._data, self._mailbox = ntype, ids, data, mailbox
        self._owner = owner  # The flow, or else the graph.

    @property
    def data(self) -> Frame:
        """The features (B, ...) of the nodes."""
        return self._data

    @property
    def mailbox(self) -> Mapping[str, Tensor] | None:
        """The messages (B, D, ...), or ``None`` outside a reducer."""
        return self._mailbox

    @property
    def ntype(self) -> str:
        """The node type."""
        return self._ntype

    def nodes(self) -> Tensor:
        """Return the ids (B,) of the nodes."""
        return self._ids

    def batch_size(self) -> int:
        """Return B."""
        return self._data.num_rows

    __len__ = batch_size
