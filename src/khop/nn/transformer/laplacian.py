"""Learned Laplacian positional encodings (Rampášek et al., 2022, arXiv:2205.12454)."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from khop.nn._checks import check_choice, check_shape
from khop.nn._ranges import check_counts


class LapPosEncoder(nn.Module):
    """Encode each node's set of (eigenvector entry, eigenvalue) pairs as one vector.

    Args:
        model_type: "Transformer" or "DeepSet": what encodes the pairs before they are summed.
        num_layer: The depth of that encoder.
        k: The number of pairs.
        dim: The width of the result.
        n_head: The transformer's number of heads.
        batch_norm: Whether the raw pairs are normalised first.
        num_post_layer: The depth of a network that is applied to the sum.
    """

    def __init__(
        self,
        model_type: str,
        num_layer: int,
        k: int,
        dim: int,
        n_head: int = 1,
        batch_norm: bool = False,
        num_post_layer: int = 0,
    ) -> None:
        super().__init__()
        check_choice(self, "model_type", model_type, ("Transformer", "DeepSet"))
        check_counts(self, 1, num_layer=num_layer)
        check_counts(self, 0, num_post_layer=num_post_layer)
        self.model_type = model_type
        # A deep DeepSet replaces this layer. It is still drawn, so that seeds give DGL's weights.
        self.linear = nn.Linear(2, dim)
        self.pe_encoder: nn.Module
        if model_type == "Transformer":
            block = nn.TransformerEncoderLayer(dim, n_head, batch_first=True)
            self.pe_encoder = nn.TransformerEncoder(block, num_layer, enable_nested_tensor=False)
        elif num_layer == 1:
            self.pe_encoder = nn.Sequential(nn.ReLU())
        else:
            network = _perceptron(2, dim, num_layer)
            self.linear = network.pop(0)
            self.pe_encoder = nn.Sequential(*network)
        self.raw_norm = nn.BatchNorm1d(k) if batch_norm else None
        after = _perceptron(dim, dim, num_post_layer) if num_post_layer else []
        self.post_mlp = nn.Sequential(*after) if after else None

    def forward(self, eigvals: Tensor, eigvecs: Tensor) -> Tensor:
        """Encode ``eigvals`` and ``eigvecs`` (N, k) as (N, dim). A NaN eigenvalue is padding."""
        count = None if self.raw_norm is None else self.raw_norm.num_features
        check_shape(self, "eigvals", eigvals, None, count)
        check_shape(self, "eigvecs", eigvecs, *eigvals.shape)
        pairs = torch.stack([eigvecs, eigvals], -1).to(self.linear.weight.dtype)
        pairs, padding = pairs.masked_fill(pairs.isnan(), 0), eigvals.isnan()
        codes = self.linear(pairs if self.raw_norm is None else self.raw_norm(pairs))
        if self.model_type == "DeepSet":
            codes = self.pe_encoder(codes)
        elif codes.numel():
            codes = self.pe_encoder(codes, src_key_padding_mask=padding)
        elif codes.shape[1]:
            # PyTorch refuses an empty batch. A row that counts for nothing gives zero gradients.
            codes = self.pe_encoder(codes.sum(0, keepdim=True))[:0]
        total = codes.masked_fill(padding[..., None], 0).sum(1)
        return total if self.post_mlp is None else self.post_mlp(total)


def _perceptron(in_size: int, dim: int, depth: int) -> list[Any]:
    """Return ``depth`` linear layers, each followed by ReLU, twice as wide inside as at the end."""
    widths = itertools.pairwise([in_size, *[2 * dim] * (depth - 1), dim])
    return [step for sizes in widths for step in (nn.Linear(*sizes), nn.ReLU())]
