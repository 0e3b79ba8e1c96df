"""Split a graph into parts, in memory or as a folder that a cluster can serve."""

from khop.cutting.assign import metis_partition_assignment
from khop.partition.book import GraphPartitionBook, PartitionPolicy
from khop.partition.load import (
    dgl_partition_to_graphbolt,
    load_partition,
    load_partition_book,
    load_partition_feats,
)
from khop.partition.subgraphs import metis_partition, partition_graph_with_halo
from khop.partition.write import partition_graph

__all__ = [
    "GraphPartitionBook",
    "PartitionPolicy",
    "dgl_partition_to_graphbolt",
    "load_partition",
    "load_partition_book",
    "load_partition_feats",
    "metis_partition",
    "metis_partition_assignment",
    "partition_graph",
    "partition_graph_with_halo",
]
