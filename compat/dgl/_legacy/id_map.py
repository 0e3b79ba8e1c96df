"""DGL's map from homogeneous ids to types, which a partition book also offers."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.partition.book import to_typed
from khop.partition.layout import Entity, homogeneous_starts


class IdMap:
    """Finds the type of each id, given each type's start and end (P, 2) in each of P parts.

    The ranges must follow each other from 0, through the parts and, in each, through the types.
    """

    def __init__(self, id_ranges: Mapping[Any, np.ndarray]) -> None:
        tables = [np.asarray(table) for table in id_ranges.values()]
        if not tables or any(t.shape != (len(tables[0]), 2) or not t.size for t in tables):
            raise DGLError('"id_ranges" needs an array of shape (parts, 2) for each type.')
        tables.sort(key=lambda table: table.tolist())
        self.num_types, self.num_parts, self.dtype = len(tables), len(tables[0]), tables[0].dtype
        self.torch_dtype = torch.int32 if self.dtype == np.int32 else torch.int64
        sizes = [np.diff(table).ravel().clip(0).tolist() for table in tables]
        self._entities = [Entity((0, *itertools.accumulate(own)), {}) for own in sizes]
        expected = [list(pair) for pair in itertools.pairwise(homogeneous_starts(self._entities))]
        if np.stack(tables, 1).reshape(-1, 2).tolist() != expected:
            raise DGLError('The "id_ranges" must follow each other from 0, part by part.')

    def __call__(self, ids: Any) -> tuple[Tensor, Tensor]:
        """Return the type ids (K,) and the ids within those types (K,) of ``ids`` (K,)."""
        types, within = to_typed(self._entities, ids)
        return types.to(self.torch_dtype), within.to(self.torch_dtype)
