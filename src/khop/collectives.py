"""All-to-all exchange of any number of rows, over any back end of ``torch.distributed``.

Every rank of the group makes the same calls in the same order.
"""

import contextlib
import itertools
import math
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from typing_extensions import Self

from khop.errors import DGLError
from khop.runtime import buffers

_Result = TypeVar("_Result")
_FAILED = -1
_step_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def has_group() -> bool:
    """Say whether this process has joined a group of ``torch.distributed``."""
    return dist.is_available() and dist.is_initialized()


def world_size() -> int:
    """Return the number of ranks, which is 1 outside ``torch.distributed``."""
    return dist.get_world_size() if has_group() else 1


def own_rank() -> int:
    """Return this process's rank, which is 0 outside ``torch.distributed``."""
    return dist.get_rank() if world_size() > 1 else 0


def step_group() -> Any:
    """Return the group of all ranks for exchanges within a training step.

    The default group will not do: ``DistributedDataParallel`` starts its sums there during the
    backward pass, at moments that can differ between ranks.
    """
    if world_size() == 1:
        return None
    world: Any = dist.group.WORLD
    if world not in _step_groups:
        backend = world._get_backend(_wire_device(torch.device("cpu"), None))
        _step_groups[world] = dist.new_group(timeout=backend.options._timeout)
    return _step_groups[world]


def summed(values: Tensor) -> Tensor:
    """Return the sum of all ranks' ``values``."""
    if world_size() == 1:
        return values
    total = values.to(_wire_device(values.device, None), copy=True)
    dist.all_reduce(total, group=step_group())
    return total.to(values.device)


class Delivery:
    """One rank's side of sending items to the ranks ``owners`` (K,), which are in range.

    Attributes:
        sent: How many items go to each rank.
        received: How many come from each.
    """

    def __init__(self, owners: Tensor) -> None:
        ascending, self._order = owners.sort(stable=True)
        ranks = torch.arange(world_size() + 1, dtype=owners.dtype, device=owners.device)
        self.sent = torch.searchsorted(ascending, ranks).diff().tolist()
        (self.received,) = carried_out(swap_counts([self.sent], "was given bad input"))

    def send(self, values: Tensor) -> Tensor:
        """Send ``values`` (K, ...), and return those (R, ...) sent here, in the order of ranks."""
        ordered = values.detach()[self._order.to(values.device)]
        return Swap([Parcel(ordered, self.sent, self.received)]).start().wait()[0]

    def answer(self, values: Tensor) -> Tensor:
        """Reply with ``values`` (R, ...), and return the replies (K, ...) to this rank's items."""
        (replies,) = Swap([Parcel(values.detach(), self.received, self.sent)]).start().wait()
        return torch.empty_like(replies).index_copy_(0, self._order.to(values.device), replies)


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Guard the checks before a ``Delivery``: if they fail here, it raises on the other ranks."""
    try:
        yield
    except DGLError:
        failed_counts(1).start().wait()
        raise


def new_rows(count: int, like: Tensor) -> Tensor:
    """Return uninitialised rows (count, ...) such as those of ``like``."""
    shape = (count, *like.shape[1:])
    return buffers.empty(shape, like.dtype) if like.is_cpu else like.new_empty(shape)


class Parcel(NamedTuple):
    """Rows (K, ...) of which the next ``sent[r]`` go to rank r, while ``received[r]`` come."""

    values: Tensor
    sent: list[int]
    received: list[int]


class Swap:
    """One all-to-all that carries any number of parcels. Any thread may pack it and wait for it."""

    def __init__(self, parcels: Sequence[Parcel]) -> None:
        self._parcels, self._work = parcels, None
        if parcels and len(parcels[0].sent) > 1:
            pieces = [_bytes(x.values.contiguous()).split(_in_bytes(x, x.sent)) for x in parcels]
            by_rank = list(zip(*pieces, strict=True))
            self._sent = [sum(map(len, own)) for own in by_rank]
            if len(parcels) == 1:
                self._outgoing = _bytes(parcels[0].values.contiguous())
            else:
                device = parcels[0].values.device
                self._outgoing = torch.cat([x.to(device) for x in itertools.chain(*by_rank)])

    def start(self, group: Any = None) -> Self:
        """Start sending. This is the call that all ranks must make in the same order."""
        if self._parcels and len(self._parcels[0].sent) > 1:
            self._sizes = [_in_bytes(parcel, parcel.received) for parcel in self._parcels]
            received = [sum(sizes) for sizes in zip(*self._sizes, strict=True)]
            outgoing = self._outgoing.to(_wire_device(self._outgoing.device, group))
            self._incoming = new_rows(sum(received), outgoing)
            self._work = dist.all_to_all_single(
                self._incoming, outgoing, received, self._sent, group=group, async_op=True
            )
        return self

    def wait(self) -> list[Tensor]:
        """Return the rows (R, ...) that came for each parcel, in the order of ranks."""
        if self._work is None:
            return [parcel.values for parcel in self._parcels]
        self._work.wait()
        count, arrived = len(self._parcels), [self._incoming]
        if count > 1:
            pieces = self._incoming.split([*itertools.chain(*zip(*self._sizes, strict=True))])
            arrived = [torch.cat(pieces[place::count]) for place in range(count)]
        return [
            raw.view(values.dtype).view(sum(received), *values.shape[1:]).to(values.device)
            for raw, (values, _, received) in zip(arrived, self._parcels, strict=True)
        ]


Steps = Generator[Swap, list[Tensor], _Result]
"""Work that yields each swap that it needs, is sent what arrived, and returns its result."""


def carried_out(steps: Steps[_Result], group: Any = None) -> _Result:
    """Return the result of ``steps``, waiting for each of their swaps."""
    try:
        swap = next(steps)
        while True:
            swap = steps.send(swap.start(group).wait())
    except StopIteration as end:
        return end.value


def swap_counts(sent: Sequence[list[int]], failure: str) -> Steps[list[list[int]]]:
    """Send rank r the r-th count of each list in ``sent``, and return the lists that arrive.

    If a rank sent ``failed_counts`` instead, raise an error that says its ``failure``.
    """
    (arrived,) = yield _counts(sent)
    received = arrived.T.tolist()
    if _FAILED in received[0]:
        raise DGLError(f"Rank {received[0].index(_FAILED)} {failure}.")
    return received


def failed_counts(num_lists: int) -> Swap:
    """Return the swap by which a rank that has failed takes part in ``swap_counts``."""
    return _counts([[_FAILED] * world_size()] * num_lists)


def agree(facts: Mapping[str, int], *numbers: int) -> list[list[int]]:
    """Return each rank's ``numbers``; raise on all ranks if they differ in one of ``facts``."""
    ones = [1] * world_size()
    own = torch.tensor([[*facts.values(), *numbers]] * len(ones), dtype=torch.int64, device="cpu")
    rows = Swap([Parcel(own, ones, ones)]).start().wait()[0].tolist()
    for (place, name), (rank, row) in itertools.product(enumerate(facts), enumerate(rows)):
        if row[place] != rows[0][place]:
            raise DGLError(f"Ranks 0 and {rank} cannot cooperate: they differ in {name}.")
    return [row[len(facts) :] for row in rows]


def _bytes(values: Tensor) -> Tensor:
    return values.as_strided((values.numel(),), (1,)).view(torch.uint8)


def _in_bytes(parcel: Parcel, counts: list[int]) -> list[int]:
    row = math.prod(parcel.values.shape[1:]) * parcel.values.itemsize
    return [count * row for count in counts]


def _counts(sent: Sequence[list[int]]) -> Swap:
    ones = [1] * len(sent[0])
    return Swap([Parcel(torch.tensor(sent, device="cpu").T, ones, ones)])


def _wire_device(device: torch.device, group: Any) -> torch.device:
    backend = dist.get_backend_config(group)
    if "nccl" in backend and (device.type == "cuda" or "cpu:" not in backend):
        return device if device.type == "cuda" else torch.device("cuda")
    return torch.device("cpu")
