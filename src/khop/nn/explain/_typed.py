"""What explainers share. They work on dicts by type, of which a homogeneous graph has one."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from khop import subgraph
from khop.core import NID, DGLGraph, contents
from khop.errors import DGLError
from khop.nn._checks import check_shape

ByType = dict[Any, Tensor]


class Explainer(nn.Module):
    """Holds the model, and translates between dicts by type and what the model and users see."""

    _typed: ClassVar[bool] = False

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def _shown(self, values: ByType) -> Any:
        """Return a dict by type as the model and users see it."""
        return values if self._typed else next(iter(values.values()))

    def _by_ntype(self, graph: DGLGraph, values: Any, name: str) -> dict[str, Any]:
        """Undo ``_shown`` for something that is given by node type."""
        explainer = type(self).__name__
        if not isinstance(graph, DGLGraph) or graph.is_block:
            raise DGLError(f"{explainer} explains a graph, not a {type(graph).__name__}.")
        if not self._typed:
            if not graph.is_homogeneous:
                raise DGLError(
                    f"{explainer} takes one node type and one relation, but the graph has "
                    f"{graph.canonical_etypes}. Use Hetero{explainer}."
                )
            return {graph.ntypes[0]: values}
        if not isinstance(values, Mapping) or not set(values) <= set(graph.ntypes):
            found = list(values) if isinstance(values, Mapping) else type(values).__name__
            raise DGLError(f"{explainer} expects {name} as a dict by {graph.ntypes}, not {found}.")
        return dict(values)

    def _features(self, graph: DGLGraph, feat: Any, *row_shape: Any) -> ByType:
        """Return checked, detached features by node type."""
        features = self._by_ntype(graph, feat, "feat")
        for ntype, values in features.items():
            check_shape(self, "feat", values, graph.num_nodes(ntype), *row_shape)
        return {ntype: values.detach() for ntype, values in features.items()}

    @contextlib.contextmanager
    def _frozen_model(self) -> Iterator[None]:
        """Keep gradients from the model's parameters, which an explainer never trains."""
        trainable = [values for values in self.model.parameters() if values.requires_grad]
        try:
            for values in trainable:
                values.requires_grad_(False)
            yield
        finally:
            for values in trainable:
                values.requires_grad_(True)


def receptive_field(
    graph: DGLGraph, ntype: str, nodes: Any, num_hops: int, features: ByType
) -> tuple[DGLGraph, Tensor, ByType]:
    """Return the subgraph within ``num_hops`` of ``nodes``, their ids in it, and its features."""
    field, centres = subgraph.khop_in_subgraph(graph, {ntype: nodes}, num_hops)
    kept = {name: values[field.nodes[name].data[NID]] for name, values in features.items()}
    return field, centres[ntype] if isinstance(centres, Mapping) else centres, kept


def first_nodes(graph: DGLGraph) -> dict[str, int]:
    """Return where each type starts when all nodes are numbered together, in order of type."""
    return dict(
        zip(graph.ntypes, itertools.accumulate(contents(graph).num_nodes, initial=0), strict=False)
    )


def all_edges(graph: DGLGraph) -> tuple[Tensor, Tensor]:
    """Return the sources and destinations (E,) of all relations, numbered in that same way."""
    starts, sources, targets = first_nodes(graph), [], []
    for (src_type, _, dst_type), relation in zip(
        graph.canonical_etypes, contents(graph).relations, strict=True
    ):
        src, dst = relation.coo()
        sources.append(src.long() + starts[src_type])
        targets.append(dst.long() + starts[dst_type])
    return torch.cat(sources), torch.cat(targets)


def mean_entropy(chances: Tensor) -> Tensor:
    """Return the mean entropy of coins with these ``chances``, or 0 if there are none."""
    both = torch.stack([chances, 1 - chances])
    logs = both.clamp(min=torch.finfo(both.dtype).tiny).log()
    return -(both * logs).sum() / max(chances.numel(), 1)
