"""Keep a view from dragging its base into a pickle, as the members of a batch would."""

from typing import Any

import torch
from torch import Tensor


def without_base(values: Any) -> Any:
    """Return a copy of a tensor that shows only part of its memory, and anything else as it is."""
    if type(values) is not Tensor or values.layout != torch.strided:
        return values
    # An optimiser that is pickled along with it may know a leaf by its identity.
    is_trained = values.requires_grad and values.is_leaf
    if is_trained or values.untyped_storage().nbytes() <= values.nbytes:
        return values
    return values.clone()
