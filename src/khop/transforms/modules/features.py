"""Transforms that set features on the graph they are given, and return it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from khop.autograd import spmm
from khop.core import DGLGraph, Frame, contents
from khop.errors import DGLError, DGLWarning
from khop.storage import take_rows
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.transforms._graphs import homogeneous_relation, refuse_block
from khop.transforms.encodings import lap_pe, random_walk_pe, svd_pe
from khop.transforms.modules.base import BaseTransform

_DIFFUSIONS = ("raw", "rw", "gcn", "ppr")


def named_features(
    g: DGLGraph,
    node_names: Sequence[str] | None,
    edge_names: Sequence[str] | None,
    needed: bool = True,
) -> Iterator[tuple[Frame, str]]:
    """Yield each name with each frame that has it. With several types, none need have it.

    With one type, a missing name is an error if it is ``needed``, and otherwise a warning.
    """
    for frames, names in (
        (contents(g).node_frames, node_names),
        (contents(g).edge_frames, edge_names),
    ):
        for name in names or ():
            if len(frames) == 1 and name not in frames[0]:
                problem = f"There is no feature {name!r}; there are {list(frames[0])}."
                if needed:
                    raise DGLError(problem)
                warnings.warn(problem, DGLWarning, 3)
            yield from ((frame, name) for frame in frames if name in frame)


@dataclass(eq=False)
class RowFeatNormalizer(BaseTransform):
    """Divide each row of the named features (N, ..., D) by its sum, if that exceeds 1.

    The tensors change in place, unless ``subtract_min`` first takes away their least value.
    """

    subtract_min: bool = False
    node_feat_names: Sequence[str] | None = None
    edge_feat_names: Sequence[str] | None = None

    def row_normalize(self, feat: Tensor) -> Tensor:
        """Normalise one tensor (N, ..., D), and return it."""
        shifted = feat - feat.min() if self.subtract_min and feat.numel() else feat
        return shifted.div_(shifted.sum(-1, keepdim=True).clamp(min=1))

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Normalise the features."""
        for frame, name in named_features(g, self.node_feat_names, self.edge_feat_names):
            frame[name] = self.row_normalize(frame[name])
        return g


@dataclass(eq=False)
class GCNNorm(BaseTransform):
    """Divide the edge weights (E,) by the roots of both ends' weighted in-degrees.

    This applies to each relation within one node type. Missing weights start at 1.
    """

    eweight_name: str = "w"

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Set the weights."""
        refuse_block(g, "GCNNorm")
        for relation, frame, ends in zip(
            contents(g).relations, contents(g).edge_frames, contents(g).schema.ends, strict=True
        ):
            if ends[0] == ends[1]:
                frame[self.eweight_name] = _gcn_weights(relation, frame.get(self.eweight_name))
        return g


def _gcn_weights(relation: Relation, weights: Tensor | None) -> Tensor:
    if weights is None:
        degrees = relation.degrees(False).float()
    else:
        degrees = spmm(relation, "copy_rhs", "sum", None, weights)
    # The root of 0 is never taken, so that gradients stay finite.
    scale = degrees.where(degrees != 0, torch.inf).sqrt().reciprocal()
    at_src, at_dst = (take_rows(scale, ends) for ends in relation.coo())
    return (at_src if weights is None else at_src * weights) * at_dst


@dataclass(eq=False)
class SIGNDiffusion(BaseTransform):
    """Diffuse a node feature (N, ...) ``k`` times, and store step i as ``out_feat_name_i``.

    Args:
        k: The number of steps.
        in_feat_name: The feature to start from.
        out_feat_name: The prefix of the results.
        eweight_name: Edge weights (E,), which are used if the graph has them.
        diffuse_op: "raw" sums over in-edges, "rw" averages, "gcn" sums with the weights of
            ``GCNNorm``, and "ppr" then mixes in the share ``alpha`` of the input.
        alpha: The probability of a restart.
    """

    k: int
    in_feat_name: str = "feat"
    out_feat_name: str = "out_feat"
    eweight_name: str | None = None
    diffuse_op: str = "raw"
    alpha: float = 0.2

    def __post_init__(self) -> None:
        if self.diffuse_op not in _DIFFUSIONS:
            raise DGLError(f'"diffuse_op" must be one of {_DIFFUSIONS}, not {self.diffuse_op!r}.')

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Set the diffused features."""
        relation = homogeneous_relation(g, "SIGNDiffusion")
        frame, name = next(named_features(g, [self.in_feat_name], None))
        start = values = frame[name]
        weights = (
            None if self.eweight_name is None else contents(g).edge_frames[0].get(self.eweight_name)
        )
        if self.diffuse_op in ("gcn", "ppr"):
            weights = _gcn_weights(relation, weights).to(start.dtype)
        elif self.diffuse_op == "rw" and weights is not None:
            totals = spmm(relation, "copy_rhs", "sum", None, weights)
            weights = weights / take_rows(totals.where(totals != 0, 1), relation.coo()[1])
        reduce = "mean" if self.diffuse_op == "rw" and weights is None else "sum"
        for step in range(1, as_count(self.k, "k") + 1):
            values = spmm(
                relation, "copy_lhs" if weights is None else "mul", reduce, values, weights
            )
            if self.diffuse_op == "ppr":
                values = values.lerp(start, self.alpha)
            frame[f"{self.out_feat_name}_{step}"] = values
        return g


@dataclass(eq=False)
class RandomWalkPE(BaseTransform):
    """Store ``random_walk_pe`` (N, k) as the node feature ``feat_name``."""

    k: int
    feat_name: str = "PE"
    eweight_name: str | None = None

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Set the encoding."""
        encoding = random_walk_pe(g, self.k, self.eweight_name)
        contents(g).node_frames[0][self.feat_name] = encoding.to(g.device)
        return g


@dataclass(eq=False)
class LapPE(BaseTransform):
    """Store ``lap_pe`` (N, k) as ``feat_name``, and any ``eigval_name`` gets the values (N, k)."""

    k: int
    feat_name: str = "PE"
    eigval_name: str | None = None
    padding: bool = False

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Set the encoding."""
        vectors, values = lap_pe(g, self.k, self.padding, return_eigval=True)
        if self.eigval_name:
            g.ndata[self.eigval_name] = values.to(g.device).repeat(len(vectors), 1)
        g.ndata[self.feat_name] = vectors.to(g.device)
        return g


@dataclass(eq=False)
class SVDPE(BaseTransform):
    """Store ``svd_pe`` (N, 2k) as the node feature ``feat_name``."""

    k: int
    feat_name: str = "svd_pe"
    padding: bool = False
    random_flip: bool = True

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Set the encoding."""
        encoding = svd_pe(g, self.k, self.padding, self.random_flip)
        contents(g).node_frames[0][self.feat_name] = encoding.to(g.device)
        return g
