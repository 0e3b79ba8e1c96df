"""Push rows to the ranks that own them, and pull rows from there.

All ranks of ``torch.distributed`` call these together, over NCCL or gloo. Rank r owns part r.
Bad input on one rank raises on all of them. No gradient flows through an exchange.
"""

from torch import Tensor

from khop import collectives
from khop.cuda.partition import NDArrayPartition
from khop.errors import DGLError
from khop.storage import take_rows

__all__ = ["sparse_all_to_all_pull", "sparse_all_to_all_push"]


def sparse_all_to_all_push(
    idx: Tensor, value: Tensor, partition: NDArrayPartition
) -> tuple[Tensor, Tensor]:
    """Send the ids ``idx`` (K,) and their ``value`` (K, ...) to the ids' owners.

    Returns the ids (R,) and values (R, ...) that this rank owns, in the order of their senders.
    """
    with collectives.failing_together():
        ids = _checked_ids(idx, "idx", partition)
        _check_rows(value, len(ids))
    if partition.num_parts() == 1:
        return ids, value
    delivery = collectives.Delivery(partition._owners(ids))
    # The ranks' ids may differ in width.
    return delivery.send(ids.long()).to(ids.dtype), delivery.send(value)


def sparse_all_to_all_pull(req_idx: Tensor, value: Tensor, partition: NDArrayPartition) -> Tensor:
    """Return the rows ``req_idx`` (K,) of a table, of which this rank has ``value`` (L, ...).

    Example:
        >>> whole = khop.cuda.NDArrayPartition(3, 1)
        >>> khop.cuda.nccl.sparse_all_to_all_pull(torch.tensor([2]), torch.eye(3), whole)
        tensor([[0., 0., 1.]])
    """
    with collectives.failing_together():
        ids = _checked_ids(req_idx, "req_idx", partition)
        is_alone = partition.num_parts() == 1
        _check_rows(value, partition.local_size(0 if is_alone else collectives.own_rank()))
    if is_alone:
        return take_rows(value, ids)
    delivery = collectives.Delivery(partition._owners(ids))
    return delivery.answer(take_rows(value.detach(), delivery.send(partition._places(ids.long()))))


def _checked_ids(ids: Tensor, name: str, partition: NDArrayPartition) -> Tensor:
    ranks = collectives.world_size()
    if not isinstance(partition, NDArrayPartition) or partition.num_parts() != ranks:
        raise DGLError(f'"partition" must be an NDArrayPartition with {ranks} parts, one a rank.')
    return partition._checked(ids, name)


def _check_rows(value: Tensor, count: int) -> None:
    shape = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
    if shape[:1] != (count,):
        raise DGLError(f'"value" must be a tensor of {count} rows, not {shape}.')
