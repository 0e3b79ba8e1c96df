"""The message functions of DGL 0.9 and older, whose arguments had other names."""

from khop import function
from khop.core.builtins import BuiltinMessage


def copy_src(src: str, out: str) -> BuiltinMessage:
    """Return ``copy_u``."""
    return function.copy_u(src, out)


def copy_edge(edge: str, out: str) -> BuiltinMessage:
    """Return ``copy_e``."""
    return function.copy_e(edge, out)


def src_mul_edge(src: str, edge: str, out: str) -> BuiltinMessage:
    """Return ``u_mul_e``."""
    return function.u_mul_e(src, edge, out)
