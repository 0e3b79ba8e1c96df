"""What passes from stage to stage."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast

import torch

from khop.core import EID, NID, DGLGraph, Frame, assemble
from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE
from khop.core.schema import Schema, block_schema
from khop.graphbolt.errors import CheckError
from khop.graphbolt.names import etype_str_to_tuple
from khop.graphbolt.records import Movable, describe, first_tensor
from khop.graphbolt.subgraph import SampledSubgraph, edge_index
from khop.sampling.activations import set_onward_routes
from khop.sampling.partial import PartialRelation
from khop.structure import Relation


@dataclasses.dataclass(repr=False, eq=False)
class MiniBatch(Movable):
    """One batch, filled in stage by stage. With types, ids and labels are dicts by type.

    Attributes:
        labels: A label (B, ...) for each seed.
        seeds: Nodes (B,), pairs (B, 2) or hyperlinks (B, H).
        indexes: The query (B,) that each seed belongs to.
        sampled_subgraphs: A ``SampledSubgraph`` for each layer, input layer first.
        input_nodes: The nodes (N,) whose features the first layer reads.
        node_features: Their rows (N, ...), by name or by (node type, name).
        edge_features: For each layer its edges' rows (E, ...), by name or by (relation, name).
        compacted_seeds: Pairs or hyperlinks as positions among the last layer's destinations.
    """

    labels: Any = None
    seeds: Any = None
    indexes: Any = None
    sampled_subgraphs: Any = None
    input_nodes: Any = None
    node_features: Any = None
    edge_features: Any = None
    compacted_seeds: Any = None
    _blocks: list[DGLGraph] | None = None
    # When ranks cooperate: how the seeds' rows arrive, and the seed pairs of all ranks.
    _route = cast(Any, None)
    _all_pairs = None

    def __setattr__(self, name: str, value: Any) -> None:
        # Or else blocks that were looked at earlier would keep edges that a stage has excluded.
        if name == "sampled_subgraphs":
            self._blocks = None
        super().__setattr__(name, value)

    def node_ids(self) -> Any:
        """Return ``input_nodes``."""
        return self.input_nodes

    def num_layers(self) -> int:
        """Return the number of sampled layers."""
        return len(self.sampled_subgraphs or ())

    def edge_ids(self, layer_id: int) -> Any:
        """Return the original ids (E,) of a layer's edges."""
        return self.sampled_subgraphs[layer_id].original_edge_ids

    def set_node_features(self, node_features: Any) -> None:
        """Set ``node_features``."""
        self.node_features = node_features

    def set_edge_features(self, edge_features: Any) -> None:
        """Set ``edge_features``."""
        self.edge_features = edge_features

    @property
    def blocks(self) -> list[DGLGraph] | None:
        """The layers as blocks with ``NID`` and ``EID``, made on first use."""
        if self._blocks is None and self.sampled_subgraphs:
            self._blocks = self.compute_blocks()
        return self._blocks

    def compute_blocks(self) -> list[DGLGraph]:
        """Return a new block for each layer."""
        blocks = [_block_of(subgraph) for subgraph in self.sampled_subgraphs]
        if self._route is not None:
            for block, following in zip(blocks, [*self.sampled_subgraphs[1:], self], strict=True):
                set_onward_routes(block, following._route)
        return blocks

    def to_pyg_data(self) -> Any:
        """Return a PyG ``Data`` with the distinct edges (2, E) of all layers, and one feature."""
        from torch_geometric.data import Data

        if self._route is not None:
            raise CheckError(
                "to_pyg_data joins all layers, but cooperating ranks number each anew."
            )
        features = list((self.node_features or {}).values())
        matrices = [subgraph.sampled_csc for subgraph in self.sampled_subgraphs or ()]
        if len(features) > 1 or any(isinstance(matrix, Mapping) for matrix in matrices):
            raise CheckError("to_pyg_data needs a graph without types and at most one feature.")
        edges = [edge_index(matrix) for matrix in matrices]
        seeds = first_tensor(self.seeds)
        return Data(
            x=features[0] if features else None,
            edge_index=torch.cat(edges, dim=1).unique(dim=1) if edges else None,
            y=self.labels,
            batch_size=None if seeds is None else len(seeds),
            n_id=self.input_nodes,
        )

    def __repr__(self) -> str:
        return describe(self, {k: v for k, v in vars(self).items() if not k.startswith("_")})


def _block_of(subgraph: SampledSubgraph) -> DGLGraph:
    matrices, eids = subgraph.sampled_csc, subgraph._edge_columns()
    sides = [subgraph.original_row_node_ids, subgraph.original_column_node_ids]
    if any(side is None for side in sides):
        raise CheckError("A block needs the subgraph's original row and column node ids.")
    if not isinstance(matrices, Mapping):
        matrices, eids = {DEFAULT_ETYPE: matrices}, {DEFAULT_ETYPE: eids}
        sides = [{DEFAULT_NTYPE: side} for side in sides]
    keys, ntypes, schema = _types_of(tuple(matrices))
    node_frames = [_frame(NID, side.get(ntype), 0) for side in sides for ntype in ntypes]
    counts = [frame.num_rows for frame in node_frames]
    relations, edge_frames = [], []
    for key, (src, dst) in zip(keys, schema.ends, strict=True):
        indptr, indices, bound, _ = matrices[key]._checked()
        if bound > counts[src] or indptr.shape[0] - 1 != counts[dst]:
            raise CheckError(f"{key!r} does not have an original id for each row and column.")
        relations.append(Relation.from_csc(indptr, indices, None, counts[src]))
        if subgraph._has_shared_rows:
            known = subgraph._out_degrees or {}
            relations[-1] = PartialRelation.of(relations[-1], known.get(key, known.get(None)))
        edge_frames.append(_frame(EID, (eids or {}).get(key), relations[-1].num_edges))
        if edge_frames[-1].num_rows != relations[-1].num_edges:
            raise CheckError(f"{key!r} does not have one original edge id for each edge.")
    is_wide = any(relation.dtype == torch.int64 for relation in relations)
    idtype = torch.int64 if is_wide else torch.int32
    return assemble(schema, counts, relations, idtype, node_frames, edge_frames)


@functools.lru_cache(maxsize=64)
def _types_of(given: tuple[Any, ...]) -> tuple[list[Any], list[str], Schema]:
    """Return the relations' keys and the node types in a block's order, and its schema."""
    keys = sorted(given, key=etype_str_to_tuple)
    etypes = [etype_str_to_tuple(key) for key in keys]
    ntypes = sorted({ntype for etype in etypes for ntype in etype[::2]})
    return keys, ntypes, block_schema(ntypes, ntypes, etypes)


def _frame(name: str, ids: Any, default_rows: int) -> Frame:
    return Frame(default_rows) if ids is None else Frame(ids.shape[0], {name: ids})
