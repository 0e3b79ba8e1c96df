"""Derive the graph of messages, and keep it for later runs and predictions."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop import rng
from khop.core.frame import Scheme
from khop.distributed.context import current_job
from khop.errors import DGLError
from khop.io.claims import writing
from khop.partition.arrays import save_array
from khop.partition.folder import FolderWriter, PartEdges
from khop.partition.layout import Entity
from khop.structure import Relation
from khop.training import kept
from khop.training.columns import as_numbers, places_in
from khop.training.source import Source
from khop.training.splits import TEST, TRAIN, VALIDATION, cuts_by_time, read_splits
from khop.training.summaries import Summary, summarise

NAME, HELD_OUT = "messages", "held_out.npy"
TYPE, IS_LINK, PAIR = "type", "is_link", "pair"
_VERSION = 1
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


class _Part(NamedTuple):
    pairs: Tensor
    edge_columns: dict[str, Tensor]
    summaries: list[Tensor]
    held_out: Tensor
    """Source, destination and split (H, 3)."""


class _Ranks:
    """The ranks that share ``source``, or this process alone."""

    def __init__(self, source: Source) -> None:
        self._job = None if source.graph is None else current_job()
        self.is_first = self._job is None or not self._job.rank

    def gather(self, work: Callable[[], Any]) -> list[Any]:
        if self._job is None:
            return [work()]
        return self._job.all_gather("linking", self._job.together("linking", work))

    def first(self, work: Callable[[], Any]) -> Any:
        return self.gather(lambda: work() if self.is_first else None)[0]


def kept_messages(source: Source, recipe: Recipe, spare: Path) -> Path:
    """Return the folder of the messages, which are derived if nobody has done so."""
    ranks, beside = _Ranks(source), (source.path / kept.FOLDER).resolve()
    places = ranks.gather(lambda: [socket.gethostname(), str(beside), source.is_all_here])
    is_common = all(place == [*places[0][:2], True] for place in places)
    digest = hashlib.sha256(json.dumps([_VERSION, source.digest, source.bounds, recipe]).encode())
    digest.update(b"" if len(source.bounds) == 2 else source.rows.numpy().tobytes())
    name = digest.hexdigest()[:24]

    def find() -> tuple[bool, bool]:
        is_beside = is_common and kept.can_keep(beside, name)
        return is_beside, ((beside if is_beside else spare / kept.FOLDER) / name).exists()

    is_beside, exists = ranks.first(find)
    folder = (beside if is_beside else spare / kept.FOLDER) / name
    if not exists:
        _write(source, recipe, folder, ranks)
    return folder


def _write(source: Source, recipe: Recipe, folder: Path, ranks: _Ranks) -> None:
    parts: dict[int, _Part] = {}
    if recipe.seed is not None:
        _ = source.keys

    def derive_own() -> dict[str, int]:
        parts.update({part: _derive(source, recipe, part) for part in source.own_parts})
        return {str(number): len(part.pairs) for number, part in parts.items()}

    sizes = {int(x): size for own in ranks.gather(derive_own) for x, size in own.items()}
    bounds = (0, *itertools.accumulate(sizes[part] for part in sorted(sizes)))
    nothing = torch.empty(0, dtype=torch.int64)
    sample = _assemble(source, recipe, 0, 0, nothing.view(3, 0))
    schemes = [
        {str(key): Scheme(tuple(x.shape[1:]), x.dtype) for key, x in columns}
        for columns in (enumerate(sample.summaries), sample.edge_columns.items())
    ]
    nodes, edges = Entity(source.bounds, schemes[0]), Entity(bounds, schemes[1])
    layout = dataclasses.replace(source.folder.layout, name=NAME, nodes=(nodes,), edges=(edges,))

    def write_own() -> None:
        writer.join(root)
        for number, part in parts.items():
            size, (start, stop) = source.num_nodes, source.bounds[number : number + 2]
            indptr = torch.searchsorted(part.pairs, torch.arange(start, stop + 1) * size)
            owned = Relation.from_csc(indptr, part.pairs % size, None, size)
            writer.write_edges(number, 0, PartEdges(owned, nothing.view(3, 0)))
            for name, values in part.edge_columns.items():
                writer.write_feature(number, True, 0, name, [values])
            for place, values in enumerate(part.summaries):
                writer.write_feature(number, False, 0, str(place), [values])
            path = writer.folder(number, "part_graph") / HELD_OUT
            save_array(path, part.held_out.shape, torch.int64, [part.held_out])

    with contextlib.ExitStack() as drafting:
        draft = ranks.first(lambda: drafting.enter_context(kept.drafted(folder)).name)
        writer = FolderWriter(folder.with_name(draft), layout)
        with contextlib.ExitStack() as stack:
            root = ranks.first(lambda: stack.enter_context(writer).root_name)
            ranks.gather(writing(folder.parent.parent)(write_own))
            ranks.first(writer.commit)
        ranks.first(drafting.close)


def _derive(source: Source, recipe: Recipe, part: int) -> _Part:
    start, stop = source.bounds[part : part + 2]
    owned, halo = source.folder.edges(part, 0)
    src, dst = owned.coo()
    eids = torch.arange(len(src)) + source.folder.layout.edges[0].bounds[part]
    edges = torch.cat([torch.stack([src.long(), dst.long() + start, eids]), halo.long()], 1)
    return _assemble(source, recipe, start, stop, edges[:, edges[0] != edges[1]])


def _assemble(source: Source, recipe: Recipe, start: int, stop: int, edges: Tensor) -> _Part:
    """Return the messages into some nodes, from their edges' sources, ends and ids (3, K)."""
    size, forward_types = source.num_nodes, recipe.num_types // 2
    splits = _splits(source, recipe, edges)
    held_out = _held_out(edges, splits, size, (start <= edges[1]) & (edges[1] < stop))
    src, dst, eids = edges if recipe.seed is None else edges[:, splits == TRAIN]
    enters, leaves = ((start <= end) & (end < stop) for end in (dst, src))
    pairs = torch.cat([(dst * size + src)[enters], (src * size + dst)[leaves]])
    types = torch.zeros(len(src), dtype=torch.int32)
    if recipe.relations and recipe.relation is not None:
        places = places_in(recipe.relations, source.edges.names(recipe.relation))
        types += places[source.edges.columns[recipe.relation][eids].long()].int() + 1
    types = torch.cat([types[enters], types[leaves] + forward_types])
    pairs, types = _sorted(pairs, types, recipe.num_types, size)
    is_first = _starts_run(pairs)
    is_kept = is_first | _starts_run(types) if recipe.is_typed else is_first
    columns = {TYPE: types} if recipe.is_typed else {}
    if recipe.has_links:
        # Forward types sort first.
        columns |= {IS_LINK: is_first & (types < forward_types), PAIR: pairs}
    pairs = pairs[is_kept]
    degrees = torch.searchsorted(pairs, torch.arange(start, stop + 1) * size).diff()
    sides = [(dst[enters] - start, eids[enters]), (src[leaves] - start, eids[leaves])]
    summaries = summarise(source.edges, recipe.summaries, sides, stop - start)
    columns = {name: values[is_kept] for name, values in columns.items()}
    return _Part(pairs, columns, [degrees[:, None], *summaries], held_out)


def _sorted(pairs: Tensor, types: Tensor, num_types: int, size: int) -> tuple[Tensor, Tensor]:
    if size * size * num_types >= 2**63:
        order = torch.from_numpy(np.lexsort((types.numpy(), pairs.numpy())))
        return pairs[order], types[order]
    keys = pairs.mul_(num_types).add_(types)
    keys.numpy().sort()
    return keys // num_types, (keys % num_types).int()


def _held_out(edges: Tensor, splits: Tensor, size: int, is_own: Tensor) -> Tensor:
    """Return the source, destination and first split (H, 3) of own links that training lacks."""
    if not splits.any():
        return edges.new_zeros(0, 3)
    pairs, splits = _sorted((edges[0] * size + edges[1])[is_own], splits[is_own], TEST + 1, size)
    is_new = _starts_run(pairs) & (splits != TRAIN)
    return torch.stack([pairs[is_new] // size, pairs[is_new] % size, splits[is_new]], 1)


def _splits(source: Source, recipe: Recipe, edges: Tensor) -> Tensor:
    """Return the split (M,) of edges (3, M). By chance, both directions share one."""
    splits = torch.full(edges.shape[1:], TRAIN, dtype=torch.int32)
    if recipe.cuts is not None:
        times = as_numbers(source.edges.columns[str(recipe.at)][edges[2]]).double()
        return (times >= torch.tensor(recipe.cuts, dtype=torch.float64)).sum(1).int()
    if recipe.seed is None:
        return splits
    low, high = (source.rows if recipe.by_rows else source.keys)[edges[:2]].aminmax(dim=0)
    draws = rng.random_uniform(rng.derive_key(0, recipe.seed, _STREAM), low, high)
    draws *= max(source.edges.count / _FULL_SHARE_EDGES, 1)
    if recipe.split is None:
        splits[draws < _VALIDATION_SHARE + _TEST_SHARE] = TEST
        return splits.masked_fill_(draws < _VALIDATION_SHARE, VALIDATION)
    given = read_splits(source.edges, recipe.split)
    splits = given[edges[2]].int().where(given[edges[2]] <= TEST, TRAIN)
    is_carved = (draws < _VALIDATION_SHARE) & (splits == TRAIN) & ~(given == VALIDATION).any()
    return splits.masked_fill_(is_carved, VALIDATION)


def time_cuts(source: Source, at: str) -> list[float]:
    """Return the times from which edges are for validation and for testing: a tenth each."""
    times = as_numbers(source.edges.columns[at][torch.arange(source.edges.count)])[:, 0].double()
    share = _TEST_SHARE / max(source.edges.count / _FULL_SHARE_EDGES, 1)
    if (cuts := cuts_by_time(times[~times.isnan()], share, share)) is None:
        raise DGLError(f"The column {at!r} has too few distinct times to split by. See --ignore.")
    return cuts.tolist()


def _starts_run(values: Tensor) -> Tensor:
    return values.diff(prepend=values[:1] - 1) != 0
