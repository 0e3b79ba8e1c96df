"""Turn the edges of some nodes into the messages that those nodes receive."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop.partition.incident import Incident, selected
from khop.structure import index_dtype
from khop.training.columns import places_in
from khop.training.recipe import IS_LINK, PAIR, TYPE, Recipe, link_splits
from khop.training.source import Source
from khop.training.splits import TEST, TRAIN
from khop.training.summaries import summarise

# Fewer keys are sorted before the kernel would have loaded.
_LEAST_FOR_KERNEL = 1 << 20


class Messages(NamedTuple):
    """The M messages into a range of K nodes, by receiver and then by sender.

    Attributes:
        summaries: Each (K, W). The first counts a node's messages.
        held_out: Source, destination and first split (H, 3) of the links that training lacks.
    """

    senders: Tensor
    edge_columns: dict[str, Tensor]
    summaries: list[Tensor]
    held_out: Tensor


class Linker:
    """Follows ``recipe`` on the edges of ``source``."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self.source, self.recipe, self._splits = source, recipe, link_splits(source, recipe)
        self._places = None
        if recipe.relations and recipe.relation is not None:
            self._places = places_in(recipe.relations, source.edges.names(recipe.relation))
        # A pair of nodes is one number. Shifts take it apart far faster than a division would.
        self._bits = source.num_nodes.bit_length()

    def messages(self, near: Incident) -> Messages:
        """Return the messages into the nodes of ``near``."""
        recipe, count, bits = self.recipe, near.stop - near.start, self._bits
        entering, leaving = (selected(x, x[0] != x[1]) for x in (near.entering, near.leaving))
        held_out = torch.zeros(0, 3, dtype=torch.int64)
        if self._splits is not None:
            splits = self._splits(entering.long())
            held_out = self._held_out(entering.long(), splits)
            if recipe.seed is not None:
                entering = selected(entering, splits == TRAIN)
                leaving = selected(leaving, self._splits(leaving.long()) == TRAIN)
        sides = [(entering[1] - near.start, entering[-1]), (leaving[0] - near.start, leaving[-1])]
        pairs = torch.cat([nodes for nodes, _ in sides]).long().bitwise_left_shift_(bits)
        pairs |= torch.cat([entering[0], leaving[1]])
        pairs, columns = self._distinct(pairs, entering, leaving)
        senders = pairs & ((1 << bits) - 1)
        if recipe.has_links:
            columns[PAIR] = ((pairs >> bits) + near.start) * self.source.num_nodes + senders
        degrees = torch.searchsorted(pairs, torch.arange(count + 1) << bits).diff()
        summaries = summarise(self.source.edges, recipe.summaries, sides, count)
        senders = senders.to(index_dtype(self.source.num_nodes))
        return Messages(senders, columns, [degrees[:, None], *summaries], held_out)

    def _distinct(
        self, pairs: Tensor, entering: Tensor, leaving: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Sort the ``pairs`` of both kinds of edges, and keep one of each, or of each type."""
        recipe, forward_types = self.recipe, self.recipe.num_types // 2
        if not (recipe.is_typed or recipe.has_links):
            pairs = _ascending(pairs)
            return selected(pairs, _starts_run(pairs)), {}
        types = torch.cat([self._types(entering), self._types(leaving) + forward_types])
        pairs, types = _sorted(pairs, types, recipe.num_types)
        is_first = _starts_run(pairs)
        is_kept = is_first | _starts_run(types) if recipe.is_typed else is_first
        columns = {TYPE: types} if recipe.is_typed else {}
        if recipe.has_links:
            # Forward types sort first.
            columns[IS_LINK] = is_first & (types < forward_types)
        return selected(pairs, is_kept), {name: selected(x, is_kept) for name, x in columns.items()}

    def _types(self, edges: Tensor) -> Tensor:
        if self._places is None:
            return torch.zeros(edges.shape[1], dtype=torch.int32)
        codes = self.source.edges.columns[str(self.recipe.relation)][edges[2].long()]
        return self._places[codes.long()].int() + 1

    def _held_out(self, edges: Tensor, splits: Tensor) -> Tensor:
        pairs, splits = _sorted(edges[0] << self._bits | edges[1], splits, TEST + 1)
        is_new = _starts_run(pairs) & (splits != TRAIN)
        src, dst = pairs[is_new] >> self._bits, pairs[is_new] & ((1 << self._bits) - 1)
        return torch.stack([src, dst, splits[is_new]], 1)


def _sorted(pairs: Tensor, types: Tensor, num_types: int) -> tuple[Tensor, Tensor]:
    bits = (num_types - 1).bit_length()
    if len(pairs) and int(pairs.max()).bit_length() + bits > 63:
        order = torch.from_numpy(np.lexsort((types.numpy(), pairs.numpy())))
        return pairs[order], types[order]
    keys = _ascending(pairs.bitwise_left_shift_(bits).bitwise_or_(types))
    return keys >> bits, (keys & ((1 << bits) - 1)).int()


def _ascending(keys: Tensor) -> Tensor:
    if len(keys) < _LEAST_FOR_KERNEL:
        return keys.sort().values
    from khop.kernels.cpu.radix import sort_keys

    return sort_keys(keys)


def _starts_run(values: Tensor) -> Tensor:
    is_new = torch.ones(len(values), dtype=torch.bool)
    torch.ne(values[1:], values[:-1], out=is_new[1:])
    return is_new
