"""The edges of one relation in one layer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.graphbolt.errors import CheckError
from khop.graphbolt.records import Movable, describe
from khop.structure.checked import checked_relation
from khop.structure.ids import copied, id_limit, to_integers


class CheckedArrays(NamedTuple):
    """Valid CSC arrays that no user holds, so that kernels can read them without a check.

    Attributes:
        bound: A number above all of ``indices``.
        dtypes: Those in which users get ``indptr`` and ``indices``.
    """

    indptr: Tensor
    indices: Tensor
    bound: int
    dtypes: tuple[torch.dtype, torch.dtype]

    def matrix(self) -> "CSCFormatBase":
        """Return the arrays in the form that users get."""
        matrix = object.__new__(CSCFormatBase)
        matrix._arrays = self
        return matrix


# The name in pickles of the first release.
Sealed = CheckedArrays


class CSCFormatBase(Movable):
    """Edges by column: column c has the rows ``indices[indptr[c]:indptr[c + 1]]``.

    Attributes:
        indptr: Offsets (R + 1,).
        indices: The row (E,) of each edge.
    """

    _arrays: CheckedArrays

    def __init__(self, indptr: Tensor, indices: Tensor) -> None:
        if not len(indptr) or (indptr.is_cpu and int(indptr[-1]) != len(indices)):
            raise CheckError(f'"indptr" must end at the number of indices, {len(indices)}.')
        self.indptr, self.indices = indptr, indices

    def __getattr__(self, name: str) -> Tensor:
        # Most programs only use the blocks, and so never pay for this copy.
        if name not in ("indptr", "indices"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        dtype = self._arrays.dtypes[name == "indices"]
        return vars(self).setdefault(name, copied(getattr(self._arrays, name), dtype))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name.replace("_sealed", "_arrays"): x for name, x in state.items()})

    def _checked(self) -> CheckedArrays:
        """Return the arrays; once a user has had them, as checked copies."""
        if vars(self).keys().isdisjoint(("indptr", "indices")):
            return self._arrays
        indptr, indices = to_integers(self.indptr, "indptr"), to_integers(self.indices, "indices")
        sizes = (id_limit(indices, "indices"), max(len(indptr) - 1, 0))
        own = checked_relation("csc", indptr, indices, None, *sizes).csc()
        return CheckedArrays(own.indptr, own.indices, sizes[0], (indptr.dtype, indices.dtype))

    def __repr__(self) -> str:
        return describe(self, {"indptr": self.indptr, "indices": self.indices})
