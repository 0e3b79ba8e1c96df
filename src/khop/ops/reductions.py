"""Generalised SpMM: compute a message on each edge and reduce at its destination, in one pass."""

from collections.abc import Callable

from torch import Tensor

from khop import autograd
from khop.core import DGLGraph, contents

__all__ = [
    "copy_e_max",
    "copy_e_mean",
    "copy_e_min",
    "copy_e_sum",
    "copy_u_max",
    "copy_u_mean",
    "copy_u_min",
    "copy_u_sum",
    "gspmm",
    "u_add_e_max",
    "u_add_e_mean",
    "u_add_e_min",
    "u_add_e_sum",
    "u_div_e_max",
    "u_div_e_mean",
    "u_div_e_min",
    "u_div_e_sum",
    "u_mul_e_max",
    "u_mul_e_mean",
    "u_mul_e_min",
    "u_mul_e_sum",
    "u_sub_e_max",
    "u_sub_e_mean",
    "u_sub_e_min",
    "u_sub_e_sum",
]


def gspmm(
    g: DGLGraph, op: str, reduce_op: str, lhs_data: Tensor | None, rhs_data: Tensor | None
) -> Tensor:
    """Reduce ``op(lhs_data[u], rhs_data[e])`` over each node's in-edges, in a one-relation graph.

    Args:
        op: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs".
        reduce_op: "sum", "mean", "max" or "min". Without in-edges, max and min give infinities.
        lhs_data: Source features (num_src, ...).
        rhs_data: Edge features (E, ...).

    Returns:
        (num_dst, ...), with the feature shapes broadcast.

    Example:
        >>> g = khop.graph(([0, 1], [1, 1]))
        >>> khop.ops.gspmm(g, "mul", "sum", torch.tensor([1.0, 2.0]), torch.tensor([10.0, 100.0]))
        tensor([  0., 210.])
    """
    return autograd.spmm(contents(g).relation(), op, reduce_op, lhs_data, rhs_data)


def _named(name: str) -> Callable[..., Tensor]:
    message, _, reduce = name.rpartition("_")

    def binary(g: DGLGraph, x: Tensor, y: Tensor) -> Tensor:
        return gspmm(g, message[2:5], reduce, x, y)

    def copy(g: DGLGraph, x: Tensor) -> Tensor:
        return gspmm(g, "copy_lhs" if message == "copy_u" else "copy_rhs", reduce, x, x)

    function: Callable[..., Tensor] = copy if message.startswith("copy") else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"Return each node's {reduce} (num_dst, ...) of ``{message}``; see ``gspmm``."
    )
    return function


copy_u_sum = _named("copy_u_sum")
copy_u_mean = _named("copy_u_mean")
copy_u_max = _named("copy_u_max")
copy_u_min = _named("copy_u_min")
copy_e_sum = _named("copy_e_sum")
copy_e_mean = _named("copy_e_mean")
copy_e_max = _named("copy_e_max")
copy_e_min = _named("copy_e_min")
u_add_e_sum = _named("u_add_e_sum")
u_add_e_mean = _named("u_add_e_mean")
u_add_e_max = _named("u_add_e_max")
u_add_e_min = _named("u_add_e_min")
u_sub_e_sum = _named("u_sub_e_sum")
u_sub_e_mean = _named("u_sub_e_mean")
u_sub_e_max = _named("u_sub_e_max")
u_sub_e_min = _named("u_sub_e_min")
u_mul_e_sum = _named("u_mul_e_sum")
u_mul_e_mean = _named("u_mul_e_mean")
u_mul_e_max = _named("u_mul_e_max")
u_mul_e_min = _named("u_mul_e_min")
u_div_e_sum = _named("u_div_e_sum")
u_div_e_mean = _named("u_div_e_mean")
u_div_e_max = _named("u_div_e_max")
u_div_e_min = _named("u_div_e_min")
