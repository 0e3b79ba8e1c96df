"""Samplers of mini-batches, and the loaders that run them."""

from khop.core.placeholder import LazyFeature
from khop.dataloading import negative_sampler
from khop.dataloading.base import BlockSampler, Sampler
from khop.dataloading.features import (
    set_dst_lazy_features,
    set_edge_lazy_features,
    set_node_lazy_features,
    set_src_lazy_features,
)
from khop.dataloading.graph_loader import GraphCollator, GraphDataLoader
from khop.dataloading.labor import LaborSampler
from khop.dataloading.links import EdgePredictionSampler, SpotTarget, as_edge_prediction_sampler
from khop.dataloading.loader import DataLoader
from khop.dataloading.neighbor import MultiLayerFullNeighborSampler, NeighborSampler
from khop.dataloading.subgraphs import ClusterGCNSampler, SAINTSampler, ShaDowKHopSampler
from khop.dataloading.temporal import TemporalNeighborSampler
from khop.sampling.activations import batch_mean, exchange
from khop.sampling.graphs import SEED_TIME
from khop.sampling.timed_seeds import TimedSeeds

__all__ = [
    "SEED_TIME",
    "BlockSampler",
    "ClusterGCNSampler",
    "DataLoader",
    "EdgePredictionSampler",
    "GraphCollator",
    "GraphDataLoader",
    "LaborSampler",
    "LazyFeature",
    "MultiLayerFullNeighborSampler",
    "NeighborSampler",
    "SAINTSampler",
    "Sampler",
    "ShaDowKHopSampler",
    "SpotTarget",
    "TemporalNeighborSampler",
    "TimedSeeds",
    "as_edge_prediction_sampler",
    "batch_mean",
    "exchange",
    "negative_sampler",
    "set_dst_lazy_features",
    "set_edge_lazy_features",
    "set_node_lazy_features",
    "set_src_lazy_features",
]
