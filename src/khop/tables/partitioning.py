"""Partition a graph folder, keeping the ids and category names of its tables."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop.core import assemble
from khop.cutting.assign import method_in_memory, metis_partition_assignment, part_count
from khop.cutting.balance import Loads
from khop.errors import DGLError
from khop.io.claims import require_room
from khop.io.files import PathLike
from khop.partition.adjacency import sort_neighbors
from khop.partition.dealing import Dealer
from khop.partition.folder import Folder, FolderWriter, stored_bytes
from khop.partition.pieces import Progress, unheard
from khop.partition.streaming import assign_by_sweeps
from khop.runtime.limits import fits_in_memory
from khop.structure import Relation
from khop.tables.graph_folder import NAME, GraphFolder, claimed_for_graph, deal_words, whole_graph

_METHODS = ("auto", "metis", "stream")
_MOST_PARTS, _PARTS = 1 << 16, "the parts"
# Twice METIS's peak on graphs with hubs. Past the limit on edges it takes many minutes.
_METIS_BYTES_PER_ITEM, _MOST_METIS_EDGES = 600, 20_000_000


class PartitionSummary(NamedTuple):
    """What ``partition_folder`` did. ``nodes`` and ``edges`` count all types, by part."""

    part_config: Path
    method: str
    nodes: list[int]
    edges: list[int]
    cut_edges: int


def partition_folder(
    graph: PathLike,
    num_parts: int,
    out: PathLike,
    *,
    method: str = "auto",
    balance: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> PartitionSummary:
    """Split the graph folder ``graph``, with its features, into the folder ``out``, atomically.

    Each part gets an even share of the nodes of each type and of the edges. ``DistGraph`` opens
    the result under the name "graph", and ``GraphFolder(out)`` gives the tables' ids and category
    names in the new numbering.

    Args:
        method: "metis" holds the structure in memory. "stream" holds only tables of nodes, and
            cuts a few more edges. "auto" streams when METIS would not fit. Where pymetis is
            missing, khop's own method stands in for METIS, and the summary says "multilevel".
        balance: A node feature (N,) of booleans or integers, such as a training mask, each value of
            which is spread evenly too. Node types may lack it.
        overwrite: Replace a partition that ``out`` already holds.
        progress: Called often with the name of a step and the share of it that is done.

    Example:
        >>> folder = getfixture("tmp_path")
        >>> _ = (folder / "edges.csv").write_text("src,dst\\nal,cy\\nbo,di\\n")
        >>> _ = khop.tables.import_tables(folder / "graph", folder / "edges.csv")
        >>> summary = khop.tables.partition_folder(folder / "graph", 2, folder / "parts")
        >>> summary.nodes, summary.cut_edges
        ([2, 2], 0)
        >>> sorted(khop.tables.GraphFolder(folder / "parts").node_ids().to_pylist())
        ['al', 'bo', 'cy', 'di']
    """
    k, stored = part_count(num_parts, "num_parts"), GraphFolder(graph)
    folder, report = whole_graph(stored), progress or unheard
    config = Path(out, f"{NAME}.json")
    if k > _MOST_PARTS:
        raise DGLError(f'"num_parts" must be at most {_MOST_PARTS}, not {k}.')
    if config.resolve() == stored.part_config.resolve():
        raise DGLError(f"The parts cannot replace their graph: choose another folder than {out}.")
    with claimed_for_graph(out, overwrite):
        method, classes = _choose(method, folder), _classes(folder, balance)
        # Streaming holds both ends of each edge in a scratch file, with room to sort them.
        require_room(Path(out), stored_bytes(folder.layout, 2 if method == "stream" else 1), _PARTS)
        report("Checking edges", 0.0)
        relations = [folder.edges(0, type_id).owned for type_id in range(len(folder.layout.edges))]
        parts = _assign(folder, relations, classes, k, method, config.parent, report)
        del classes
        report("Counting cut edges", 0.0)
        by_type = parts.split([entity.total for entity in folder.layout.nodes])
        dealer = Dealer(folder, relations, by_type, k, method)
        cut = sum(int(sizes.sum()) for sizes in dealer.halo_sizes)
        share = cut / max(sum(entity.total for entity in folder.layout.edges), 1)
        require_room(Path(out), stored_bytes(dealer.layout, 1 + 3 * share), _PARTS)
        with FolderWriter(out, dealer.layout) as writer:
            dealer.write(writer, report)
            report("Writing ids", 0.0)
            deal_words(stored, writer, dealer.members)
            writer.commit()
    nodes, edges = (
        [sum(entity.size(part) for entity in entities) for part in range(k)]
        for entities in (dealer.layout.nodes, dealer.layout.edges)
    )
    return PartitionSummary(config, method, nodes, edges, cut)


def _choose(method: str, folder: Folder) -> str:
    if method not in _METHODS:
        raise DGLError(f'"method" must be one of {_METHODS}, not {method!r}.')
    nodes, edges = (sum(e.total for e in folder.layout.entities(side)) for side in (False, True))
    fits = edges <= _MOST_METIS_EDGES and fits_in_memory(_METIS_BYTES_PER_ITEM * (nodes + edges))
    return method_in_memory() if method == "metis" or (method == "auto" and fits) else "stream"


def _classes(folder: Folder, key: str | None) -> np.ndarray | None:
    """Return the class (N,) of every node, where no two node types share a class."""
    entities = folder.layout.nodes
    known = sorted({name for entity in entities for name in entity.features})
    if key is not None and key not in known:
        raise DGLError(f'"balance" must name a node feature, one of {known}, not {key!r}.')
    if key is None and len(entities) == 1:
        return None
    pieces, used = [], 0
    for type_id, entity in enumerate(entities):
        if key is None or key not in entity.features:
            distinct, values = np.zeros(1, bool), np.zeros(entity.total, bool)
        else:
            shape, dtype = entity.features[key]
            if shape not in ((), (1,)) or dtype.is_floating_point or dtype.is_complex:
                raise DGLError(
                    f'"balance" must name one boolean or integer for each node, '
                    f"but {key!r} has rows of {dtype} and shape {shape}."
                )
            values = folder.features(0, False, type_id)[key].numpy().reshape(-1)
            distinct = np.unique(values)
        pieces.append(np.searchsorted(distinct, values).astype(np.int32) + used)
        used += len(distinct)
    return np.concatenate(pieces)


def _assign(
    folder: Folder,
    relations: Sequence[Relation],
    classes: np.ndarray | None,
    k: int,
    method: str,
    out: Path,
    progress: Progress,
) -> Tensor:
    """Return the part (N,) of the nodes of all types, in a narrow dtype."""
    layout = folder.layout
    counts, dtype = (
        [entity.total for entity in layout.nodes],
        torch.int8 if k < 128 else torch.int32,
    )
    if k == 1 or sum(counts) <= k:
        return (torch.arange(sum(counts)) % k).to(dtype)
    if method != "stream":
        progress("Running METIS" if method == "metis" else "Splitting", 0.0)
        g = assemble(layout.schema, counts, list(relations), torch.int64)
        return metis_partition_assignment(g, k, classes, balance_edges=True).to(dtype)
    # Beside the result, since the system's temporary folder is often small, or held in memory.
    with tempfile.TemporaryFile(dir=out) as scratch:
        adjacency, degrees = sort_neighbors(layout, relations, scratch, progress)
        loads = Loads(classes, degrees, sum(counts))
        return torch.from_numpy(assign_by_sweeps(adjacency, loads, k, progress)).to(dtype)
