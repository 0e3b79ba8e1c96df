"""Read the folders that DGL's ``partition_graph`` writes. Nothing in them is changed.

There a part is a homogeneous graph in a file of ``save_graphs``, which holds the ids of the whole
graph as features, and two files of ``save_tensors``.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from khop.core import EID, NID, DGLGraph, contents
from khop.core.frame import Scheme
from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE
from khop.errors import DGLError
from khop.io import load_graphs
from khop.io.tensor_files import map_tensors
from khop.partition.book import to_typed
from khop.partition.layout import FORMAT_VERSION, Layout, etype_to_text, field
from khop.structure import Relation, as_ids, index_dtype
from khop.structure.checked import checked_relation

# khop adds its own arrays of edges to each part that it writes in this layout, under this key.
ARRAYS = "khop_edges"
ARRAYS_VERSION_KEY, ARRAYS_VERSION = "khop_edges_version", 1


def modern_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON file of DGL 0.5 or later as khop would write it, without features."""
    if config.get("part_method") == "Libra":
        raise DGLError(
            "Libra (DistGNN) wrote it, which splits nodes among parts, and only partitions in "
            "which each node has one part can be opened. Use partition_graph on the whole graph."
        )
    if not all(isinstance(config.get(key), dict | list) for key in ("node_map", "edge_map")):
        raise DGLError(
            'its "node_map" and "edge_map" must give ranges of ids, as partition_graph writes '
            "them unless it is told reshuffle=False."
        )
    if config.get("halo_hops") == 0 and config.get("num_parts") != 1:
        raise DGLError("its parts lack the edges between them. Partition with num_hops >= 1.")
    config = {"ntypes": {DEFAULT_NTYPE: 0}, "etypes": {DEFAULT_ETYPE[1]: 0}, **config}
    for key, name in (("node_map", DEFAULT_NTYPE), ("edge_map", DEFAULT_ETYPE[1])):
        if isinstance(config[key], list):
            config[key] = {name: [list(pair) for pair in itertools.pairwise([0, *config[key]])]}
    ntypes = field(config, "ntypes", dict)
    for key in ("etypes", "edge_map"):
        config[key] = {_triple(name, ntypes): v for name, v in field(config, key, dict).items()}
    return config | {
        "format_version": FORMAT_VERSION,
        "node_features": {name: [] for name in ntypes},
        "edge_features": {name: [] for name in config["etypes"]},
    }


def _triple(name: str, ntypes: Iterable[str]) -> str:
    if ":" in name:
        return name
    if len(listed := list(ntypes)) != 1:
        raise DGLError(
            f"as before DGL 1.0, it does not say which node types {name!r} joins. Write each "
            'relation in "etypes" and "edge_map" as "source:name:destination".'
        )
    return etype_to_text((listed[0], name, listed[0]))


def moved_path(root: Path, path: str) -> str:
    """Return a part's path within ``root``. DGL once wrote it as seen from elsewhere."""
    pure = PurePosixPath(path)
    is_inside = not pure.is_absolute() and ".." not in pure.parts
    return path if is_inside and (root / path).exists() else str(PurePosixPath(*pure.parts[-2:]))


def with_features(layout: Layout, files: Iterable[tuple[Path, Path]]) -> Layout:
    """Add the schemes that the JSON file lacks, from some parts' node and edge features."""
    found: list[list[dict[str, Scheme]]] = [[{} for _ in layout.nodes], [{} for _ in layout.edges]]
    for paths in files:
        for side, path in enumerate(paths):
            for schemes, tables in zip(
                found[side], _by_type(layout, path, bool(side)), strict=True
            ):
                schemes.update({k: Scheme(tuple(t.shape[1:]), t.dtype) for k, t in tables.items()})
    nodes, edges = (
        tuple(
            dataclasses.replace(entity, features=dict(sorted(schemes.items())))
            for entity, schemes in zip(layout.entities(bool(side)), found[side], strict=True)
        )
        for side in (0, 1)
    )
    return dataclasses.replace(layout, nodes=nodes, edges=edges)


def map_features(
    layout: Layout, path: Path, part: int, of_edges: bool, type_id: int
) -> dict[str, Tensor]:
    """Map one part's rows (K, ...) of each feature of a type. They may be unaligned."""
    entity, tables = layout.entities(of_edges)[type_id], _by_type(layout, path, of_edges)[type_id]
    features = {}
    for key, (row_shape, dtype) in entity.features.items():
        shape = (entity.size(part), *row_shape)
        table = tables.get(key, torch.empty(0, *row_shape, dtype=dtype))
        if table.shape != shape or table.dtype != dtype:
            raise DGLError(
                f"{path} should hold {key!r} as {dtype} of shape {shape}, "
                f"but holds {table.dtype} of shape {tuple(table.shape)}."
            )
        features[key] = table
    return features


def _by_type(layout: Layout, path: Path, of_edges: bool) -> list[dict[str, Tensor]]:
    names = layout.type_names(of_edges)
    prefixes = [(f"{name}/", index) for index, name in enumerate(names)]
    if of_edges:
        prefixes += [(f"{etype[1]}/", index) for index, etype in enumerate(layout.schema.etypes)]
    prefixes += [("", 0)] * (len(names) == 1)
    tables: list[dict[str, Tensor]] = [{} for _ in names]
    for key, table in map_tensors(path).items():
        matches = [entry for entry in prefixes if key.startswith(entry[0])]
        if not matches:
            raise DGLError(f"{path} holds {key!r}, which belongs to none of the types {names}.")
        prefix, index = max(matches, key=lambda entry: len(entry[0]))
        tables[index][key[len(prefix) :]] = table
    return tables


def read_graph(layout: Layout, path: Path) -> DGLGraph:
    """Return a part with its halo, as it is stored."""
    graphs = load_graphs(path)[0]
    if len(graphs) != 1 or not graphs[0].is_homogeneous:
        raise DGLError(f"{path} should hold one homogeneous graph.")
    for data, key, of_edges in ((graphs[0].ndata, NID, False), (graphs[0].edata, EID, True)):
        if key not in data:
            raise DGLError(f"{path} lacks the ids {key!r}.")
        as_ids(data[key], f"{path}: {key}", sum(e.total for e in layout.entities(of_edges)))
    return graphs[0]


def read_edges(layout: Layout, path: Path, part: int) -> list[tuple[Relation, Tensor]]:
    """Return, by relation, a part's own edges and its halo (3, H), as ``PartEdges`` has them."""
    graph = read_graph(layout, path)
    src, dst = contents(graph).relation().coo()
    nodes, (etypes, eids) = (
        to_typed(layout.nodes, graph.ndata[NID]),
        to_typed(layout.edges, graph.edata[EID]),
    )
    relations = []
    for type_id in range(len(layout.edges)):
        chosen = etypes == type_id
        try:
            ends = _ends(nodes, (src[chosen], dst[chosen]), layout.schema.ends[type_id])
            relations.append(_split(layout, part, type_id, torch.stack([*ends, eids[chosen]])))
        except DGLError as error:
            raise DGLError(f"{path} is not part {part} of this partition: {error}") from None
    return relations


def _ends(
    nodes: tuple[Tensor, Tensor], local: Sequence[Tensor], wanted: Sequence[int]
) -> list[Tensor]:
    types, ids = nodes
    if any(bool((types[end] != kind).any()) for end, kind in zip(local, wanted, strict=True)):
        raise DGLError("an edge joins nodes of other types than its relation does.")
    return [ids[end] for end in local]


def _split(layout: Layout, part: int, type_id: int, edges: Tensor) -> tuple[Relation, Tensor]:
    src, dst = (layout.nodes[end] for end in layout.schema.ends[type_id])
    entity = layout.edges[type_id]
    first, stop = entity.bounds[part : part + 2]
    is_own = (edges[2] >= first) & (edges[2] < stop)
    own = edges[:, is_own]
    own = own[:, own[2].argsort()]
    if own.shape[1] != stop - first or not torch.equal(own[2], torch.arange(first, stop)):
        raise DGLError(f"it should hold each of the edges {first} to {stop - 1} once.")
    rows = own[1] - dst.bounds[part]
    grouped = checked_relation("coo", own[0], rows, None, src.total, dst.size(part)).csc()
    halo = edges[:, ~is_own].to(index_dtype(src.total, dst.total, entity.total))
    return Relation.from_csc(*grouped, src.total), halo
