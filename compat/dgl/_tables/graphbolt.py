"""The paths of GraphBolt. Each of its modules offers all of GraphBolt's names."""

_NAMES = [
    "khop.graphbolt",
    "ItemSetDict=khop.graphbolt:HeteroItemSet",
    "khop.graphbolt.names:CANONICAL_ETYPE_DELIMITER",
    "dgl._legacy.graphbolt:is_wsl",
    "dgl._legacy.ondisk",
]
_TOP = """base dataloader dataset external_utils feature_fetcher feature_store impl internal
    item_sampler itemset minibatch minibatch_transformer negative_sampler ondisk_dataset
    sampled_subgraph sampling_graph subgraph_sampler"""
_IMPL = """basic_feature_store cpu_cached_feature fused_csc_sampling_graph gpu_cached_feature
    in_subgraph_sampler legacy_dataset neighbor_sampler ondisk_dataset ondisk_metadata
    sampled_subgraph_impl temporal_neighbor_sampler torch_based_feature_store
    uniform_negative_sampler"""

MODULES: dict[str, list[str]] = {
    "dgl.graphbolt": _NAMES,
    **{f"dgl.graphbolt.{name}": _NAMES for name in _TOP.split()},
    **{f"dgl.graphbolt.impl.{name}": _NAMES for name in _IMPL.split()},
}
