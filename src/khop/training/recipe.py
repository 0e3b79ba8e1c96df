"""What the graph of messages is made with, and which links it holds out."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from khop import rng
from khop.errors import DGLError
from khop.training.columns import as_numbers
from khop.training.source import Source
from khop.training.splits import TEST, TRAIN, VALIDATION, cuts_by_time, read_splits
from khop.training.summaries import Summary

TYPE, IS_LINK, PAIR = "type", "is_link", "pair"
_VALIDATION_SHARE, _TEST_SHARE = 0.05, 0.1
# Past this many edges the shares shrink: more held-out links would only take time.
_FULL_SHARE_EDGES = 400_000
_STREAM = 2


class Recipe(NamedTuple):
    """What the graph of messages is made with.

    Attributes:
        relation: The edge column that names the relations.
        relations: If given, an edge is kept for each of these relations and each direction, rather
            than one for each ordered pair of nodes. Any other relation counts as an empty one.
        has_links: Store ``IS_LINK``, and as ``PAIR`` the ascending ``receiver * N + sender``.
        seed: Hold links out, by this seed. By default all are kept.
        at, cuts: Or by this edge column of times: for validation from one cut, and for testing from
            the other. Only a link that is new then is held out.
        split: Or by this edge column. If it has no validation links, some are drawn.
        by_rows: Draw by the nodes' rows, as format version 1 did, and not by their ids.
    """

    relation: str | None
    relations: list[str] | None
    summaries: list[Summary]
    has_links: bool = False
    seed: int | None = None
    at: str | None = None
    cuts: list[float] | None = None
    split: str | None = None
    by_rows: bool = False

    @property
    def is_typed(self) -> bool:
        """Whether edges have a ``TYPE``."""
        return self.relations is not None

    @property
    def num_types(self) -> int:
        """Each relation and the empty one, in both directions."""
        return 2 * (len(self.relations or ()) + 1)

    @property
    def reads_columns(self) -> bool:
        """Whether anything but the ends of the edges matters."""
        return bool(self.relations or self.summaries or self.cuts or self.split)


def link_splits(source: Source, recipe: Recipe) -> Callable[[Tensor], Tensor] | None:
    """Return what gives edges (2 or 3, M) their split (M,), or ``None`` if all are for training.

    By chance, both directions share one.
    """

    def by_time(edges: Tensor) -> Tensor:
        times = as_numbers(source.edges.columns[str(recipe.at)][edges[2]]).double()
        return (times >= torch.tensor(recipe.cuts, dtype=torch.float64)).sum(1).int()

    if recipe.cuts is not None:
        return by_time
    if recipe.seed is None:
        return None
    key = rng.derive_key(0, recipe.seed, _STREAM)
    given = None if recipe.split is None else read_splits(source.edges, recipe.split)
    is_carved = given is None or not (given == VALIDATION).any()

    def by_chance(edges: Tensor) -> Tensor:
        low, high = (source.rows if recipe.by_rows else source.keys)[edges[:2]].aminmax(dim=0)
        draws = rng.random_uniform(key, low, high) * max(source.edges.count / _FULL_SHARE_EDGES, 1)
        if given is None:
            splits = torch.where(draws < _VALIDATION_SHARE + _TEST_SHARE, TEST, TRAIN).int()
            return splits.masked_fill_(draws < _VALIDATION_SHARE, VALIDATION)
        splits = given[edges[2]].int().where(given[edges[2]] <= TEST, TRAIN)
        is_drawn = (draws < _VALIDATION_SHARE) & (splits == TRAIN) & is_carved
        return splits.masked_fill_(is_drawn, VALIDATION)

    return by_chance


def time_cuts(source: Source, at: str) -> list[float]:
    """Return the times from which edges are for validation and for testing: a tenth each."""
    times = as_numbers(source.edges.columns[at][torch.arange(source.edges.count)])[:, 0].double()
    share = _TEST_SHARE / max(source.edges.count / _FULL_SHARE_EDGES, 1)
    if (cuts := cuts_by_time(times[~times.isnan()], share, share)) is None:
        raise DGLError(f"The column {at!r} has too few distinct times to split by. See --ignore.")
    return cuts.tolist()
