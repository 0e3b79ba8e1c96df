"""One rank's edges of a layer that several ranks sampled together."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from typing_extensions import Self

from khop.collectives import Steps
from khop.core import DGLGraph, contents, derive
from khop.errors import DGLError
from khop.sampling.routes import Routes, summed_over_ranks
from khop.structure import Relation


class PartialRelation(Relation):
    """All the edges into a rank's own nodes. Its sources have further edges on other ranks."""

    is_partial = True
    _out_degrees: Tensor | None

    @classmethod
    def of(cls, relation: Relation, out_degrees: Tensor | None) -> Self:
        """Return ``relation`` with the ``out_degrees`` (num_src,) of the whole layer, if known."""
        partial = cls(relation.layout, *relation.arrays, relation.num_src, relation.num_dst)
        partial._cache.update(relation._formats())
        partial._out_degrees = None if out_degrees is None else out_degrees.to(relation.arrays[1])
        return partial

    def __reduce__(self) -> tuple[Any, ...]:
        build, arguments = super().__reduce__()
        return PartialRelation.of, (build(*arguments), self._out_degrees)

    def degrees(self, of_source: bool) -> Tensor:
        """Return the out-degrees (num_src,) or the in-degrees (num_dst,) in the whole layer."""
        if not of_source:
            return super().degrees(False)
        if self._out_degrees is None:
            raise DGLError(
                "The out-degrees of a cooperative layer are unknown once edges have been dropped. "
                "The stage .exclude_seed_edges() counts them again."
            )
        return self._out_degrees

    def mapped(self, move: Callable[[Tensor], Tensor]) -> Relation:
        """Return the edges with ``move`` applied to their arrays."""
        degrees = self._out_degrees
        return self.of(super().mapped(move), None if degrees is None else move(degrees))

    def only(self, layouts: tuple[str, ...]) -> Relation:
        """Return the edges in just ``layouts``."""
        return self.of(super().only(layouts), self._out_degrees)

    def subset(self, eids: Tensor) -> Relation:
        """Return the edges ``eids`` (K,), whose out-degrees in the whole layer are unknown."""
        return self.of(super().subset(eids), None)


def with_whole_degrees(
    blocks: Sequence[DGLGraph], sources: Sequence[Routes]
) -> Steps[list[DGLGraph]]:
    """Return ``blocks`` with whole out-degrees, given the routes that lead to their ``sources``."""
    routes, counts = [], []
    for block, by_type in zip(blocks, sources, strict=True):
        routes += [by_type[src] for src, _, _ in contents(block).schema.etypes]
        counts += [relation.degrees(True).long() for relation in contents(block).relations]
    totals = iter((yield from summed_over_ranks(routes, counts)))
    return [
        derive(
            block,
            [PartialRelation.of(relation, next(totals)) for relation in contents(block).relations],
        )
        for block in blocks
    ]
