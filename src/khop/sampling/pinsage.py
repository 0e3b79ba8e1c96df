"""Neighbours by how often short random walks visit them (Ying et al., KDD 2018)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLGraph, assemble, contents
from khop.core.schema import graph_schema
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.sampling.neighbors import distinct_seeds
from khop.sampling.selective import pick_least
from khop.sampling.walks import random_walk
from khop.structure import Relation
from khop.structure.checked import as_count


class RandomWalkNeighborSampler:
    """Call it with nodes (R,) for a graph with edges from the nodes their walks visit most.

    Args:
        G: The graph to walk in.
        num_traversals: The most times that one walk follows the metapath.
        termination_prob: The chance of ending after each traversal.
        num_random_walks: The number of walks from each node.
        num_neighbors: The most edges for each node.
        metapath: Relations that lead back to the type they start from. Optional with only one.
        weight_column: The edge feature (E,) that receives the numbers of visits.
    """

    def __init__(
        self,
        G: DGLGraph,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        metapath: Sequence[Any] | None = None,
        weight_column: str = "weights",
    ) -> None:
        path = [
            contents(G).schema.etypes[contents(G).schema.etype_id(etype)]
            for etype in metapath or [None]
        ]
        if path[0][0] != path[-1][2]:
            raise DGLError(f'"metapath" must end at the node type where it starts: {path}.')
        if not 0 <= termination_prob <= 1:
            raise DGLError(f'"termination_prob" must be in [0, 1], not {termination_prob}.')
        self.G, self.ntype, self.metapath, self.weight_column = G, path[0][0], path, weight_column
        self.num_traversals = as_count(num_traversals, "num_traversals")
        self.num_random_walks = as_count(num_random_walks, "num_random_walks")
        self.num_neighbors = as_count(num_neighbors, "num_neighbors")
        self.restart_prob = torch.zeros(len(path) * self.num_traversals)
        self.restart_prob[len(path) :: len(path)] = termination_prob

    def __call__(self, seed_nodes: Any) -> DGLGraph:
        """Return a graph on all nodes of the type, with edges into ``seed_nodes`` (R,)."""
        g, hops = seen_from(self.G, seed_nodes), len(self.metapath)
        seeds = distinct_seeds(g, {self.ntype: seed_nodes})[g.get_ntype_id(self.ntype)]
        traces, _ = random_walk(
            g,
            seeds.repeat_interleave(self.num_random_walks),
            metapath=self.metapath * max(self.num_traversals, 1),
            restart_prob=self.restart_prob if self.num_traversals else 1.0,
        )
        width = self.num_random_walks * max(self.num_traversals, 1)
        visited = traces[:, hops::hops].reshape(len(seeds), width)
        rows, nodes, visits = _most_frequent(visited, self.num_neighbors)
        count = g.num_nodes(self.ntype)
        schema = graph_schema([self.ntype], [(self.ntype, "_E", self.ntype)])
        relation = Relation.from_coo(nodes, seeds[rows], count, count)
        result = assemble(schema, [count], [relation], g.idtype)
        result.edata[self.weight_column] = visits.to(g.idtype)
        return result


def _most_frequent(visited: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the row, id and count (K,) of each row's ``k`` commonest ids in (R, L), but not -1."""
    ordered = visited.sort(1).values
    is_first = ordered.diff(dim=1, prepend=ordered.new_full((len(ordered), 1), -1)) != 0
    rows, starts = is_first.nonzero(as_tuple=True)
    goes_on = rows.diff(append=rows.new_full((1,), -1)) == 0
    counts = starts.roll(-1).where(goes_on, ordered.shape[1]) - starts
    indptr = torch.nn.functional.pad(is_first.sum(1).cumsum(0), (1, 0))
    _, best = pick_least(indptr, -counts.double(), k)
    return rows[best], ordered[rows[best], starts[best]], counts[best]


class PinSAGESampler(RandomWalkNeighborSampler):
    """A ``RandomWalkNeighborSampler`` whose walks go from ``ntype`` to ``other_type`` and back."""

    def __init__(
        self,
        G: DGLGraph,
        ntype: str,
        other_type: str,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        weight_column: str = "weights",
    ) -> None:
        metapath = []
        for ends in ((ntype, other_type), (other_type, ntype)):
            etype = next((etype for etype in G.canonical_etypes if etype[::2] == ends), None)
            if etype is None:
                raise DGLError(f"The graph has no relation from {ends[0]!r} to {ends[1]!r}.")
            metapath.append(etype)
        walks = (num_traversals, termination_prob, num_random_walks)
        super().__init__(G, *walks, num_neighbors, metapath, weight_column)
