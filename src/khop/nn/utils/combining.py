"""Chain layers, and combine their results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop.core import DGLGraph
from khop.errors import DGLError
from khop.nn._checks import check_choice, check_shape
from khop.nn._precision import run_recurrent


class Sequential(nn.Sequential):
    """A chain of modules that each take a graph and the results of the one before.

    Example:
        >>> g = khop.graph(([0, 1, 2], [1, 2, 0]))
        >>> model = khop.nn.Sequential(khop.nn.GraphConv(8, 4), khop.nn.GraphConv(4, 2))
        >>> model(g, torch.ones(3, 8)).shape
        torch.Size([3, 2])
    """

    def forward(self, graph: DGLGraph | Sequence[DGLGraph], *feats: Any) -> Any:
        """Run on one graph, or on each graph of a list while it lasts. Tuples are unpacked."""
        graphs = [graph] * len(self) if isinstance(graph, DGLGraph) else graph
        if not isinstance(graphs, list | tuple):
            raise DGLError(f"Sequential takes a graph or a list first, not {type(graph).__name__}.")
        result = feats
        for module, own_graph in zip(self, graphs, strict=False):
            result = module(own_graph, *(result if isinstance(result, tuple) else (result,)))
        return result


class JumpingKnowledge(nn.Module):
    """Jumping knowledge (Xu et al., 2018): combine each node's features from several layers.

    Args:
        mode: "cat" joins them, "max" takes the maximum, and "lstm" takes a mean weighted by the
            attention of a bidirectional LSTM.
        in_feats: The width of the features, for "lstm".
        num_layers: The number of layers, for "lstm".
    """

    def __init__(
        self, mode: str = "cat", in_feats: int | None = None, num_layers: int | None = None
    ) -> None:
        super().__init__()
        check_choice(self, "mode", mode, ("cat", "max", "lstm"))
        self.mode, self._in_feats = mode, in_feats
        if mode == "lstm":
            if in_feats is None or num_layers is None:
                raise DGLError(
                    f'"lstm" needs in_feats and num_layers, not {in_feats} and {num_layers}.'
                )
            width = in_feats * num_layers // 2
            self.lstm = nn.LSTM(in_feats, width, batch_first=True, bidirectional=True)
            self.att = nn.Linear(2 * width, 1)

    def reset_parameters(self) -> None:
        """Draw PyTorch's default weights anew."""
        if self.mode == "lstm":
            self.lstm.reset_parameters()
            self.att.reset_parameters()

    def forward(self, feat_list: Sequence[Tensor]) -> Tensor:
        """Map L tensors (N, D) to (N, D) or, for "cat", to (N, the sum of their widths)."""
        if not len(feat_list):
            raise DGLError("JumpingKnowledge got an empty feat_list.")
        *rows, width = feat_list[0].shape
        wanted = {"cat": None, "max": width, "lstm": self._in_feats}[self.mode]
        for values in feat_list:
            check_shape(self, "features", values, *rows, wanted)
        if self.mode == "cat":
            return torch.cat(list(feat_list), -1)
        if self.mode == "max":
            return torch.stack(list(feat_list)).max(0).values
        layers = torch.stack(list(feat_list), 1)
        outputs, _ = run_recurrent(self.lstm, layers)
        return (self.att(outputs).softmax(1) * layers).sum(1)
