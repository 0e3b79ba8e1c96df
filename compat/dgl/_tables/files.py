"""The paths of DGL's file functions, and of the classes that its pickles name."""

_GRAPH_FILES = ["khop.io:load_graphs", "khop.io:save_graphs"]
_TENSOR_FILES = ["khop.io:load_tensors", "khop.io:save_tensors"]
_RECORD, _TOO_OLD = "khop.io.dgl_pickles:Record", "khop.io.dgl_pickles:TooOld"

MODULES: dict[str, list[str]] = {
    "dgl": _GRAPH_FILES,
    "dgl.data": [*_GRAPH_FILES, *_TENSOR_FILES, "khop.io:load_labels"],
    "dgl.data.graph_serialize": [*_GRAPH_FILES, "khop.io:load_labels"],
    "dgl.data.tensor_serialize": _TENSOR_FILES,
    "dgl.data.utils": [*_GRAPH_FILES, *_TENSOR_FILES, "khop.io:load_labels"],
    "dgl._ffi.object": ["_new_object=khop.io.dgl_pickles:new_object"],
    "dgl.frame": [f"Column={_RECORD}"],
    "dgl.graph": [f"DGLGraph={_TOO_OLD}"],
    "dgl.graph_index": [f"GraphIndex={_TOO_OLD}"],
    "dgl.heterograph_index": [f"HeteroPickleStates={_RECORD}"],
}
