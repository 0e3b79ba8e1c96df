"""The edges of one relation, immutable, with each format built on first use."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from khop import kernels
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.runtime.watchers import hides_values, is_transformed, lasting
from khop.structure.ids import cast, index_dtype
from khop.structure.known import facts_of
from khop.structure.views import without_base

FORMATS = ("coo", "csr", "csc")
_TRANSPOSED = {"coo": "coo", "csr": "csc", "csc": "csr"}
# A batch is this small, and is new at each step. A larger graph must not stay on the host too.
_MOST_KEPT_EDGES = 1 << 22
_Value = TypeVar("_Value")

# Compiled code passes bare arrays around; this leads from them back to the cached formats.
_by_address: dict[tuple[int, int], weakref.ref[Relation]] = {}


def _is_capturing() -> bool:
    return not torch.compiler.is_compiling() and torch.cuda.is_current_stream_capturing()


class Compressed(NamedTuple):
    """Edges grouped by one end: row r owns the positions ``indptr[r]:indptr[r + 1]``."""

    indptr: Tensor
    indices: Tensor
    eids: Tensor | None
    """The edge id at each position, or ``None`` where that is the position itself."""

    def edge_ids(self) -> Tensor:
        """Return the edge id (E,) at each position."""
        if self.eids is not None:
            return self.eids
        return torch.arange(len(self.indices), dtype=self.indices.dtype, device=self.indices.device)

    def rows(self) -> Tensor:
        """Return the row (E,) of each position."""
        return kernels.expand_edges(self.indptr, self.indices, None)[0]


class Relation:
    """Edges from ``num_src`` sources to ``num_dst`` destinations.

    Arrays are int32 whenever the sizes allow, whatever id type the graph shows its users. They
    are trusted and shared, so they are checked before they get here and copied before they leave.

    Args:
        layout: "coo", with arrays (sources, destinations), or "csr" or "csc", with arrays
            (indptr, indices, edge ids or ``None``).
    """

    ids_omitted = False
    """Whether a caller gave compressed arrays without edge ids, and so gets none back."""
    is_partial = False
    """Whether its sources have further edges, which cooperating ranks hold."""
    like: Sequence[Relation] | None = None
    """On a GPU, relations of the host whose destinations together have the same in-degrees."""
    is_traced = False
    """Whether it was made under a tracer or transform, whose inputs its arrays may depend on."""

    def __init__(
        self,
        layout: str,
        first: Tensor,
        second: Tensor,
        eids: Tensor | None,
        num_src: int,
        num_dst: int,
    ) -> None:
        dtype = index_dtype(num_src, num_dst, second.shape[0])
        first, second = cast(first, dtype), cast(second, dtype)
        eids = None if eids is None else cast(eids, dtype)
        self.layout, self.arrays = layout, (first, second, eids)
        # The node counts are kept as the shape of an empty tensor, because torch.compile follows
        # changing shapes into a backward pass more reliably than changing integers.
        self.extent = second.new_empty_strided((0, num_src, num_dst), (1, 1, 1))
        native = (first, second) if layout == "coo" else Compressed(first, second, eids)
        self._cache: dict[Hashable, Any] = {layout: native}
        if torch.compiler.is_dynamo_compiling():
            return
        if is_transformed(second):
            self.is_traced = True
        else:
            # A callback written in Python, as a WeakValueDictionary has, can swallow Ctrl-C.
            key = first.data_ptr(), second.data_ptr()
            _by_address[key] = weakref.ref(self, functools.partial(_by_address.pop, key))

    @classmethod
    def from_coo(cls, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Relation:
        """Build from the ends (E,) of each edge."""
        return cls("coo", src, dst, None, num_src, num_dst)

    @classmethod
    def from_csc(
        cls, indptr: Tensor, sources: Tensor, eids: Tensor | None, num_src: int
    ) -> Relation:
        """Build from edges grouped by destination."""
        return cls("csc", indptr, sources, eids, num_src, indptr.shape[0] - 1)

    @classmethod
    def from_csr(
        cls, indptr: Tensor, targets: Tensor, eids: Tensor | None, num_dst: int
    ) -> Relation:
        """Build from edges grouped by source."""
        return cls("csr", indptr, targets, eids, indptr.shape[0] - 1, num_dst)

    @classmethod
    def recall(
        cls,
        layout: str,
        first: Tensor,
        second: Tensor,
        eids: Tensor | None,
        num_src: int,
        num_dst: int,
    ) -> Relation:
        """Return the living relation made of these arrays, or else a new one."""
        found = _by_address.get((first.data_ptr(), second.data_ptr()))
        known = None if found is None else found()
        if known is not None and known._signature() == (
            layout,
            num_src,
            num_dst,
            second.shape[0],
            second.device,
            None if eids is None else eids.data_ptr(),
        ):
            return known
        return cls(layout, first, second, eids, num_src, num_dst)

    def _signature(self) -> tuple[Any, ...]:
        eids = self.arrays[2]
        sizes = (self.num_src, self.num_dst, self.num_edges)
        return (self.layout, *sizes, self.device, None if eids is None else eids.data_ptr())

    def __reduce__(self) -> tuple[Any, ...]:
        return Relation, (self.layout, *map(without_base, self.arrays), self.num_src, self.num_dst)

    @property
    def num_src(self) -> int:
        """The number of source nodes."""
        return self.extent.shape[1]

    @property
    def num_dst(self) -> int:
        """The number of destination nodes."""
        return self.extent.shape[2]

    @property
    def num_edges(self) -> int:
        """The number of edges."""
        return self.arrays[1].shape[0]

    @property
    def device(self) -> torch.device:
        """The device of the arrays."""
        return self.arrays[1].device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the arrays."""
        return self.arrays[1].dtype

    def cached(self, key: Hashable, build: Callable[[], _Value]) -> _Value:
        """Return ``build()``, which depends on the structure alone, computing it only once."""
        value = self._cache.get(key)
        if value is None:
            value = lasting(build, self.is_traced)
            # What is built while a CUDA graph is captured has no values until that is replayed.
            if not (self.arrays[1].is_cuda and _is_capturing()):
                self._cache[key] = value
        return value

    def has(self, layout: str) -> bool:
        """Say whether a format is already built."""
        return layout in self._cache

    def coo(self) -> tuple[Tensor, Tensor]:
        """Return the sources (E,) and destinations (E,), in edge-id order."""
        return self.cached("coo", self._expand)

    def csr(self) -> Compressed:
        """Return the edges grouped by source."""
        return self._cache.get("csr") or self.cached("csr", lambda: self._compress(True))

    def csc(self) -> Compressed:
        """Return the edges grouped by destination."""
        return self._cache.get("csc") or self.cached("csc", lambda: self._compress(False))

    def grouped(self, by_source: bool) -> Compressed:
        """Return ``csr()`` or ``csc()``."""
        return self.csr() if by_source else self.csc()

    def in_format(self, layout: str) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the three arrays that the constructor takes for ``layout``."""
        return (*self.coo(), None) if layout == "coo" else self.grouped(layout == "csr")

    def degrees(self, of_source: bool) -> Tensor:
        """Return the out-degrees (num_src,) or the in-degrees (num_dst,)."""
        return self.cached(("degrees", of_source), lambda: self._count(of_source))

    def all_receive(self) -> bool:
        """Say whether every destination has an in-edge. A GPU is asked only as a last resort."""
        return self.cached("all_receive", self._find_all_receive)

    def _find_all_receive(self) -> bool:
        known = facts_of(self.arrays[0]).get("has_full_rows") if self.layout == "csc" else None
        if known is None and self.like is not None:
            return all(part.all_receive() for part in self.like)
        return bool(self.degrees(False).all()) if known is None else known

    def require_out_edges(self, what: str) -> None:
        """Raise if ``what``, which looks at all the out-edges of a node, would see only some."""
        if self.is_partial:
            raise DGLError(
                f"{what} needs all of a node's out-edges, which cooperating ranks share."
            )

    def require_known_edges(self, why: str, advice: str = "") -> None:
        """Raise if the edges are inputs of a program that is being traced."""
        if self.is_traced and hides_values():
            raise DGLError(f"{why}, so a traced program cannot serve other edges. {advice}".strip())

    def _expand(self) -> tuple[Tensor, Tensor]:
        rows, columns = kernels.expand_edges(*self.arrays)
        return (rows, columns) if self.layout == "csr" else (columns, rows)

    def _num_rows(self, by_source: bool) -> int:
        count = self.num_src if by_source else self.num_dst
        require_memory(2 * count * self.dtype.itemsize, "nodes", count)
        return count

    def _compress(self, by_source: bool) -> Compressed:
        src, dst = self.coo()
        rows, columns = (src, dst) if by_source else (dst, src)
        return Compressed(*kernels.compress_edges(rows, columns, self._num_rows(by_source)))

    def _count(self, of_source: bool) -> Tensor:
        if self.has("csr" if of_source else "csc"):
            return self.grouped(of_source).indptr.diff()
        ends = self.coo()[not of_source] if self.layout == "coo" else self.arrays[1]
        return kernels.count_ids(ends, self._num_rows(of_source))

    def reverse(self) -> Relation:
        """Return the relation with each edge turned round. It shares the formats built so far."""
        formats = {
            _TRANSPOSED[name]: arrays[::-1] if name == "coo" else arrays
            for name, arrays in self._formats().items()
        }
        return Relation.from_formats(formats, self.num_dst, self.num_src)

    def only(self, layouts: tuple[str, ...]) -> Relation:
        """Return the same edges in just ``layouts``, which are built if need be."""
        formats = {name: getattr(self, name)() for name in layouts}
        kept = Relation.from_formats(formats, self.num_src, self.num_dst)
        kept.ids_omitted = self.ids_omitted and kept.layout == self.layout
        return kept

    def mapped(self, move: Callable[[Tensor], Tensor]) -> Relation:
        """Return the relation with ``move`` applied to the arrays of each built format."""
        formats = {
            name: tuple(None if array is None else move(array) for array in arrays)
            for name, arrays in self._formats().items()
        }
        moved = Relation.from_formats(formats, self.num_src, self.num_dst)
        if moved.arrays[1].is_cuda and self.num_edges <= _MOST_KEPT_EDGES:
            moved.like = [self] if self.arrays[1].is_cpu else self.like
        return moved

    def _formats(self) -> dict[str, Any]:
        return {name: self._cache[name] for name in (self.layout, *FORMATS) if name in self._cache}

    @classmethod
    def from_formats(cls, formats: dict[str, Any], num_src: int, num_dst: int) -> Relation:
        """Build from several formats of the same edges, as ``coo``, ``csr`` and ``csc`` give."""
        (layout, arrays), *others = formats.items()
        eids = None if layout == "coo" else arrays[2]
        relation = cls(layout, arrays[0], arrays[1], eids, num_src, num_dst)
        for name, arrays in others:
            relation._cache[name] = tuple(arrays[:2]) if name == "coo" else Compressed(*arrays)
        return relation

    def ends(self, eids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sources (K,) and destinations (K,) of the edges ``eids`` (K,)."""
        src, dst = self.coo()
        return kernels.gather_rows(src, eids), kernels.gather_rows(dst, eids)

    def subset(self, eids: Tensor) -> Relation:
        """Return the edges ``eids`` (K,), numbered in that order, between the same nodes."""
        if not eids.shape[0]:
            return Relation.from_coo(eids, eids, self.num_src, self.num_dst)
        return Relation.from_coo(*self.ends(eids), self.num_src, self.num_dst)
