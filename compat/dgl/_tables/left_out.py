"""The parts of DGL that khop leaves out, each with what to do instead."""

_FRAMEWORK = "khop runs on PyTorch alone; port the model to dgl.nn.pytorch."
_CUGRAPH = "khop does not use cuGraph; exchange edges through g.edges() and dgl.graph()."
_NATIVE = "it belongs to DGL's C++ library, and khop has none; use the graph's public methods."
_CONTRIB = ("data", "dis_kvstore", "graph_store", "sampling", "KVClient", "KVServer", "load_data")

LEFT_OUT: dict[str, str] = {
    **{
        f"dgl.{package}.{framework}": _FRAMEWORK
        for package in ("backend", "nn", "optim")
        for framework in ("mxnet", "tensorflow")
    },
    **dict.fromkeys(("dgl.from_cugraph", "dgl.to_cugraph"), _CUGRAPH),
    **{
        f"{package}.CuGraph{layer}Conv": f"khop does not use cuGraph; use dgl.nn.{layer}Conv."
        for package in ("dgl.nn", "dgl.nn.pytorch", "dgl.nn.pytorch.conv")
        for layer in ("GAT", "RelGraph", "SAGE")
    },
    **dict.fromkeys(
        ("dgl.NodeFlow", "dgl.nodeflow", *(f"dgl.contrib.{name}" for name in _CONTRIB)),
        "it is from DGL 0.4; sample with dgl.dataloading and load data with dgl.data.",
    ),
    "dgl.model_zoo": "it is from DGL 0.4, and its models moved to the dgllife package.",
    **{
        f"dgl.{name}": _NATIVE
        for name in (
            *("_ffi.function", "_ffi.ndarray", "container"),
            *("ndarray", "get_global_func", "register_func"),
        )
    },
}
