"""Samplers that choose nodes and return the subgraph which those induce."""

import os
import pickle
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels, rng
from khop.core import DGLGraph, contents
from khop.dataloading.base import Sampler
from khop.dataloading.features import set_edge_lazy_features, set_node_lazy_features
from khop.dataloading.kinds import Device, Fanout, FeatureNames, SeedIds, TypedIds
from khop.errors import DGLError
from khop.sampling import arguments
from khop.sampling.hops import Plan, sample_alone
from khop.sampling.links import without_edges
from khop.sampling.negative import uniform_ids
from khop.sampling.neighbors import neighbor_hop
from khop.sampling.request import Seeds
from khop.sampling.source import source_of
from khop.sampling.walks import random_walk
from khop.structure import Relation, as_ids
from khop.structure.checked import as_count, checked_relation
from khop.subgraph import node_subgraph


def _induced(g: DGLGraph, nodes: Any) -> DGLGraph:
    if not isinstance(g, DGLGraph):
        raise DGLError(f"Subgraphs are sampled from a graph in memory, not a {type(g).__name__}.")
    return node_subgraph(g, nodes)


def _marked(
    sample: DGLGraph, node_features: FeatureNames, edge_features: FeatureNames, device: Device
) -> DGLGraph:
    sample = sample.to(device)
    set_node_lazy_features(sample, node_features)
    set_edge_lazy_features(sample, edge_features)
    return sample


class ShaDowKHopSampler(Sampler):
    """shaDow-GNN (Zeng et al., 2021): the subgraph on the nodes that neighbour sampling reaches.

    The arguments are those of ``NeighborSampler``.
    """

    thread_safe = True

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        replace: bool = False,
        prob: str | None = None,
        prefetch_node_feats: FeatureNames = None,
        prefetch_edge_feats: FeatureNames = None,
        output_device: Device = None,
    ) -> None:
        self.fanouts, self.replace, self.prob = fanouts, replace, prob
        self.prefetch_node_feats = prefetch_node_feats
        self.prefetch_edge_feats = prefetch_edge_feats
        self.output_device = output_device

    def sample(
        self, g: Any, seed_nodes: SeedIds, exclude_eids: TypedIds | None = None
    ) -> tuple[TypedIds, SeedIds, DGLGraph]:
        """Return the subgraph's nodes (N,), which start with ``seed_nodes`` (B,), those, and it."""
        seeds = Seeds(arguments.node_ids(g, seed_nodes, "seed_nodes"))
        excluded = arguments.edge_ids(g, exclude_eids, "exclude_eids")
        hops = [
            neighbor_hop(g, fanout, "fanouts", "in", self.prob, self.replace)
            for fanout in list(self.fanouts)[::-1]
        ]
        nodes = sample_alone(source_of(g), seeds, Plan(hops, excluded)).inputs.nodes
        reached = arguments.by_node_type(contents(g).schema, nodes)
        sample = without_edges(_induced(g, reached), excluded)
        marks = (self.prefetch_node_feats, self.prefetch_edge_feats, self.output_device)
        return reached, seed_nodes, _marked(sample, *marks)


class SAINTSampler(Sampler):
    """GraphSAINT (Zeng et al., 2020): subgraphs that do not depend on the loader's ids.

    Args:
        mode: "node" draws nodes by out-degree, "edge" draws edges by the sum of their ends'
            inverse degrees, and "walk" takes walks from uniform roots.
        budget: The number of draws, or for walks (number of roots, length).
        cache: Keep the distribution with the graph's structure.
        prefetch_ndata: Node features for the loader to gather.
        prefetch_edata: Likewise for edges.
        output_device: Where subgraphs go.
    """

    thread_safe = True

    def __init__(
        self,
        mode: str,
        budget: int | Sequence[int],
        cache: bool = True,
        prefetch_ndata: FeatureNames = None,
        prefetch_edata: FeatureNames = None,
        output_device: Device = "cpu",
    ) -> None:
        if mode not in ("node", "edge", "walk"):
            raise DGLError(f'"mode" must be "node", "edge" or "walk", not {mode!r}.')
        if mode == "walk" and not (isinstance(budget, Sequence) and len(budget) == 2):
            raise DGLError(f'"budget" must be (number of roots, length), not {budget!r}.')
        self.mode, self.budget, self.cache = mode, budget, cache
        self.prefetch_ndata, self.prefetch_edata = prefetch_ndata or [], prefetch_edata or []
        self.output_device = output_device

    def sample(self, g: Any, indices: SeedIds) -> DGLGraph:
        """Return a new subgraph, with its nodes in ascending order; ``indices`` only count."""
        if not (isinstance(g, DGLGraph) and g.is_homogeneous):
            raise DGLError("GraphSAINT needs a graph in memory with one node type and relation.")
        if self.mode == "walk":
            count, length = (as_count(value, "budget") for value in self.budget)  # type: ignore[union-attr]
            roots = uniform_ids(rng.next_key(), count, g.num_nodes(), g.device).to(g.idtype)
            traces, _ = random_walk(g, roots, length=length)
            nodes = traces[traces >= 0]
        else:
            nodes = self._draw(contents(g).relations[0])
            if self.mode == "edge":
                nodes = torch.cat(contents(g).relations[0].ends(nodes))
        sample = _induced(g, nodes.unique().to(g.idtype))
        return _marked(sample, self.prefetch_ndata, self.prefetch_edata, self.output_device)

    def _draw(self, relation: Relation) -> Tensor:
        def running_sum() -> Tensor:
            if self.mode == "node":
                return relation.degrees(True).clamp(min=1).double().cumsum(0)
            ends = zip((True, False), relation.coo(), strict=True)
            src, dst = (1 / relation.degrees(side).double()[ids] for side, ids in ends)
            return (src + dst).cumsum(0)

        sums = relation.cached(("saint", self.mode), running_sum) if self.cache else running_sum()
        draws = torch.arange(
            as_count(self.budget, "budget") if len(sums) else 0, device=sums.device
        )
        return torch.searchsorted(sums, rng.random_uniform(rng.next_key(), draws) * sums[-1:].sum())


class ClusterGCNSampler(Sampler):
    """Cluster-GCN (Chiang et al., 2019): the loader's ids name METIS parts, to be joined.

    Args:
        g: The graph to cut.
        k: The number of parts.
        cache_path: The file, in DGL's format, that keeps the parts. It is read if it exists.
        balance_ntypes: As in ``metis_partition_assignment``, like the next two.
        prefetch_ndata: As in ``SAINTSampler``, like the next two.
    """

    thread_safe = True

    def __init__(
        self,
        g: DGLGraph,
        k: int,
        cache_path: str | os.PathLike[str] = "cluster_gcn.pkl",
        balance_ntypes: Tensor | None = None,
        balance_edges: bool = False,
        mode: str = "k-way",
        prefetch_ndata: FeatureNames = None,
        prefetch_edata: FeatureNames = None,
        output_device: Device = None,
    ) -> None:
        from khop.io.files import replacing
        from khop.partition import metis_partition_assignment

        if os.path.exists(cache_path):
            offsets, nodes = _read_parts(cache_path, k, g.num_nodes())
        else:
            parts = metis_partition_assignment(g, k, balance_ntypes, balance_edges, mode).cpu()
            offsets = torch.nn.functional.pad(parts.bincount(minlength=k).cumsum(0), (1, 0))
            nodes = parts.argsort(stable=True)
            with replacing(cache_path) as file:
                pickle.dump((offsets, nodes), file)
        self.partition_offset, self.partition_node_ids = offsets, nodes
        self.prefetch_ndata, self.prefetch_edata = prefetch_ndata or [], prefetch_edata or []
        self.output_device = output_device

    def sample(self, g: Any, partition_ids: SeedIds) -> DGLGraph:
        """Return the subgraph on the nodes of the parts ``partition_ids`` (B,)."""
        parts = as_ids(partition_ids, "partition_ids", len(self.partition_offset) - 1).cpu()
        parts, _ = kernels.relabel_ids(parts, [], len(self.partition_offset))
        _, nodes, _ = kernels.slice_rows(
            self.partition_offset, self.partition_node_ids, None, parts
        )
        sample = _induced(g, nodes.to(g.device, g.idtype))
        return _marked(sample, self.prefetch_ndata, self.prefetch_edata, self.output_device)


def _read_parts(path: Any, k: int, num_nodes: int) -> tuple[Tensor, Tensor]:
    from khop.io import load_pickle

    try:
        offsets, nodes = (as_ids(ids, "parts", num_nodes + 1).long() for ids in load_pickle(path))
        checked_relation("csr", offsets, nodes, nodes, k, num_nodes, copy=False)
        if len(nodes) != num_nodes:
            raise DGLError(f"it has {len(nodes)} nodes.")
    except (DGLError, TypeError, ValueError) as error:
        raise DGLError(
            f"{path} does not hold {k} parts of {num_nodes} nodes; remove it or choose another "
            f'"cache_path". ({error})'
        ) from None
    return offsets, nodes
