"""The paths of partitioning and distributed training."""


def _from(module: str, *names: str) -> list[str]:
    return [f"{module}:{name}" for name in names]


_NEW, _OLD = "khop.distributed", "dgl._distributed"
_METIS = _from(
    "khop.partition", "metis_partition", "metis_partition_assignment", "partition_graph_with_halo"
)
_CONSTANTS = _from("khop.core.names", "DEFAULT_ETYPE", "DEFAULT_NTYPE")
_OWN_ITERATORS = "dgl._legacy.dist_loaders"
_LOADERS = _from(_OWN_ITERATORS, "DistDataLoader", "DistEdgeDataLoader", "DistNodeDataLoader")
_LOADER_MODULE = [*_LOADERS, f"{_OWN_ITERATORS}:_remove_kwargs_dist"]
_RPC = _from(
    "dgl._legacy.rpc", "Request", "Response", "recv_response", "register_service", "send_request"
)
_EMBEDDING = [f"{_NEW}:DistEmbedding", f"NodeEmbedding={_NEW}:DistEmbedding"]
_OPTIMIZERS = _from(f"{_NEW}.optim", "DistSparseGradOptimizer", "SparseAdagrad", "SparseAdam")

MODULES: dict[str, list[str]] = {
    "dgl": _METIS,
    "dgl.partition": _METIS,
    "dgl.transform": _METIS,
    "dgl.transforms": _METIS,
    "dgl.transforms.functional": _METIS,
    "dgl.dataloading": _LOADERS,
    "dgl.dataloading.dist_dataloader": _LOADER_MODULE,
    "dgl.distributed": [
        _NEW,
        *_from(
            _OLD, "DistGraph", "DistTensor", "initialize", "partition_graph", "shutdown_servers"
        ),
        f"finalize_client={_NEW}:exit_client",
        f"SparseAdagrad={_NEW}.optim:SparseAdagrad",
        *_CONSTANTS,
        *_LOADERS,
        *_RPC,
    ],
    "dgl.distributed.constants": _CONSTANTS,
    "dgl.distributed.dist_context": [f"{_OLD}:initialize", f"{_NEW}:exit_client"],
    "dgl.distributed.dist_dataloader": _LOADER_MODULE,
    "dgl.distributed.dist_graph": [
        f"{_OLD}:DistGraph",
        *_from(_NEW, "DistGraphServer", "edge_split", "node_split"),
    ],
    "dgl.distributed.dist_tensor": [f"{_OLD}:DistTensor"],
    "dgl.distributed.graph_partition_book": [
        *_from(_NEW, "GraphPartitionBook", "PartitionPolicy"),
        *_from(_OLD, "EdgePartitionPolicy", "NodePartitionPolicy"),
        *_CONSTANTS,
        f"RangePartitionBook={_NEW}:GraphPartitionBook",
        "_etype_str_to_tuple=khop.partition.layout:etype_from_text",
        "_etype_tuple_to_str=khop.partition.layout:etype_to_text",
    ],
    "dgl.distributed.graph_services": _from(
        _NEW, "find_edges", "in_subgraph", "sample_etype_neighbors", "sample_neighbors"
    ),
    "dgl.distributed.id_map": ["dgl._legacy.id_map:IdMap"],
    "dgl.distributed.kvstore": [f"close_kvstore={_NEW}.context:forget_partitions"],
    "dgl.distributed.nn": _EMBEDDING,
    "dgl.distributed.nn.pytorch": _EMBEDDING,
    "dgl.distributed.nn.pytorch.sparse_emb": _EMBEDDING,
    "dgl.distributed.optim": _OPTIMIZERS,
    "dgl.distributed.optim.pytorch": _OPTIMIZERS,
    "dgl.distributed.optim.pytorch.sparse_optim": _OPTIMIZERS,
    "dgl.distributed.partition": [
        f"{_OLD}:partition_graph",
        *_from(_NEW, "load_partition", "load_partition_book", "load_partition_feats"),
        f"{_NEW}:dgl_partition_to_graphbolt",
    ],
    "dgl.distributed.role": [
        *_from(_OLD, "get_role", "init_role"),
        f"get_rank={_OLD}:rank_in_role",
        f"get_global_rank={_NEW}:get_rank",
        f"get_trainer_rank={_NEW}:get_rank",
        f"get_num_trainers={_NEW}:get_num_client",
    ],
    "dgl.distributed.rpc": [
        *_from(_NEW, "get_num_client", "get_rank"),
        f"get_num_server={_NEW}:get_num_client",
        *_RPC,
    ],
}
