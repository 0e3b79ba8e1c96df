"""Modules that hold one module for each relation or type."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from khop.core import DGLGraph
from khop.core.graph import slice_of
from khop.core.merging import mean_of
from khop.core.names import CanonicalEtype
from khop.errors import DGLError
from khop.nn._checks import UnknownChoiceError, check_choice, check_shape, input_width
from khop.nn._ranges import check_ids
from khop.nn.conv import sage

__all__ = ["HeteroEmbedding", "HeteroGraphConv", "HeteroLinear"]

Aggregate = Callable[[list[Tensor], str], Any]
_AGGREGATES = ("sum", "mean", "max", "min", "stack")


def get_aggregate_fn(agg: str) -> Aggregate:
    """Return the function of (results, destination type) that ``HeteroGraphConv`` calls ``agg``."""
    if agg not in _AGGREGATES:
        raise UnknownChoiceError(f"Aggregate with one of {list(_AGGREGATES)}, not with {agg!r}.")
    return functools.partial(_aggregate, agg)


def _aggregate(how: str, results: Sequence[Tensor], dsttype: str) -> Tensor | None:
    if not results:
        return None
    if any(result.shape != results[0].shape for result in results):
        shapes = [tuple(result.shape) for result in results]
        raise DGLError(f"HeteroGraphConv cannot {how} results of shapes {shapes} for {dsttype!r}.")
    if how == "stack":
        return torch.stack(list(results), 1)
    if how in ("max", "min"):
        return getattr(torch.stack(list(results)), how)(0).values
    if how == "mean":
        return mean_of(results)
    total = results[0] + results[1] if len(results) > 1 else results[0].clone()
    for result in results[2:]:
        total = total.add_(result) if result.dtype == total.dtype else total + result
    return total


class _Call(NamedTuple):
    module: nn.Module
    graph: DGLGraph
    pair: tuple[Any, Any]
    ntype: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class HeteroGraphConv(nn.Module):
    """Run a module on each relation, and combine the results that share a destination type.

    Args:
        mods: The module of each relation, by name or by (source type, name, destination type).
            It is called with the relation's graph and a pair of features, and is told to accept
            nodes without in-edges.
        aggregate: "sum", "mean", "max", "min", "stack" (on axis 1), or a function of the list of
            results and the destination type.

    Example:
        >>> g = khop.heterograph({("user", "buys", "item"): ([0, 1], [2, 2])})
        >>> layer = khop.nn.HeteroGraphConv({"buys": khop.nn.SAGEConv(8, 4, "mean")})
        >>> layer(g, {"user": torch.ones(2, 8), "item": torch.ones(3, 8)})["item"].shape
        torch.Size([3, 4])
    """

    def __init__(self, mods: Mapping[Any, nn.Module], aggregate: str | Aggregate = "sum") -> None:
        super().__init__()
        self.mod_dict = mods
        self.mods = nn.ModuleDict({str(etype): module for etype, module in mods.items()})
        for module in self.mods.values():
            allow = getattr(module, "set_allow_zero_in_degree", None)
            if callable(allow):
                allow(True)
        self.agg_fn = get_aggregate_fn(aggregate) if isinstance(aggregate, str) else aggregate

    def _get_module(self, etype: CanonicalEtype | str) -> nn.Module:
        for key in (str(etype), etype[1]) if isinstance(etype, tuple) else (etype,):
            if key in self.mods:
                return self.mods[key]
        raise UnknownChoiceError(f"HeteroGraphConv has modules for {list(self.mods)}, not {etype}.")

    def forward(
        self,
        g: DGLGraph,
        inputs: Mapping[str, Any] | tuple[Mapping[str, Any], Mapping[str, Any]],
        mod_args: Mapping[Any, Sequence[Any]] | None = None,
        mod_kwargs: Mapping[Any, Mapping[str, Any]] | None = None,
    ) -> dict[str, Tensor]:
        """Map features (N, ...) by node type, or a pair of such dicts, to results by type.

        A relation is left out if one of its ends has no features. ``mod_args`` and ``mod_kwargs``
        hold further arguments by relation.
        """
        for side in inputs if isinstance(inputs, tuple) else (inputs,):
            if isinstance(side, Tensor):
                raise DGLError(
                    "HeteroGraphConv takes a dict of features by node type, not a tensor."
                )
        src, dst = inputs if isinstance(inputs, tuple) else (inputs, _destinations(g, inputs))
        calls = [
            _Call(
                self._get_module(etype),
                slice_of(g, index),
                (src[etype[0]], dst[etype[2]]),
                etype[2],
                _options(mod_args, etype, ()),
                _options(mod_kwargs, etype, {}),
            )
            for index, etype in enumerate(g.canonical_etypes)
            if etype[0] in src and etype[2] in dst
        ]
        merged = self._merged(calls)
        results: dict[str, list[Tensor]] = {ntype: [] for ntype in g.dsttypes}
        # In the order of the relations, on which the draws of dropout depend.
        for module, graph, pair, ntype, args, kwargs in calls:
            if ntype not in merged:
                results[ntype].append(module(graph, pair, *args, **kwargs))
        return {
            ntype: merged[ntype] if ntype in merged else self.agg_fn(parts, ntype)
            for ntype, parts in results.items()
            if parts or ntype in merged
        }

    def _merged(self, calls: Sequence[_Call]) -> dict[str, Tensor]:
        """Compute, in fewer products, the results that are sums or means of SAGE layers."""
        if (
            torch.compiler.is_dynamo_compiling()
            or getattr(self.agg_fn, "func", None) is not _aggregate
        ):
            return {}
        (how,), merged = cast(functools.partial, self.agg_fn).args, {}
        for ntype in dict.fromkeys(call.ntype for call in calls if how in ("sum", "mean")):
            own = [call for call in calls if call.ntype == ntype]
            if sage.are_mergeable([call.module for call in own]) and not any(
                call.args or call.kwargs or _is_float16(call.pair[1]) for call in own
            ):
                total = sage.merged_sum([call[:3] for call in own])
                merged[ntype] = total / len(own) if how == "mean" else total
        return merged


def _is_float16(values: Any) -> bool:
    # The merged sum could overflow where the mean does not.
    return isinstance(values, Tensor) and values.dtype == torch.float16


def _destinations(g: DGLGraph, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    if not g.is_block:
        return inputs
    return {
        ntype: inputs[ntype][: g.num_dst_nodes(ntype)] for ntype in g.dsttypes if ntype in inputs
    }


def _options(by_relation: Mapping[Any, Any] | None, etype: CanonicalEtype, default: Any) -> Any:
    return by_relation.get(etype, by_relation.get(etype[1], default)) if by_relation else default


class HeteroLinear(nn.Module):
    """A linear map for each type.

    Args:
        in_size: The input width of each type.
        out_size: The output width.
        bias: Whether the maps have biases.
    """

    def __init__(self, in_size: Mapping[Any, int], out_size: int, bias: bool = True) -> None:
        super().__init__()
        self.linears = nn.ModuleDict(
            {str(key): nn.Linear(width, out_size, bias) for key, width in in_size.items()}
        )

    def forward(self, feat: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        """Map features (..., in_size) by type to (..., out_size) by type."""
        for key, values in feat.items():
            width = input_width(_member(self, self.linears, key))
            check_shape(self, f"features for {key!r}", values, ..., width)
        return {key: self.linears[str(key)](values) for key, values in feat.items()}


class HeteroEmbedding(nn.Module):
    """An embedding table for each type.

    Args:
        num_embeddings: The number of rows of each type.
        embedding_dim: The width of the rows.
    """

    def __init__(self, num_embeddings: Mapping[Any, int], embedding_dim: int) -> None:
        super().__init__()
        self.raw_keys = {str(key): key for key in num_embeddings}
        self.embeds = nn.ModuleDict(
            {str(key): nn.Embedding(rows, embedding_dim) for key, rows in num_embeddings.items()}
        )

    @property
    def weight(self) -> dict[Any, Any]:
        """The table (rows, embedding_dim) of each type."""
        return {key: self.embeds[name].weight for name, key in self.raw_keys.items()}

    def reset_parameters(self) -> None:
        """Draw Glorot uniform tables. A new module has standard normal ones."""
        for table in self.weight.values():
            nn.init.xavier_uniform_(table)

    def forward(self, input_ids: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        """Map ids (...) by type to rows (..., embedding_dim) by type."""
        for key, ids in input_ids.items():
            table = _member(self, self.embeds, key)
            if isinstance(table, nn.Embedding):
                check_ids(self, f"input_ids for {key!r}", ids, len(table.weight))
        return {key: self.embeds[str(key)](ids) for key, ids in input_ids.items()}


def _member(layer: nn.Module, modules: nn.ModuleDict, key: Hashable) -> nn.Module:
    check_choice(layer, "a type", str(key), list(modules))
    return modules[str(key)]
