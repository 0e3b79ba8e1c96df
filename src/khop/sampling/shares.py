"""One rank's share of the edges of a layer that several ranks sampled together."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from typing_extensions import Self

from khop.collectives import Steps
from khop.core import DGLGraph
from khop.errors import DGLError
from khop.sampling.lanes import Route, summed_over_ranks
from khop.structure import Relation


class Share(Relation):
    """All the edges into a rank's own nodes. Its sources have further edges on other ranks."""

    is_share = True
    _out_degrees: Tensor | None

    @classmethod
    def of(cls, relation: Relation, out_degrees: Tensor | None) -> Self:
        """Return ``relation`` with the ``out_degrees`` (num_src,) of the whole layer, if known."""
        share = cls(relation.layout, *relation.arrays, relation.num_src, relation.num_dst)
        share._cache.update(relation._formats())
        share._out_degrees = None if out_degrees is None else out_degrees.to(relation.arrays[1])
        return share

    def __reduce__(self) -> tuple[Any, ...]:
        build, arguments = super().__reduce__()
        return Share.of, (build(*arguments), self._out_degrees)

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
        """Return the share with ``move`` applied to its arrays."""
        degrees = self._out_degrees
        return self.of(super().mapped(move), None if degrees is None else move(degrees))

    def only(self, layouts: tuple[str, ...]) -> Relation:
        """Return the share in just ``layouts``."""
        return self.of(super().only(layouts), self._out_degrees)

    def subset(self, eids: Tensor) -> Relation:
        """Return the edges ``eids`` (K,), as a share whose out-degrees are unknown."""
        return self.of(super().subset(eids), None)


def as_shares(blocks: Sequence[DGLGraph], sources: Sequence[Route]) -> Steps[list[DGLGraph]]:
    """Return ``blocks`` with whole out-degrees, given the routes that lead to their ``sources``."""
    lanes, counts = [], []
    for block, route in zip(blocks, sources, strict=True):
        lanes += [route[src] for src, _, _ in block._schema.etypes]
        counts += [relation.degrees(True).long() for relation in block._relations]
    totals = iter((yield from summed_over_ranks(lanes, counts)))
    return [
        block._derive([Share.of(relation, next(totals)) for relation in block._relations])
        for block in blocks
    ]
