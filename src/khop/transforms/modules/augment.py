"""Random augmentations. They draw from PyTorch's generator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from khop.core import DGLGraph, Frame, contents, derive
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.storage import take_rows
from khop.transforms.modules.base import BaseTransform
from khop.transforms.modules.features import named_features


class _Dropout(BaseTransform):
    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise DGLError(f'"p" must be between 0 and 1, not {p}.')
        self.p = p

    def _draw(self, count: int, g: DGLGraph) -> Tensor:
        """Return the ids (K,) below ``count`` that are dropped."""
        chances = torch.tensor(float(self.p)).expand(count if self.p else 0)
        return chances.bernoulli().nonzero()[:, 0].to(g.device, g.idtype)


class DropNode(_Dropout):
    """Remove each node, with its edges, with probability ``p``."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return a new graph of the remaining nodes."""
        g = g.clone()
        for ntype in g.ntypes:
            g.remove_nodes(self._draw(g.num_nodes(ntype), g), ntype)
        return g


class DropEdge(_Dropout):
    """Remove each edge with probability ``p``.

    Example:
        >>> khop.DropEdge(p=1.0)(khop.graph(([0, 1], [1, 2]))).num_edges()
        0
    """

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return a new graph of the remaining edges."""
        g = g.clone()
        for etype in g.canonical_etypes:
            g.remove_edges(self._draw(g.num_edges(etype), g), etype)
        return g


class FeatMask(_Dropout):
    """Zero each column of the named features (N, ..., D) with probability ``p``, in place."""

    def __init__(
        self,
        p: float = 0.5,
        node_feat_names: Sequence[str] | None = None,
        edge_feat_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(p)
        self.node_feat_names, self.edge_feat_names = node_feat_names, edge_feat_names

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Change the graph's tensors, and return it."""
        names = self.node_feat_names, self.edge_feat_names
        for frame, name in named_features(g, *names, needed=False):
            values = frame[name]
            if values.ndim < 2:
                raise DGLError(f"{name!r} has no columns to mask: its shape is {(*values.shape,)}.")
            values.index_fill_(-1, self._draw(values.shape[-1], g).long(), 0)
        return g


class AddEdge(BaseTransform):
    """Add ``ratio`` times as many edges as each relation has, between uniformly random nodes."""

    def __init__(self, ratio: float = 0.2) -> None:
        if not 0 <= ratio < float("inf"):
            raise DGLError(f'"ratio" must be finite and not negative, not {ratio}.')
        self.ratio = ratio

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return a new graph with the added edges last."""
        g = g.clone()
        for etype, relation in zip(contents(g).schema.etypes, contents(g).relations, strict=True):
            if count := int(relation.num_edges * self.ratio):
                require_memory(32 * count, "new edges", count)
                src, dst = (
                    torch.randint(bound, (count,), dtype=g.idtype, device=g.device)
                    for bound in (relation.num_src, relation.num_dst)
                )
                g.add_edges(src, dst, etype=etype)
        return g


class NodeShuffle(BaseTransform):
    """Permute the node features among the nodes of each type. The edges stay."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return a new graph with the shuffled features."""
        frames = []
        for frame in contents(g).node_frames:
            order = torch.randperm(frame.num_rows)
            frames.append(Frame(frame.num_rows, None, frame.initializers))
            frames[-1].update({key: take_rows(values, order) for key, values in frame.items()})
        return derive(g, None, frames)
