"""Send each id to where its part is held: here, or at the part's owner."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import routing as reference

_group_ids = dispatched(reference.group_ids)
copy_rows = dispatched(reference.copy_rows)


class IdGroup(NamedTuple):
    """The ``ids`` (K,) for one part or rank, and their ``positions`` (K,) among all ids."""

    holder: int
    ids: Tensor
    positions: Tensor


class Router:
    """Routes the ids of one type, of which part p has ``bounds[p]:bounds[p + 1]``.

    Args:
        owners: The rank that serves each part.
        here: The parts that this process answers for itself.
    """

    def __init__(self, bounds: Sequence[int], owners: Sequence[int], here: Collection[int]) -> None:
        self._num_parts = len(owners)
        groups = [p if p in here else len(owners) + owner for p, owner in enumerate(owners)]
        self._bounds, self._groups = (torch.tensor(ids, device="cpu") for ids in (bounds, groups))
        self._num_groups = max(groups) + 1

    def split(self, ids: Tensor, forward: bool = True) -> tuple[list[IdGroup], list[IdGroup]]:
        """Return the groups of ``ids`` (K,), which are in range, by local part and by other rank.

        Without ``forward``, as when serving, all ids must be local.
        """
        ids = ids.to("cpu", torch.int64).contiguous()
        starts, ids, positions = _group_ids(ids, self._bounds, self._groups, self._num_groups)
        cuts = starts.tolist()
        local, remote = [], []
        for group in range(self._num_groups):
            if cuts[group] < cuts[group + 1]:
                some = slice(cuts[group], cuts[group + 1])
                if group < self._num_parts:
                    local.append(IdGroup(group, ids[some], positions[some]))
                else:
                    remote.append(IdGroup(group - self._num_parts, ids[some], positions[some]))
        if remote and not forward:
            raise DGLError(f"The id {int(remote[0].ids[0])} belongs to rank {remote[0].holder}.")
        return local, remote
