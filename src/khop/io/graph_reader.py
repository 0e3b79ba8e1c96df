"""Decode one graph of DGL's binary format. ``docs/files.md`` describes the layout."""

import struct
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph, Frame, assemble
from khop.core.frame import checked_frame
from khop.core.schema import graph_schema
from khop.io.stream import Reader
from khop.structure import Relation
from khop.structure.checked import as_count, checked_formats, checked_relation
from khop.structure.ids import INT32_MAX
from khop.structure.relation import FORMATS

GRAPH_MAGIC = 0xDD589FBE35224ABF
METAGRAPH_MAGIC = 0xDD3C5FFE20046ABF
RELATION_MAGIC = 0xDD2E60F0F6B4A127
COO_MAGIC = 0xDD61FFD305DFF127
CSR_MAGIC = 0xDD6CD31205DFF127
# With this bit set, a format code is a mask over FORMATS; without it, a number; 0 means all.
IS_MASK = 1 << 32

_THREE_WORDS = struct.Struct("<3Q")
_FORMATS_BY_CODE = {
    IS_MASK | mask: tuple(name for bit, name in enumerate(FORMATS) if mask >> bit & 1)
    for mask in range(1, 8)
} | {0: FORMATS, 1: ("coo",), 2: ("csr",), 3: ("csc",)}
_MOST_REMEMBERED = 8

Metagraph = tuple[int, list[tuple[int, int]]]


class GraphReader(Reader):
    """Reads graphs from the current position."""

    def __init__(self, buffer: Any) -> None:
        super().__init__(buffer)
        # A file of many small graphs repeats the same few metagraphs, which are half of its bytes.
        self._metagraphs: dict[bytes, Metagraph] = {}

    def graph(self) -> DGLGraph:
        """Read a graph of format version 2."""
        self.expect(GRAPH_MAGIC, "a graph")
        num_types, ends = self.metagraph()
        self.expect(len(ends), "as many relations as the metagraph has")
        parts = [self._relation() for _ in ends]
        num_nodes = [as_count(count, "number of nodes") for count in self.words().tolist()]
        relations = [relation for relation, _, _ in parts]
        if len(num_nodes) != num_types or any(
            (relation.num_src, relation.num_dst) != (num_nodes[src], num_nodes[dst])
            for relation, (src, dst) in zip(relations, ends, strict=True)
        ):
            raise self.damaged("the node counts disagree")
        node_frames = self._frames(num_nodes)
        edge_frames = self._frames([relation.num_edges for relation in relations])
        ntypes, names = self._names(num_types), self._names(len(ends))
        etypes = [(ntypes[u], name, ntypes[v]) for name, (u, v) in zip(names, ends, strict=True)]
        if not ends or len(set(ntypes)) != num_types or len(set(etypes)) != len(etypes):
            raise self.damaged("the types are missing or repeat")
        _, idtype, allowed = parts[0]
        schema = graph_schema(ntypes, etypes)
        return assemble(schema, num_nodes, relations, idtype, node_frames, edge_frames, allowed)

    def first_version_graph(self) -> DGLGraph:
        """Read a graph of format version 1: its in-edges, and its features."""
        indptr, sources, eids = self._compressed_arrays()
        count = max(len(indptr) - 1, 0)
        relation = checked_relation("csc", indptr, sources, eids, count, count, copy=False)
        nodes = checked_frame(count, self.named_tensors())
        edges = checked_frame(relation.num_edges, self.named_tensors())
        schema = graph_schema(["_U"], [("_U", "_E", "_U")])
        return assemble(schema, [count], [relation], sources.dtype, [nodes], [edges])

    def metagraph(self) -> Metagraph:
        """Read the number of node types, and the types at the ends of each relation."""
        start = self.position
        for encoded, metagraph in self._metagraphs.items():
            if self.buffer[start : start + len(encoded)] == encoded:
                self.position += len(encoded)
                return metagraph
        self.expect(METAGRAPH_MAGIC, "a metagraph")
        types = self._matrix("csr")[0]
        if types.num_src != types.num_dst:
            raise self.damaged("the metagraph is not square")
        metagraph = (types.num_src, list(zip(*(ids.tolist() for ids in types.coo()), strict=True)))
        if len(self._metagraphs) == _MOST_REMEMBERED:
            self._metagraphs.clear()
        self._metagraphs[bytes(self.buffer[start : self.position])] = metagraph
        return metagraph

    def _relation(self) -> tuple[Relation, torch.dtype, tuple[str, ...]]:
        magic, stored_code, allowed_code = self.unpack(_THREE_WORDS)
        stored, allowed = _FORMATS_BY_CODE.get(stored_code), _FORMATS_BY_CODE.get(allowed_code)
        if magic != RELATION_MAGIC or not stored or not allowed or not set(stored) <= set(allowed):
            raise self.damaged("expected a relation and its formats")
        formats = []
        for layout in stored:
            self.metagraph()
            relation, idtype = self._matrix(layout)
            formats.append(relation)
        return checked_formats(formats), idtype, allowed

    def _matrix(self, layout: str) -> tuple[Relation, torch.dtype]:
        magic, columns, rows = self.unpack(_THREE_WORDS)
        if magic != (COO_MAGIC if layout == "coo" else CSR_MAGIC) or max(rows, columns) >= 2**63:
            raise self.damaged(f"expected a {layout} matrix")
        if layout == "coo":
            return self._coo(rows, columns)
        indptr, indices, eids = self._compressed_arrays()
        self.skip(1)  # whether it is sorted
        sizes = (rows, columns) if layout == "csr" else (columns, rows)
        return checked_relation(layout, indptr, indices, eids, *sizes, copy=False), indices.dtype

    def _coo(self, num_src: int, num_dst: int) -> tuple[Relation, torch.dtype]:
        src, dst = self._ids(), self._ids()
        self.array()  # edge ids, which DGL does not use in this format
        self.skip(2)  # whether rows and columns are sorted
        # Checked in NumPy, which costs a small graph far less than `checked_relation` does.
        if len(src) != len(dst) or not (_are_below(src, num_src) and _are_below(dst, num_dst)):
            raise self.damaged(f"edges do not fit {num_src} sources and {num_dst} destinations")
        dtype = np.int32 if max(num_src, num_dst, len(src)) <= INT32_MAX else np.int64
        ends = torch.from_numpy(src.astype(dtype)), torch.from_numpy(dst.astype(dtype))
        idtype = torch.int32 if src.itemsize == 4 else torch.int64
        return Relation.from_coo(*ends, num_src, num_dst), idtype

    def _compressed_arrays(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        indptr, indices, eids = (torch.from_numpy(self._ids().copy()) for _ in range(3))
        return indptr, indices, eids if len(eids) else None

    def _ids(self) -> np.ndarray:
        ids = self.array()
        if ids.ndim != 1 or ids.dtype.kind != "i" or ids.itemsize < 4:
            raise self.damaged(f"expected ids, but found {ids.dtype} of shape {ids.shape}")
        return ids

    def _frames(self, sizes: list[int]) -> list[Frame]:
        self.expect(len(sizes), "features for each type")
        return [checked_frame(size, self.named_tensors()) for size in sizes]

    def _names(self, count: int) -> list[str]:
        self.expect(count, "a name for each type")
        return [self.text() for _ in range(count)]


def _are_below(ids: np.ndarray, bound: int) -> bool:
    # Read as unsigned, a negative id is larger than any that its dtype allows.
    unsigned, most = ("<u4", INT32_MAX) if ids.itemsize == 4 else ("<u8", bound)
    return not len(ids) or int(np.maximum.reduce(ids.view(unsigned))) < min(bound, most)
