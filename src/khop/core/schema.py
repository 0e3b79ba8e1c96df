"""The node types and relations of a graph, and the lookup of their names."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE, CanonicalEtype, Etype
from khop.errors import DGLError, DGLWarning

_AMBIGUOUS = -1


class Schema:
    """Immutable type tables. Make them with ``graph_schema`` or ``block_schema``.

    A type's id is its position. A block lists its source types and then its destination types, so
    a name may stand twice.

    Attributes:
        ends: The ids of each relation's source type and destination type.
        src_ids: Source type names and their ids. Unless the graph is unibipartite, all types.
        dst_ids: Likewise for destinations.
    """

    def __init__(
        self, ntypes: tuple[str, ...], etypes: tuple[CanonicalEtype, ...], block_split: int | None
    ) -> None:
        self.ntypes, self.etypes, self.block_split = ntypes, etypes, block_split
        self.is_block = block_split is not None
        ids = list(enumerate(ntypes))
        targets = {dst for _, _, dst in etypes}
        one_way = len(ntypes) > 1 and not any(src in targets for src, _, _ in etypes)
        self.is_unibipartite = self.is_block or one_way
        if self.is_block:
            self.src_ids = {name: index for index, name in ids[:block_split]}
            self.dst_ids = {name: index for index, name in ids[block_split:]}
        elif one_way:
            self.src_ids = {name: index for index, name in ids if name not in targets}
            self.dst_ids = {name: index for index, name in ids if name in targets}
        else:
            self.src_ids = self.dst_ids = {name: index for index, name in ids}
        self.ends = tuple((self.src_id(src), self.dst_id(dst)) for src, _, dst in etypes)
        self._etype_ids: dict[Any, int] = {}
        for index, etype in enumerate(etypes):
            self._etype_ids[etype] = index
            self._etype_ids[etype[1]] = _AMBIGUOUS if etype[1] in self._etype_ids else index

    def __reduce__(self) -> tuple[Any, ...]:
        return interned_schema, (self.ntypes, self.etypes, self.block_split)

    def ntype_id(self, ntype: str | None) -> int:
        """Return a node type's id. A bare name prefers the source side; "DST/" picks the other."""
        if ntype is None:
            if len(self.ntypes) != 1:
                raise DGLError(f"Name the node type, since there are several: {self.ntypes}.")
            return 0
        if self.is_unibipartite and isinstance(ntype, str) and ntype[:4] in ("SRC/", "DST/"):
            return self.src_id(ntype[4:]) if ntype[0] == "S" else self.dst_id(ntype[4:])
        if ntype in self.src_ids:
            return self.src_ids[ntype]
        if ntype in self.dst_ids:
            return self.dst_ids[ntype]
        raise DGLError(f"Node type {ntype!r} does not exist; there are {self.ntypes}.")

    def without_absent(self, by_ntype: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Drop, with a warning, the node types that only a larger graph can have.

        If none would be left, all are kept, so that looking them up fails.
        """
        if len(by_ntype) < 2:
            return by_ntype
        absent = [name for name in by_ntype if isinstance(name, str) and not self._has(name)]
        if len(absent) in (0, len(by_ntype)):
            return by_ntype
        warnings.warn(f"The graph has no node types {absent}; they are left out.", DGLWarning, 4)
        return {name: value for name, value in by_ntype.items() if name not in absent}

    def _has(self, ntype: str) -> bool:
        return ntype in self.ntypes or ntype[:4] in ("SRC/", "DST/")

    def src_id(self, ntype: str | None) -> int:
        """Return the id of a source node type."""
        return _side_id(self.src_ids, ntype, "source")

    def dst_id(self, ntype: str | None) -> int:
        """Return the id of a destination node type."""
        return _side_id(self.dst_ids, ntype, "destination")

    def etype_id(self, etype: Etype) -> int:
        """Return the id of a relation, given by its name or its triple."""
        if etype is None:
            if len(self.etypes) != 1:
                raise DGLError(f"Name the edge type, since there are several: {self.etypes}.")
            return 0
        index = self._etype_ids.get(etype)
        if index is None:
            raise DGLError(f"Edge type {etype!r} does not exist; there are {self.etypes}.")
        if index == _AMBIGUOUS:
            raise DGLError(f"Edge type {etype!r} is ambiguous: give (source, name, destination).")
        return index


def _side_id(ids: dict[str, int], ntype: str | None, side: str) -> int:
    if ntype is None:
        if len(ids) != 1:
            raise DGLError(f"Name the {side} node type, since there are several: {tuple(ids)}.")
        return next(iter(ids.values()))
    if ntype not in ids:
        raise DGLError(f"There is no {side} node type {ntype!r}; there are {tuple(ids)}.")
    return ids[ntype]


@functools.lru_cache(maxsize=1024)
def interned_schema(ntypes: Any, etypes: Any, block_split: int | None) -> Schema:
    """Return the schema of these tuples, shared with other graphs that have the same."""
    return Schema(ntypes, etypes, block_split)


def graph_schema(ntypes: Iterable[str], etypes: Iterable[CanonicalEtype]) -> Schema:
    """Return the schema of a graph with these types, in this order."""
    return interned_schema(tuple(ntypes), tuple(etypes), None)


def block_schema(
    srctypes: Sequence[str], dsttypes: Sequence[str], etypes: Iterable[CanonicalEtype]
) -> Schema:
    """Return the schema of a block with these types, in this order."""
    return interned_schema((*srctypes, *dsttypes), tuple(etypes), len(srctypes))


HOMOGENEOUS = graph_schema([DEFAULT_NTYPE], [DEFAULT_ETYPE])
