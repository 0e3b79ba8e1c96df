"""The paths of the graph API."""


def _pick(module: str, *names: str) -> list[str]:
    """Return the entries for some names of a module; ``"old=new"`` renames one."""
    parts = (name.rpartition("=") for name in names)
    return [f"{old}{sign}{module}:{new}" for old, sign, new in parts]


_INDEX_OPS = "dgl._legacy.index_ops"
_BACKEND = ["dgl._legacy.backend", _INDEX_OPS]
_PLAIN_OPS = _pick(_INDEX_OPS, "_gspmm=plain_gspmm", "_gsddmm=plain_gsddmm")
_BASE = "dgl._legacy.base"
_GRAPH_CLASS = _pick("khop.core", "DGLGraph", "DGLHeteroGraph=DGLGraph")
_BUILTINS = _pick("dgl._legacy.function", "copy_src", "copy_edge", "src_mul_edge")
_OLD_TRANSFORMS = _pick(
    "khop.transforms", "to_simple_graph=to_simple", "laplacian_pe=lap_pe", "LaplacianPE=LapPE"
)
_TRANSFORMS = ["khop.transforms", *_OLD_TRANSFORMS, "khop.subgraph:compact_graphs"]
_OLD_GRAPHS = "dgl._legacy.graphs"
_OLD_CONVERSIONS = _pick(_OLD_GRAPHS, "bipartite", "hetero_from_relations", "to_homo", "to_hetero")
_EDGEWISE = _pick(
    "dgl._legacy.edgewise",
    "copy_u",
    "copy_v",
    "u_add_v",
    "u_div_v",
    "u_dot_v",
    "u_mul_v",
    "u_sub_v",
)
_UTILS = ["khop.utils", "dgl._legacy.utils"]

MODULES: dict[str, list[str]] = {
    "dgl": [
        "khop",
        *_EDGEWISE,
        *_GRAPH_CLASS,
        *_OLD_TRANSFORMS,
        *_OLD_CONVERSIONS,
        *_pick("khop.batching", "batch_hetero=batch", "unbatch_hetero=unbatch"),
        *_pick(_OLD_GRAPHS, "as_heterograph=same_graph", "as_immutable_graph=same_graph"),
        *_pick(_BASE, "ALL", "enable_verbose_logging", "is_libxsmm_enabled", "use_libxsmm"),
        *_pick("dgl._legacy.backend", "backend_name", "load_backend"),
    ],
    "dgl._ffi.base": ["khop.errors:DGLError", "dgl:__version__"],
    "dgl._sparse_ops": _PLAIN_OPS,
    "dgl.sparse": _PLAIN_OPS,
    "dgl.backend": _BACKEND,
    "dgl.backend.backend": _BACKEND,
    "dgl.backend.pytorch": _BACKEND,
    "dgl.backend.pytorch.sparse": [_INDEX_OPS],
    "dgl.backend.pytorch.tensor": _BACKEND,
    "dgl.base": [_BASE],
    "dgl.batch": _pick("khop.batching", "batch", "slice_batch", "unbatch"),
    "dgl.convert": ["khop.convert", *_OLD_CONVERSIONS, *_GRAPH_CLASS, "khop.core:DGLBlock"],
    "dgl.frame": _pick("khop.core.frame", "Frame", "Scheme", "zero_initializer"),
    "dgl.function": ["khop.function", *_BUILTINS],
    "dgl.function.message": ["khop.function", *_BUILTINS],
    "dgl.function.reducer": _pick("khop.function", "max", "mean", "min", "sum"),
    "dgl.generators": _pick("khop.convert", "rand_bipartite", "rand_graph"),
    "dgl.global_config": _pick(_BASE, "is_libxsmm_enabled", "use_libxsmm"),
    "dgl.heterograph": [*_GRAPH_CLASS, "khop.core:DGLBlock"],
    "dgl.heterograph_index": _pick(
        "dgl._legacy.graph_index", "HeteroGraphIndex", "create_unitgraph_from_coo"
    ),
    "dgl.homophily": ["khop.measures"],
    "dgl.init": ["khop.core.frame:zero_initializer", f"{_BASE}:base_initializer"],
    "dgl.label_informativeness": ["khop.measures"],
    "dgl.logging": [f"{_BASE}:enable_verbose_logging"],
    "dgl.merge": ["khop.batching:merge"],
    "dgl.mpops": _EDGEWISE,
    "dgl.mpops.edgewise": _EDGEWISE,
    "dgl.ops": ["khop.ops"],
    "dgl.ops.edge_softmax": ["khop.ops:edge_softmax"],
    "dgl.ops.gather_mm": ["khop.ops:gather_mm"],
    "dgl.ops.sddmm": ["khop.ops.edgewise"],
    "dgl.ops.segment": ["khop.ops.segments", "khop.ops:segment_mm"],
    "dgl.ops.spmm": ["khop.ops.reductions"],
    "dgl.propagate": ["khop.traversal"],
    "dgl.random": ["khop.rng:seed", "dgl._legacy.random:choice"],
    "dgl.readout": ["khop.batching"],
    "dgl.subgraph": ["khop.subgraph"],
    "dgl.transform": [
        *_TRANSFORMS,
        *_pick("khop.geometry", "knn", "knn_graph", "segmented_knn_graph"),
    ],
    "dgl.transforms": _TRANSFORMS,
    "dgl.transforms.functional": [
        *_TRANSFORMS,
        *_pick("khop.transforms.ordering", "rcmk_perm=rcmk_order", "metis_perm=metis_order"),
    ],
    "dgl.transforms.module": _TRANSFORMS,
    "dgl.transforms.to_block": ["khop.transforms:to_block"],
    "dgl.traversal": ["khop.traversal"],
    "dgl.udf": _pick("khop.core.udf", "EdgeBatch", "NodeBatch"),
    "dgl.graph_index": ["dgl._legacy.internals:create_graph_index"],
    "dgl.sampling.pinsage": [
        "_select_pinsage_neighbors=dgl._legacy.internals:select_pinsage_neighbors"
    ],
    "dgl.utils": _UTILS,
    "dgl.utils.checks": _UTILS,
    "dgl.utils.internal": _UTILS,
}
