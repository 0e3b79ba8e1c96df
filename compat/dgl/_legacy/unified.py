"""The zero-copy tensor of DGL 0.7 to 0.9."""

from typing import Any

from torch import Tensor

from khop.storage import PinnedFeature
from khop.structure import as_ids


class UnifiedTensor:
    """A CPU tensor (N, ...) whose rows go straight to ``device`` when ids (K,) there index it."""

    def __init__(self, input: Tensor, device: Any) -> None:
        self._host, self._rows = input, PinnedFeature(input, device)
        self.shape, self.dtype, self.device = input.shape, input.dtype, self._rows.device

    def __len__(self) -> int:
        return len(self._host)

    def __repr__(self) -> str:
        return repr(self._host)

    def __getitem__(self, key: Any) -> Tensor:
        if isinstance(key, Tensor) and key.is_cuda:
            return self._rows.read(as_ids(key, "key", len(self))).to(key.device)
        return self._host[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._host[key] = value
