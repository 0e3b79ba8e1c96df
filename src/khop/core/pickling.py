"""A graph as plain, versioned data: dicts, lists, strings, integers and tensors."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from khop.core.frame import Frame, checked_frame
from khop.core.interface import new_contents
from khop.core.schema import interned_schema
from khop.errors import DGLError
from khop.structure import Relation
from khop.structure.checked import as_count, checked_formats, checked_relation
from khop.structure.ids import to_integers
from khop.structure.views import without_base

if TYPE_CHECKING:
    from khop.core.placement import PlacementMethods

VERSION = 1
_IDTYPES = {32: torch.int32, 64: torch.int64}


def graph_state(graph: PlacementMethods, all_formats: bool) -> dict[str, Any]:
    """Describe ``graph``, with pending features gathered.

    For another process, ``all_formats`` adds every built format, and leaves features that are in
    shared memory there.
    """
    schema, created = graph._contents.schema, graph.formats()["created"]

    def layouts(relation: Relation) -> list[str]:
        native = relation.layout if relation.layout in graph._contents.formats else created[0]
        return [native, *(name for name in created if all_formats and name != native)]

    return {
        "version": VERSION,
        "ntypes": list(schema.ntypes),
        "etypes": [list(etype) for etype in schema.etypes],
        "block_split": schema.block_split,
        "num_nodes": list(graph._contents.num_nodes),
        "id_bits": 8 * graph._contents.idtype.itemsize,
        "allowed_formats": list(graph._contents.formats),
        "relations": [
            {name: list(map(without_base, relation.in_format(name))) for name in layouts(relation)}
            for relation in graph._contents.relations
        ],
        "node_frames": [_frame_state(frame, all_formats) for frame in graph._contents.node_frames],
        "edge_frames": [_frame_state(frame, all_formats) for frame in graph._contents.edge_frames],
        "batch_num_nodes": graph._contents.batch_nodes,
        "batch_num_edges": graph._contents.batch_edges,
    }


def load_state(graph: PlacementMethods, state: dict[str, Any]) -> None:
    """Fill a blank ``graph`` from ``graph_state``'s result, checking it as any other input."""
    if state["version"] != VERSION:
        raise DGLError(
            f"The graph was pickled in format {state['version']!r}, "
            f"but this khop reads only format {VERSION}; upgrade khop."
        )
    require_loaded_tensors()
    etypes = tuple(map(tuple, state["etypes"]))
    schema = interned_schema(tuple(state["ntypes"]), etypes, state["block_split"])
    num_nodes = [as_count(count, "num_nodes") for count in state["num_nodes"]]
    relations = [
        _load_relation(formats, num_nodes[src], num_nodes[dst])
        for formats, (src, dst) in zip(state["relations"], schema.ends, strict=True)
    ]
    num_edges = [relation.num_edges for relation in relations]
    graph._contents = new_contents(
        schema,
        num_nodes,
        relations,
        _IDTYPES[state["id_bits"]],
        [_load_frame(*pair) for pair in zip(state["node_frames"], num_nodes, strict=True)],
        [_load_frame(*pair) for pair in zip(state["edge_frames"], num_edges, strict=True)],
        tuple(state["allowed_formats"]),
        state["batch_num_nodes"],
        state["batch_num_edges"],
    )


def require_loaded_tensors() -> None:
    """Refuse PyTorch's old file format, whose tensors are filled only after all is unpickled."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "_legacy_load":
            raise DGLError(
                "Graphs cannot be read from the format that torch.save used before PyTorch 1.6; "
                "write them again with its default format, or with save_graphs."
            )


def _frame_state(frame: Frame, keeps_shared: bool) -> dict[str, Any]:
    def stored(values: Tensor) -> Tensor:
        stays = keeps_shared and values.layout == torch.strided and values.is_shared()
        return values if stays else without_base(values)

    columns = {key: stored(values) for key, values in frame.items()}
    return {"columns": columns, "initializers": frame.initializers}


def _load_frame(state: dict[str, Any], num_rows: int) -> Frame:
    return checked_frame(num_rows, state["columns"], state["initializers"])


def _load_relation(formats: dict[str, list[Any]], num_src: int, num_dst: int) -> Relation:
    relations = []
    for name, (first, second, eids) in formats.items():
        first, second = to_integers(first, name), to_integers(second, name)
        eids = None if eids is None else to_integers(eids, name)
        relations.append(checked_relation(name, first, second, eids, num_src, num_dst, copy=False))
    return checked_formats(relations)
