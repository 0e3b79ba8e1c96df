"""Make functions of a relation opaque to ``torch.compile``.

Dynamo cannot follow a kernel or the building of a format. While it traces, such a function turns
into a ``torch.library`` operator on the relation's arrays, and so it does for a dispatch mode
that only observes. Other calls skip that dispatch, which costs more than the work on a small graph,
and which a recorded program could not make without khop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from khop.runtime.watchers import count_modes, is_recording
from khop.structure.ids import copied
from khop.structure.relation import Relation

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LIBRARY = torch.library.Library("khop", "FRAGMENT")
_RELATION = "str layout, Tensor first, Tensor second, Tensor? eids, Tensor extent"
# Formats are built once and kept on the host's side, where a replayed CUDA graph would not look.
_TAGS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


class Sizes(NamedTuple):
    """What is known of a relation while tracing. The counts may be symbolic."""

    num_src: int
    num_dst: int
    num_edges: int
    dtype: torch.dtype
    device: torch.device


def relation_op(signature: str, fake: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Register ``function(relation, *args)``, which returns new contiguous tensors.

    Args:
        signature: The operator's schema after the relation, as in ``"(Tensor x) -> Tensor"``.
        fake: Takes ``Sizes`` and the same arguments, and returns empty results of the right shapes.
    """

    def register(function: _Function) -> _Function:
        name = function.__name__.strip("_")
        _LIBRARY.define(f"{name}({_RELATION}, {signature[1:]}", tags=_TAGS)

        def run(*args: Any) -> Any:
            return function(Relation.recall(*args[:4], *args[4].shape[1:]), *args[5:])

        def run_fake(*args: Any) -> Any:
            second, (_, num_src, num_dst) = args[2], args[4].shape
            sizes = Sizes(num_src, num_dst, second.shape[0], second.dtype, second.device)
            return fake(sizes, *args[5:])

        _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"khop::{name}", run_fake, lib=_LIBRARY)
        operator = getattr(torch.ops.khop, name).default

        def call(relation: Relation, *args: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or (count_modes() and not is_recording()):
                return operator(relation.layout, *relation.arrays, relation.extent, *args)
            return function(relation, *args)

        call.__doc__ = function.__doc__
        return cast(_Function, call)

    return register


def _fake_degrees(sizes: Sizes, of_source: bool, dtype: torch.dtype) -> Tensor:
    count = sizes.num_src if of_source else sizes.num_dst
    return torch.empty(count, dtype=dtype, device=sizes.device)


@relation_op("(bool of_source, ScalarType dtype) -> Tensor", _fake_degrees)
def copy_degrees(relation: Relation, of_source: bool, dtype: torch.dtype) -> Tensor:
    """Return the out-degrees (num_src,) or in-degrees (num_dst,) as a new tensor of ``dtype``."""
    return relation.degrees(of_source).to(dtype, copy=True)


def _fake_ends(sizes: Sizes, sources: bool, dtype: torch.dtype) -> Tensor:
    return torch.empty(sizes.num_edges, dtype=dtype, device=sizes.device)


@relation_op("(bool sources, ScalarType dtype) -> Tensor", _fake_ends)
def copy_ends(relation: Relation, sources: bool, dtype: torch.dtype) -> Tensor:
    """Return each edge's source or destination (E,) as a new tensor of ``dtype``."""
    return copied(relation.coo()[not sources], dtype)
