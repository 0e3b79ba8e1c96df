"""A tensor whose rows are spread over the ranks like the nodes or the edges of a graph."""

import copyreg
import gc
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from khop import rng
from khop.core.frame import Scheme
from khop.distributed import wire
from khop.distributed.context import open_partitions
from khop.distributed.job import Job
from khop.distributed.opened import OpenPartition
from khop.distributed.shards import ShardedFeature, plain
from khop.errors import DGLError
from khop.loading.safety import seeded_globally
from khop.partition import GraphPartitionBook, PartitionPolicy
from khop.partition.arrays import dtype_name
from khop.partition.layout import layout_from_json, layout_to_json
from khop.runtime import buffers
from khop.structure import as_ids
from khop.structure.checked import as_count

Initializer = Callable[[tuple[int, ...], torch.dtype], Tensor]
_PICKLE_VERSION = 1


class DistTensor:
    """Rows (N, ...) that any rank can read and write on its own, by ids (K,) or a slice.

    All ranks must create a new tensor together. A write has reached its owners when it returns,
    so after any barrier every rank sees it. It never changes the partition on disk.

    Args:
        shape: N is the number of nodes or edges of one type of an open ``DistGraph``.
        name: Giving the name of a tensor that is still in use returns that tensor's rows.
        init_func: Called as ``init_func(shape, dtype)`` for each part's rows, with random
            generators that are seeded for that part. Zeros by default.
        part_policy: The type that the rows follow, needed if several types have N members.
        persistent: Keep a named tensor until the job ends, even if nothing refers to it.
        is_gdata: A hint without effect; assign to ``g.ndata`` to make this a feature.
        attach: With ``False``, ``name`` may also be that of a feature on disk.
    """

    __iter__ = None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        name: str | None = None,
        init_func: Initializer | None = None,
        part_policy: PartitionPolicy | None = None,
        persistent: bool = False,
        is_gdata: bool = True,
        attach: bool = True,
    ) -> None:
        if not isinstance(shape, Sequence) or not shape:
            raise DGLError(f'"shape" must be a sequence that starts with the rows, not {shape!r}.')
        if not isinstance(name, str) and (persistent or name is not None):
            raise DGLError(f'"name" must be a string, as a persistent tensor needs, not {name!r}.')
        shape = tuple(as_count(size, "shape") for size in shape)
        partition, policy = _find_policy(shape[0], part_policy)
        key = (policy.policy_str, name or "")
        feature = None if attach else _stored(partition, policy).get(key[1])
        if key in partition.named and partition.named[key] not in partition.persistent:
            # Ranks must agree on whether it is in use, whenever each last collected its garbage.
            gc.collect()
        feature = feature or partition.named.get(key)
        if feature is None:
            step = f"DistTensor({shape}, {dtype_name(dtype)}, {name!r}, {policy.policy_str})"
            stream = 0 if init_func is None else rng.next_key()
            feature = partition.new_feature(
                step,
                policy._entity,
                Scheme(shape[1:], dtype),
                lambda part: _initial(
                    init_func,
                    (policy._entity.size(part), *shape[1:]),
                    dtype,
                    rng.derive_key(stream, part),
                ),
            )
        elif (feature.shape, feature.dtype) != (shape, dtype):
            raise DGLError(
                f"The tensor {name!r} exists as {feature.dtype} of shape {feature.shape}, "
                f"not as {dtype} of shape {shape}."
            )
        if name:
            partition.named[key] = feature
        if persistent:
            partition.persistent.add(feature)
        self._feature, self._policy = feature, policy
        self._name = name or f"anonymous-{feature.shards.key}"

    @classmethod
    def _of(cls, feature: ShardedFeature, policy: PartitionPolicy, name: str) -> Self:
        tensor = object.__new__(cls)
        tensor._feature, tensor._policy, tensor._name = feature, policy, name
        return tensor

    def __reduce__(self) -> Any:
        """In a job of one rank, a pickle or a copy has rows of its own, and needs no graph."""
        if self._feature.shards.job.size > 1:
            raise DGLError(
                "A DistTensor of several ranks cannot be pickled or copied by just one. Read its "
                "rows with tensor[:], or create another on all ranks."
            )
        state = {
            "format_version": _PICKLE_VERSION,
            "layout": layout_to_json(self._policy.partition_book._layout),
            "policy": self._policy.policy_str,
            "name": self._name,
            # Not as a tensor, which multiprocessing would share and then free before it is read.
            "rows": wire.encode(self._feature.read()),
        }
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format_version") != _PICKLE_VERSION:
            raise DGLError(f"Cannot read a DistTensor of version {state.get('format_version')!r}.")
        book = GraphPartitionBook(layout_from_json(state["layout"]), 0)
        self._policy, self._name = PartitionPolicy(state["policy"], book), state["name"]
        rows = wire.decode(*state["rows"])
        if len(rows) != self._policy.get_size():
            raise DGLError(f"The rows of {self.name!r} do not fit its policy.")
        bounds = self._policy._entity.bounds
        self._feature = ShardedFeature.over(Job(is_alone=True), bounds, rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...) over all parts."""
        return self._feature.shape

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self._feature.dtype

    @property
    def name(self) -> str:
        """The policy and the tensor's own name, as in "node~_N~features"."""
        return f"{self._policy.policy_str}~{self._name}"

    @property
    def tensor_name(self) -> str:
        """The tensor's own name."""
        return self._name

    @property
    def part_policy(self) -> PartitionPolicy:
        """How the rows are spread."""
        return self._policy

    @property
    def local_partition(self) -> Tensor:
        """The rows (K, ...) of this rank's home part: a copy, unless this rank owns that part."""
        shards, part = self._feature.shards, self._policy.part_id
        if shards.owners[part] != shards.job.rank:
            return self[shards.bounds[part] : shards.bounds[part + 1]]
        return self._feature.expose(part)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DistTensor(name={self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, idx: Any) -> Tensor:
        """Return rows as a new CPU tensor (K, ...). A single id gives K = 1."""
        return self._feature.read(self._ids(idx))

    def __setitem__(self, idx: Any, val: Any) -> None:
        """Set rows to a tensor (K, ...) or to a number. Of repeated ids the last counts."""
        ids = self._ids(idx)
        shape = (len(ids), *self.shape[1:])
        if isinstance(val, numbers.Number):
            val = torch.tensor(val, dtype=torch.result_type(torch.empty(1, dtype=self.dtype), val))  # type: ignore[call-overload]
        values = torch.as_tensor(val)
        if not torch.can_cast(values.dtype, self.dtype):
            raise DGLError(f"Cannot write {values.dtype} into {self.name!r} of {self.dtype}.")
        if not values.ndim or (len(ids) == 1 and values.shape == shape[1:]):
            values = values.expand(shape)
        self._feature.write(ids, values.to(self.dtype))

    def count_nonzero(self) -> int:
        """Count the values that are not zero."""
        step = self._feature.shards.piece_rows()
        pieces = (self[start : start + step] for start in range(0, len(self), step))
        return sum(int(piece.bool().count_nonzero()) for piece in pieces)

    def _ids(self, idx: Any) -> Tensor:
        if isinstance(idx, tuple):
            raise DGLError(f"A DistTensor is indexed by rows alone, not by {idx!r}.")
        return as_ids(range(len(self))[idx] if isinstance(idx, slice) else idx, "ids", None)


def policies_of(partition: OpenPartition, of_edges: bool) -> list[PartitionPolicy]:
    """List the policy of each relation, or of each node type."""
    kind, names = "edge" if of_edges else "node", partition.layout.type_names(of_edges)
    return [PartitionPolicy(f"{kind}~{name}", partition.book) for name in names]


def _find_policy(rows: int, given: Any) -> tuple[OpenPartition, PartitionPolicy]:
    if given is not None and not isinstance(given, PartitionPolicy):
        raise DGLError(f'"part_policy" must be a PartitionPolicy, not {given!r}.')
    for partition in open_partitions():
        if given is None:
            policies = [*policies_of(partition, False), *policies_of(partition, True)]
        elif given.partition_book._layout == partition.layout:
            policies = [PartitionPolicy(given.policy_str, partition.book)]
        else:
            continue
        fitting = [policy for policy in policies if policy.get_size() == rows]
        if len(fitting) > 1:
            names = [policy.policy_str for policy in fitting]
            raise DGLError(f'{rows} rows fit each of {names}; choose one as "part_policy".')
        if fitting:
            return partition, fitting[0]
    wanted = "node type or relation" if given is None else repr(given.policy_str)
    raise DGLError(f'"shape" has {rows} rows, but no {wanted} of an open DistGraph has that many.')


def _stored(partition: OpenPartition, policy: PartitionPolicy) -> dict[str, ShardedFeature]:
    schema = partition.layout.schema
    type_id = (schema.ntype_id if policy.is_node else schema.etype_id)(policy.type_name)
    return partition.stored[not policy.is_node][type_id]


def _initial(
    init_func: Initializer | None, shape: tuple[int, ...], dtype: torch.dtype, key: int
) -> Tensor:
    # A later write must work whether or not this is called during inference.
    with torch.inference_mode(False):
        table = buffers.empty(shape, dtype)
    if init_func is None:
        return table.zero_()
    # Ranks are usually seeded alike, and would all draw the same rows.
    with seeded_globally(key):
        values = init_func(shape, dtype)
    if not isinstance(values, Tensor) or values.shape != shape:
        found = tuple(values.shape) if isinstance(values, Tensor) else values
        raise DGLError(f'"init_func" must return a tensor of shape {shape}, not {found!r}.')
    return table.copy_(plain(values))
