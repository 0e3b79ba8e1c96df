"""GraphBolt's pipeline of stages, on khop's sampling engine, prefetcher and features."""

from khop.graphbolt.arrays import (
    expand_indptr,
    index_select,
    indptr_edge_ids,
    isin,
    numpy_save_aligned,
)
from khop.graphbolt.compaction import (
    compact_csc_format,
    unique_and_compact,
    unique_and_compact_csc_formats,
)
from khop.graphbolt.cooperation import CooperativeConv, CooperativeConvFunction
from khop.graphbolt.datasets import BuiltinDataset, Dataset, OnDiskDataset, OnDiskTask, Task
from khop.graphbolt.errors import GBWarning
from khop.graphbolt.features import (
    CPUCachedFeature,
    DiskBasedFeature,
    Feature,
    TorchBasedFeature,
    cpu_cached_feature,
)
from khop.graphbolt.fetcher import FeatureFetcher
from khop.graphbolt.fusing import from_dglgraph
from khop.graphbolt.gpu_cache import GPUCachedFeature, gpu_cached_feature
from khop.graphbolt.graph import (
    FusedCSCSamplingGraph,
    SamplingGraph,
    fused_csc_sampling_graph,
    load_from_shared_memory,
)
from khop.graphbolt.item_samplers import DistributedItemSampler, ItemSampler, minibatcher_default
from khop.graphbolt.items import HeteroItemSet, ItemSet
from khop.graphbolt.legacy import LegacyDataset
from khop.graphbolt.links import (
    NegativeSampler,
    UniformNegativeSampler,
    add_reverse_edges,
    exclude_seed_edges,
)
from khop.graphbolt.matrix import CSCFormatBase
from khop.graphbolt.minibatch import MiniBatch
from khop.graphbolt.names import (
    ORIGINAL_EDGE_ID,
    etype_str_to_tuple,
    etype_tuple_to_str,
    seed_type_str_to_ntypes,
)
from khop.graphbolt.preprocess import preprocess_ondisk_dataset
from khop.graphbolt.samplers import (
    InSubgraphSampler,
    LayerNeighborSampler,
    NeighborSampler,
    SubgraphSampler,
    TemporalLayerNeighborSampler,
    TemporalNeighborSampler,
)
from khop.graphbolt.stages import CopyTo, DataLoader, MiniBatchTransformer
from khop.graphbolt.stores import (
    BasicFeatureStore,
    FeatureKey,
    FeatureStore,
    OnDiskFeatureData,
    TorchBasedFeatureStore,
)
from khop.graphbolt.subgraph import SampledSubgraph, SampledSubgraphImpl
from khop.rng import seed

__all__ = [
    "ORIGINAL_EDGE_ID",
    "BasicFeatureStore",
    "BuiltinDataset",
    "CPUCachedFeature",
    "CSCFormatBase",
    "CooperativeConv",
    "CooperativeConvFunction",
    "CopyTo",
    "DataLoader",
    "Dataset",
    "DiskBasedFeature",
    "DistributedItemSampler",
    "Feature",
    "FeatureFetcher",
    "FeatureKey",
    "FeatureStore",
    "FusedCSCSamplingGraph",
    "GBWarning",
    "GPUCachedFeature",
    "HeteroItemSet",
    "InSubgraphSampler",
    "ItemSampler",
    "ItemSet",
    "LayerNeighborSampler",
    "LegacyDataset",
    "MiniBatch",
    "MiniBatchTransformer",
    "NegativeSampler",
    "NeighborSampler",
    "OnDiskDataset",
    "OnDiskFeatureData",
    "OnDiskTask",
    "SampledSubgraph",
    "SampledSubgraphImpl",
    "SamplingGraph",
    "SubgraphSampler",
    "Task",
    "TemporalLayerNeighborSampler",
    "TemporalNeighborSampler",
    "TorchBasedFeature",
    "TorchBasedFeatureStore",
    "UniformNegativeSampler",
    "add_reverse_edges",
    "compact_csc_format",
    "cpu_cached_feature",
    "etype_str_to_tuple",
    "etype_tuple_to_str",
    "exclude_seed_edges",
    "expand_indptr",
    "from_dglgraph",
    "fused_csc_sampling_graph",
    "gpu_cached_feature",
    "index_select",
    "indptr_edge_ids",
    "isin",
    "load_from_shared_memory",
    "minibatcher_default",
    "numpy_save_aligned",
    "preprocess_ondisk_dataset",
    "seed",
    "seed_type_str_to_ntypes",
    "unique_and_compact",
    "unique_and_compact_csc_formats",
]
