"""What layers do with their inputs before they compute. All of it can be compiled."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.runtime.watchers import assert_none, hides_values
from khop.structure import Relation, relation_op
from khop.structure.tracing import Sizes

Features = Tensor | tuple[Tensor, Tensor]
"""Features of all nodes, or of the sources and of the destinations."""


def relation_of(layer: nn.Module, graph: DGLGraph) -> Relation:
    """Return the only relation of ``graph``."""
    if not isinstance(graph, DGLGraph):
        raise DGLError(f"{_name(layer)} takes a graph first, not a {type(graph).__name__}.")
    if len(contents(graph).relations) != 1:
        raise DGLError(
            f"{_name(layer)} takes a graph with one relation, but this one has "
            f"{graph.canonical_etypes}. Select one with graph[etype], or use HeteroGraphConv."
        )
    return contents(graph).relations[0]


def square_relation_of(layer: nn.Module, graph: DGLGraph) -> Relation:
    """Return the only relation of ``graph``, for a layer that feeds its results back in."""
    relation = relation_of(layer, graph)
    if relation.num_src != relation.num_dst:
        raise DGLError(
            f"{_name(layer)} needs the same nodes at both ends of the edges, but the graph has "
            f"{relation.num_src} sources and {relation.num_dst} destinations."
        )
    return relation


def check_shape(layer: nn.Module, name: str, values: Any, *shape: Any) -> None:
    """Raise unless ``values`` is a tensor of this shape.

    A size of ``None`` matches any size, and one ``...`` matches any number of axes.
    """
    if not isinstance(values, Tensor):
        raise DGLError(
            f"{_name(layer)} expects {name} to be a tensor, not {type(values).__name__}."
        )
    if not _matches(values.shape, shape):
        sizes = ["..." if size is ... else "*" if size is None else str(size) for size in shape]
        wanted = ", ".join(sizes) + "," * (len(sizes) == 1)
        raise DGLError(
            f"{_name(layer)} expects {name} of shape ({wanted}), but got {tuple(values.shape)}."
        )


def _matches(actual: tuple[int, ...], wanted: tuple[Any, ...]) -> bool:
    axis, spare = 0, len(actual) - len(wanted)
    for size in wanted:
        if size is ... and spare >= -1:
            axis += spare + 1
        elif axis < len(actual) and (size is None or size == actual[axis]):
            axis += 1
        else:
            return False
    return axis == len(actual)


def check_rows(
    layer: nn.Module, name: str, values: Any, rows: int, width: int | None = None
) -> None:
    """Raise unless ``values`` is (rows, ..., width), or (rows, ...) if no width is given."""
    if width is None:
        check_shape(layer, name, values, rows, ...)
    else:
        check_shape(layer, name, values, rows, ..., width)


def check_features(
    layer: nn.Module,
    graph: DGLGraph,
    feat: Features,
    src_width: int | None = None,
    dst_width: int | None = None,
) -> None:
    """Raise unless ``feat`` covers the sources and the destinations, with these last sizes."""
    relation = relation_of(layer, graph)
    if isinstance(feat, tuple):
        if len(feat) != 2:
            raise DGLError(f"{_name(layer)} takes a pair of features, not a tuple of {len(feat)}.")
        check_rows(layer, "source features", feat[0], relation.num_src, src_width)
        check_rows(layer, "destination features", feat[1], relation.num_dst, dst_width)
        return
    check_rows(layer, "features", feat, relation.num_src, src_width)
    if relation.num_dst > relation.num_src or not (
        graph.is_block or relation.num_dst == relation.num_src
    ):
        raise DGLError(
            f"{_name(layer)} got features of shape {tuple(feat.shape)} for a graph with "
            f"{relation.num_dst} other nodes as destinations. Pass a (source, destination) pair."
        )
    if dst_width is not None and dst_width != src_width:
        check_rows(layer, "destination features", feat, relation.num_src, dst_width)


def feature_pair(
    layer: nn.Module,
    graph: DGLGraph,
    feat: Features,
    src_width: int | None = None,
    dst_width: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return checked features (num_src, ..., src_width) and (num_dst, ..., dst_width)."""
    check_features(layer, graph, feat, src_width, dst_width)
    return feat if isinstance(feat, tuple) else (feat, destination_rows(graph, feat))


def destination_rows(graph: DGLGraph, values: Tensor) -> Tensor:
    """Return the rows (num_dst, ...) of the destinations, which in a block come first."""
    return values[: contents(graph).relations[0].num_dst] if graph.is_block else values


def source_features(
    layer: nn.Module, relation: Relation, feat: Features, width: int | None = None
) -> Tensor:
    """Return checked features (num_src, ..., width), for a layer that reads no destination's."""
    values = feat[0] if isinstance(feat, tuple) else feat
    check_rows(layer, "features", values, relation.num_src, width)
    return values


def check_choice(layer: nn.Module, name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise unless ``value`` is one of ``choices``."""
    if value not in choices:
        raise UnknownChoiceError(
            f"{_name(layer)} takes one of {list(choices)} as {name}, not {value!r}."
        )


def input_width(module: Any) -> int | None:
    """Return the width that a linear map takes, or a chain that starts with one; else ``None``."""
    while type(module) is nn.Sequential and len(module):
        module = module[0]
    return module.in_features if type(module) is nn.Linear else None


class UnknownChoiceError(DGLError, KeyError, ValueError):
    """An unknown option. DGL's layers raise any of these three classes for one."""

    __str__ = DGLError.__str__


class NeedsInEdges(nn.Module):
    """A layer whose result means nothing at a node without in-edges."""

    _allow_zero_in_degree: bool

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Choose whether nodes without in-edges are accepted."""
        self._allow_zero_in_degree = set_value

    def _require_in_edges(self, relation: Relation, result: Tensor) -> Tensor:
        """Return ``result``, or raise if a destination has no in-edge and that is not allowed.

        Use what is returned: a compiler drops a check on which nothing depends.
        """
        if self._allow_zero_in_degree:
            return result
        if torch.compiler.is_dynamo_compiling():
            return result + _zero_if_all_receive(relation, _name(self)).to(result.dtype)
        if relation.is_traced and hides_values():
            message = f"{_name(self)} has no valid result for 0-in-degree nodes."
            assert_none(relation.degrees(False) == 0, message)
        else:
            _check_all_receive(relation, _name(self))
        return result


def _check_all_receive(relation: Relation, layer: str) -> None:
    if not relation.all_receive():
        raise DGLError(
            f"{layer} has no valid result for 0-in-degree nodes, such as node "
            f"{int(relation.degrees(False).argmin())} of this graph. Call add_self_loop on the "
            "graph, or build the layer with allow_zero_in_degree=True."
        )


def _fake_zero(sizes: Sizes, layer: str) -> Tensor:
    return torch.empty((), device=sizes.device)


@relation_op("(str layer) -> Tensor", _fake_zero)
def _zero_if_all_receive(relation: Relation, layer: str) -> Tensor:
    _check_all_receive(relation, layer)
    return torch.zeros((), device=relation.device)


def _name(layer: nn.Module) -> str:
    return type(layer).__name__
