"""Write the nodes, edges and columns that were read into a graph folder."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop.core.schema import Schema
from khop.io.files import PathLike
from khop.partition.folder import FolderWriter, PartEdges
from khop.partition.layout import Entity, Layout
from khop.structure import Relation
from khop.tables.graph_folder import NAME, write_words
from khop.tables.kinds import Kinds, digest_of, write_kinds
from khop.tables.reading import Columns


class Nodes(NamedTuple):
    """The ids (N,) and the features of one node type."""

    ids: Any
    columns: Columns


class Edges(NamedTuple):
    """The sources and destinations (E,), and the features, of one relation."""

    ends: list[np.ndarray]
    columns: Columns
    mirrored: np.ndarray | None
    """Which of the table's edges stand a second time, reversed."""


def write_graph(
    out: PathLike, schema: Schema, nodes: list[Nodes], edges: list[Edges], **roles: Any
) -> None:
    """Write all types, in the order of ``schema``. A database's ``roles`` go into its ``Kinds``."""
    node_entities = tuple(_entity(len(kind.ids), kind.columns) for kind in nodes)
    edge_entities = tuple(_entity(len(kind.ends[0]), kind.columns) for kind in edges)
    layout = Layout(NAME, "none", 1, schema, node_entities, edge_entities)
    with FolderWriter(out, layout) as writer:
        words = writer.folder(0, "part_graph")
        for type_id, kind in enumerate(nodes):
            write_words(words, False, type_id, None, kind.ids)
        for type_id, (src, dst) in enumerate(schema.ends):
            ends = map(torch.from_numpy, edges[type_id].ends)
            relation = Relation.from_coo(
                next(ends), next(ends), len(nodes[src].ids), len(nodes[dst].ids)
            )
            writer.write_edges(0, type_id, PartEdges(relation, torch.empty(3, 0).long()))
        for of_edges, kinds in ((False, nodes), (True, edges)):
            for type_id, entity in enumerate(layout.entities(of_edges)):
                mirrored = edges[type_id].mirrored if of_edges else None
                for index, key in enumerate(entity.features):
                    column = kinds[type_id].columns[key]
                    writer.write_feature(0, of_edges, type_id, key, _pieces(column, mirrored))
                    if column.categories is not None:
                        write_words(words, of_edges, type_id, index, column.categories)
        node_kinds, edge_kinds = (
            [_kinds(kind.columns, entity) for kind, entity in zip(*side, strict=True)]
            for side in ((nodes, node_entities), (edges, edge_entities))
        )
        learnt = Kinds(node_kinds, edge_kinds, "", **roles)
        write_kinds(words, learnt._replace(digest=digest_of(words.parent, learnt)))
        writer.commit()


def _kinds(columns: Columns, entity: Entity) -> dict[str, str]:
    return {key: str(columns[key].kind) for key in entity.features}


def _entity(count: int, columns: Columns) -> Entity:
    schemes = {key: column.finish() for key, column in columns.items()}
    return Entity((0, count), {key: scheme for key, scheme in schemes.items() if scheme})


def _pieces(column: Any, mirrored: np.ndarray | None) -> Iterator[Tensor]:
    yield from column.pieces()
    if mirrored is not None:
        start = 0
        for piece in column.pieces():
            yield piece[torch.from_numpy(mirrored[start : start + len(piece)])]
            start += len(piece)
