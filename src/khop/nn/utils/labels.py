"""Label propagation (Zhu and Ghahramani, 2002)."""

import torch
from torch import Tensor, nn

from khop.core import DGLGraph
from khop.nn._checks import check_choice, check_rows, square_relation_of
from khop.nn._ranges import check_counts
from khop.nn.conv._scaling import SCALINGS, scaled_sum
from khop.structure import as_ids
from khop.structure.ids import INT32_MAX

_NORM_TYPES = {"sym": SCALINGS["both"], "row": SCALINGS["right"]}


class LabelPropagation(nn.Module):
    """Spread known labels along the edges: k times ``y = alpha P y + (1 - alpha) y0``.

    Args:
        k: The number of steps.
        alpha: The share of the neighbours.
        norm_type: P is ``D^-1/2 A D^-1/2`` for "sym" and ``D^-1 A`` for "row".
        clamp: Clamp to [0, 1] after each step.
        normalize: Then scale each row to a sum of 1.
        reset: Then put the known labels back.

    Example:
        >>> g = khop.graph(([0, 1], [2, 2]))
        >>> spread = khop.nn.LabelPropagation(1, 0.5, "row")
        >>> spread(g, torch.tensor([0, 1, 0]), torch.tensor([True, True, False]))[2]
        tensor([0.2500, 0.2500])
    """

    def __init__(
        self,
        k: int,
        alpha: float,
        norm_type: str = "sym",
        clamp: bool = True,
        normalize: bool = False,
        reset: bool = False,
    ) -> None:
        super().__init__()
        check_counts(self, 0, k=k)
        check_choice(self, "norm_type", norm_type, _NORM_TYPES)
        self.k, self.alpha, self.norm_type = k, alpha, norm_type
        self.clamp, self.normalize, self.reset = clamp, normalize, reset

    def forward(self, g: DGLGraph, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Map class ids (N,) or (N, 1), or scores (N, C), to scores (N, C).

        ``mask`` picks the nodes whose labels are known, as booleans (N,) or as ids; by default all.
        """
        relation = square_relation_of(self, g)
        check_rows(self, "labels", labels, relation.num_src)
        scores = _as_scores(labels)
        known = self._known(mask, scores)
        result = start = scores.where(known, 0)
        for _ in range(self.k):
            result = start.lerp(
                scaled_sum(relation, result, _NORM_TYPES[self.norm_type]).float(), self.alpha
            )
            if self.clamp:
                result = result.clamp_(0, 1)
            if self.normalize:
                result = nn.functional.normalize(result, p=1)
            if self.reset:
                result = scores.where(known, result)
        return result

    def _known(self, mask: Tensor | None, scores: Tensor) -> Tensor:
        known = scores.new_full((scores.shape[0], 1), int(mask is None), dtype=torch.bool)
        if mask is None:
            return known
        mask = torch.as_tensor(mask, device=scores.device)
        if mask.dtype in (torch.bool, torch.uint8):
            check_rows(self, "mask", mask, scores.shape[0])
            return mask.bool() if mask.ndim > 1 else mask.bool()[:, None]
        return known.index_fill_(0, as_ids(mask, "mask", scores.shape[0]).long(), True)


def _as_scores(labels: Tensor) -> Tensor:
    if labels.ndim > 1 and labels.shape[1] > 1:
        return labels.float()
    if not len(labels):
        return labels.new_zeros((0, 0), dtype=torch.float32)
    classes = as_ids(labels.flatten(), "labels", INT32_MAX)
    return nn.functional.one_hot(classes.long()).float()
