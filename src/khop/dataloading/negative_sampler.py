"""Negative edges for link prediction. Any callable with the same signature will do as well."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from khop import rng
from khop.core import contents
from khop.core.names import CanonicalEtype
from khop.core.zero_copy import seen_from
from khop.sampling import arguments
from khop.sampling.negative import global_uniform_negative_sampling, uniform_ids
from khop.sampling.source import source_of
from khop.structure.checked import as_count
from khop.structure.ids import cast, vouched

__all__ = ["GlobalUniform", "PerSourceUniform", "Uniform"]


class _BaseNegativeSampler:
    def _generate(self, g: Any, eids: Any, canonical_etype: CanonicalEtype) -> Any:
        raise NotImplementedError

    def __call__(self, g: Any, eids: Any) -> Any:
        """Return (sources, destinations) for the edges ``eids`` (B,), or a dict for a dict."""
        g = seen_from(g, eids)
        etypes, etype_id = contents(g).schema.etypes, contents(g).schema.etype_id
        if not isinstance(eids, Mapping):
            return self._generate(g, eids, etypes[etype_id(None)])
        typed = {etypes[etype_id(etype)]: ids for etype, ids in eids.items()}
        return {etype: self._generate(g, ids, etype) for etype, ids in typed.items()}


class PerSourceUniform(_BaseNegativeSampler):
    """Pair each edge's source with ``k`` random destinations (B * k,), which may be true ones.

    Example:
        >>> g = khop.graph(([0, 1], [1, 2]))
        >>> khop.dataloading.negative_sampler.PerSourceUniform(2)(g, [0, 1])[0]
        tensor([0, 0, 1, 1])
    """

    thread_safe = True

    def __init__(self, k: int) -> None:
        self.k = as_count(k, "k")

    def _generate(
        self, g: Any, eids: Any, canonical_etype: CanonicalEtype
    ) -> tuple[Tensor, Tensor]:
        etype = contents(g).schema.etype_id(canonical_etype)
        eids = arguments.checked_ids(g, eids, "eids", contents(g).edge_frames[etype].num_rows)
        num_src, num_dst = (contents(g).num_nodes[end] for end in contents(g).schema.ends[etype])
        dst = uniform_ids(rng.next_key(), len(eids) * self.k, num_dst, g.device)
        src, _ = source_of(g).ends(etype, eids)
        return vouched(src.to(g.idtype).repeat_interleave(self.k), num_src), cast(dst, g.idtype)


Uniform = PerSourceUniform


class GlobalUniform(_BaseNegativeSampler):
    """Draw ``k`` pairs (B * k,) for each edge, as ``global_uniform_negative_sampling`` does."""

    thread_safe = True

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k = as_count(k, "k")
        self.exclude_self_loops, self.replace = exclude_self_loops, replace

    def _generate(
        self, g: Any, eids: Any, canonical_etype: CanonicalEtype
    ) -> tuple[Tensor, Tensor]:
        bound = contents(g).edge_frames[contents(g).schema.etype_id(canonical_etype)].num_rows
        eids = arguments.checked_ids(g, eids, "eids", bound)
        rule = (self.exclude_self_loops, self.replace, canonical_etype)
        return global_uniform_negative_sampling(g, len(eids) * self.k, *rule)
