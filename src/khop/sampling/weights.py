"""Edge features as the weights that kernels read."""

from collections.abc import Mapping
from typing import NoReturn

import torch
from torch import Tensor

from khop.core import Frame
from khop.core.column import deferred
from khop.errors import DGLError
from khop.structure.ids import vouched


def edge_scalars(edge_data: Mapping[str, Tensor], name: str | None) -> Tensor | None:
    """Return the feature ``name`` as contiguous values (E,), or ``None`` if it is absent."""
    if name is None or name not in edge_data:
        return None
    values = edge_data[name]
    if values.ndim != 1:
        raise DGLError(f"Feature {name!r} must have the shape (E,), not {tuple(values.shape)}.")
    return as_scalars(values, name)


def scalars_at(edge_data: Mapping[str, Tensor], name: str | None, eids: Tensor) -> Tensor | None:
    """Return the feature ``name`` of just the edges ``eids`` (K,), or ``None`` if it is absent."""
    if name is None or name not in edge_data:
        return None
    # A frame's column may be on disk or on other hosts, so it is not read whole.
    columns = edge_data.columns if isinstance(edge_data, Frame) else edge_data
    eids = vouched(eids, columns[name].shape[0])
    with torch.no_grad():
        return as_scalars(deferred(columns[name], eids).read(), name)


def as_scalars(values: Tensor, name: str) -> Tensor:
    """Return ``values`` (E,) or (E, 1) as contiguous real values (E,) without a gradient."""
    if values.shape[1:].numel() != 1 or values.is_complex():
        raise DGLError(
            f"Feature {name!r} must hold one real number for each row, "
            f"not {values.dtype} in the shape {tuple(values.shape)}."
        )
    if values.ndim == 1 and not values.requires_grad:
        return values.contiguous()
    return values.detach().reshape(-1).contiguous()


def as_real(values: Tensor) -> Tensor:
    """Return ``values`` (E,) as float32, or as float64 where float32 might round them."""
    is_wide = values.dtype in (torch.float64, torch.int32, torch.int64)
    return values.double() if is_wide else values.float()


def refuse_weights(values: Tensor, name: str | None) -> NoReturn:
    """Raise for ``values`` (E,), in which a kernel has met a weight that cannot be used."""
    bad = values[~(values.isfinite() & (values >= 0))]
    value = bad[0].item() if len(bad) else "a sum that overflows"
    raise DGLError(f"The weights in {name!r} must be finite and not negative, but hold {value}.")
