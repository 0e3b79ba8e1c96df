"""Encode one graph in DGL's binary format, version 2."""

import functools
import io
from collections.abc import Sequence

import torch

from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.io import graph_reader as codes
from khop.io.stream import Writer
from khop.structure import Relation
from khop.structure.relation import FORMATS

_NO_IDS = torch.empty(0, dtype=torch.int64, device="cpu")


def write_graph(writer: Writer, graph: DGLGraph, formats: Sequence[str]) -> None:
    """Write a graph in ``formats``, or if there are none, in one that it already has."""
    if not isinstance(graph, DGLGraph) or graph.is_block:
        raise DGLError(f"Only graphs can be saved, not {type(graph).__name__}; pickle a block.")
    if not set(formats) <= set(contents(graph).formats):
        raise DGLError(
            f"Cannot save {list(formats)}: the graph allows only {contents(graph).formats}."
        )
    schema = contents(graph).schema
    writer.fields(codes.GRAPH_MAGIC)
    writer.file.write(_encoded_metagraph(len(schema.ntypes), schema.ends))
    writer.fields(len(schema.ends))
    for relation, (src, dst) in zip(contents(graph).relations, schema.ends, strict=True):
        built = [name for name in contents(graph).formats if relation.has(name)]
        stored = [name for name in FORMATS if name in formats] or built[:1]
        writer.fields(codes.RELATION_MAGIC, _mask(stored), _mask(contents(graph).formats))
        two_types = int(src != dst)
        for layout in stored:
            writer.file.write(_encoded_metagraph(1 + two_types, ((0, two_types),)))
            _write_matrix(writer, relation, layout, graph.idtype)
    writer.words(contents(graph).num_nodes)
    for frames in (contents(graph).node_frames, contents(graph).edge_frames):
        writer.fields(len(frames))
        for frame in frames:
            writer.named_tensors(frame)
    for names in (graph.ntypes, graph.etypes):
        writer.fields(len(names))
        for name in names:
            writer.text(name)


def _mask(formats: Sequence[str]) -> int:
    return codes.IS_MASK | sum(1 << FORMATS.index(name) for name in formats)


@functools.lru_cache(maxsize=64)
def _encoded_metagraph(num_types: int, ends: tuple[tuple[int, int], ...]) -> bytes:
    encoded = io.BytesIO()
    writer = Writer(encoded)
    writer.fields(codes.METAGRAPH_MAGIC)
    src, dst = torch.tensor(ends, device="cpu").T
    _write_matrix(writer, Relation.from_coo(src, dst, num_types, num_types), "csr", torch.int64)
    return encoded.getvalue()


def _write_matrix(writer: Writer, relation: Relation, layout: str, idtype: torch.dtype) -> None:
    sizes = (relation.num_dst, relation.num_src)
    if layout == "coo":
        writer.fields(codes.COO_MAGIC, *sizes)
        arrays, unsorted_flags = (*relation.coo(), _NO_IDS), bytes(2)
    else:
        writer.fields(codes.CSR_MAGIC, *(sizes if layout == "csr" else sizes[::-1]))
        rows = relation.grouped(layout == "csr")
        arrays, unsorted_flags = (rows.indptr, rows.indices, rows.edge_ids()), bytes(1)
    for ids in arrays:
        writer.tensor(ids.to(idtype))
    writer.file.write(unsorted_flags)
