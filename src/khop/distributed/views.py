"""The objects behind a distributed graph's ``ndata``, ``edata``, ``nodes`` and ``edges``."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from khop.core import Frame
from khop.core.column import LazyColumn
from khop.distributed.tensor import DistTensor
from khop.errors import DGLError
from khop.partition import PartitionPolicy


class DistData(MutableMapping[str, Any]):
    """The features of one type. Adding or removing one affects this rank alone.

    A plain tensor (N, ...) is kept as it is, and only this rank has it.

    Attributes:
        frame: The same features as samplers see them.
    """

    def __init__(self, policy: PartitionPolicy) -> None:
        self.policy, self.frame = policy, Frame(policy.get_size())
        self._tensors: dict[str, DistTensor | Tensor] = {}

    def __getitem__(self, key: str) -> Any:
        return self._tensors[key]

    def __setitem__(self, key: str, value: DistTensor | Tensor) -> None:
        if isinstance(value, Tensor):
            self.frame[key] = value
            self._tensors[key] = value
            return
        if not isinstance(value, DistTensor):
            raise DGLError(f"Feature {key!r} must be a tensor, not {type(value).__name__}.")
        if value.part_policy._entity.bounds != self.policy._entity.bounds:
            raise DGLError(f"Feature {key!r} must follow {self.policy.policy_str!r}: got {value}.")
        self._tensors[key], self.frame.columns[key] = value, _LiveColumn(value._feature)

    def clone(self) -> "DistData":
        """Return another table of the same tensors."""
        twin = DistData(self.policy)
        twin.update(self._tensors)
        return twin

    def __delitem__(self, key: str) -> None:
        del self._tensors[key], self.frame.columns[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return repr(self._tensors)


class _LiveColumn(LazyColumn):
    """A column that keeps no copy when it is read whole, since its rows may be written later."""

    def read(self) -> Tensor:
        return self.pending[0].read()


class Space(NamedTuple):
    """All nodes or edges of one type, whose features are in ``data``."""

    data: DistData


class Spaces:
    """Index it by a node type or a relation."""

    def __init__(self, data: Sequence[DistData], find_type: Callable[[Any], int]) -> None:
        self._data, self._find_type = data, find_type

    def __getitem__(self, key: Any) -> Space:
        return Space(self._data[self._find_type(key)])
