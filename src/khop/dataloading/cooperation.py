"""One rank's part of a batch that all ranks sample together, in the form that users get."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from khop import rng
from khop.collectives import Steps
from khop.core import DGLGraph, contents
from khop.core.base import by_type
from khop.dataloading.base import HopSampler
from khop.dataloading.features import read_marked_sources
from khop.dataloading.links import EdgePredictionSampler
from khop.dataloading.preparation import Preparation, map_leaves
from khop.errors import DGLError
from khop.loading.safety import runs_on_threads, seeded_globally
from khop.loading.specs import BatchSpec, working_on
from khop.sampling import arguments
from khop.sampling.activations import set_onward_routes
from khop.sampling.hops import Plan, Sample, sample_hops
from khop.sampling.partial import with_whole_degrees
from khop.sampling.request import Seeds
from khop.sampling.routes import from_owners, to_owners
from khop.sampling.source import SampledGraph, source_of
from khop.sampling.team import AllRanks
from khop.sampling.timed_seeds import TimedSeeds, as_labels

_OWN_DRAWS = -2


class _Start(NamedTuple):
    """What a rank knows of a batch before it talks to the others.

    Attributes:
        pair_graphs: For a batch of edges, its positive and negative edges.
        labels: For ``TimedSeeds`` that have labels, those by node type.
    """

    seeds: Seeds
    plan: Plan
    pair_graphs: Sequence[DGLGraph] = ()
    labels: Mapping[Any, Tensor] | None = None


class Cooperation:
    """Makes one rank's part of each batch, for the seed ``indices`` of a loader.

    Attributes:
        sends_features: Owners read the input features. Else each rank gathers its own, which is
            less work if all have them at hand.
    """

    def __init__(self, work: Preparation, indices: Any) -> None:
        self.sends_features = True
        self._work, sampler = work, work.sampler
        self._links = sampler if _samples_as(EdgePredictionSampler, sampler) else None
        self._blocks = sampler if self._links is None else sampler.sampler
        if not _samples_as(HopSampler, self._blocks):
            raise DGLError(
                "cooperative=True needs the sampling methods of NeighborSampler or LaborSampler, "
                f"but {type(self._blocks).__name__} has its own."
            )
        self._blocks._check_cooperation()
        self._is_timed = isinstance(indices, TimedSeeds)
        ids, labels = (indices.ids, indices.labels) if self._is_timed else (indices, None)
        self._named = list(ids) if isinstance(ids, Mapping) else None
        self._no_labels = None if labels is None else self._empty_labels(labels)
        self._team = AllRanks(
            contents(work.graph).schema.ntypes, getattr(work.graph, "_partition", None)
        )

    def _empty_labels(self, labels: Any) -> dict[str, Tensor]:
        if self._links is not None:
            raise DGLError('Seed edges take no "labels": store them as an edge feature.')
        schema = contents(self._work.graph).schema
        typed = {schema.ntype_id(kind): as_labels(rows) for kind, rows in by_type(labels).items()}
        return {schema.ntypes[ntype]: typed[ntype][:0] for ntype in sorted(typed)}

    def facts(self) -> dict[str, int]:
        """Return what must be the same on all ranks."""
        g = self._work.graph
        sizes = [frame.num_rows for frame in (*contents(g).node_frames, *contents(g).edge_frames)]
        labels = [(kind, x.dtype, x.shape[1:]) for kind, x in (self._no_labels or {}).items()]
        return {
            "the size of the graph": rng.derive_key(0, *sizes),
            "the number of layers": len(self._blocks.fanouts),
            "whether the seeds are edges": self._links is not None,
            "whether the seeds have times": self._is_timed,
            "the types and shapes of the labels": rng.derive_key(0, *repr(labels).encode()),
        }

    def has_features_at_hand(self) -> bool:
        """Say whether all node features are plain tensors where the batches go."""
        frames, device = contents(self._work.graph).node_frames, self._work.to.device
        columns = [column for frame in frames for column in frame.columns.values()]
        return all(isinstance(x, Tensor) and x.device == device for x in columns)

    def padded(self, batches: Iterable[Any], count: int) -> Iterator[Any]:
        """Yield ``count`` batches of seeds: those given, and then empty ones."""
        g = self._work.graph
        types = contents(g).schema.ntypes if self._links is None else contents(g).schema.etypes
        nothing: Any = arguments.no_ids(g)
        if self._named is not None or len(types) > 1:
            nothing = dict.fromkeys(self._named or (), nothing)
        if self._is_timed:
            nothing = TimedSeeds(nothing, nothing)
        return itertools.islice(itertools.chain(batches, itertools.repeat(nothing)), max(count, 0))

    def steps(self, spec: BatchSpec) -> Steps[Any]:
        """Return the steps to a batch. A user's code runs at once, on the caller's thread."""
        g = self._work.to.sampled_graph()
        try:
            return self._sampled(g, self._start(g, spec))
        except Exception as error:
            return self._team.give_up(error)

    def _start(self, g: SampledGraph, spec: BatchSpec) -> _Start:
        items, links = self._work.items(spec), self._links
        with working_on(spec):
            hops = self._blocks._hops(g)
        if links is None:
            return _Start(self._blocks._seeds(g, items), Plan(hops), (), self._labels(g, items))
        key = rng.derive_key(spec.key, _OWN_DRAWS, self._team.rank)
        is_safe = runs_on_threads(links)
        with rng.keyed(key), contextlib.nullcontext() if is_safe else seeded_globally(key):
            ends, graphs, excluded = links._ends_and_pairs(g, items)
        # Fixed ids are the same on all ranks. Any other exclusion follows each rank's own seeds.
        is_pooled = isinstance(links.exclude, str) or callable(links.exclude)
        excluded = arguments.edge_ids(g, excluded, "exclude")
        plan = Plan(hops, excluded, merges_seeds=True, pools_excluded=is_pooled)
        return _Start(self._blocks._seeds(g, ends), plan, graphs)

    def _labels(self, g: SampledGraph, items: Any) -> dict[str, Tensor] | None:
        given = items.labels if isinstance(items, TimedSeeds) else None
        if given is None:
            return self._no_labels
        if self._no_labels is None:
            raise DGLError('With cooperative=True, ready batches of "indices" take no labels.')
        ntypes, ntype_id = contents(g).schema.ntypes, contents(g).schema.ntype_id
        return self._no_labels | {ntypes[ntype_id(t)]: rows for t, rows in by_type(given).items()}

    def _sampled(self, g: SampledGraph, start: _Start) -> Steps[Any]:
        sample = yield from sample_hops(source_of(g), start.seeds, start.plan, self._team)
        links, routes = self._links, sample.routes
        blocks = self._blocks._blocks(g, sample, start.plan)
        blocks = yield from with_whole_degrees(blocks, routes[:-1])
        # A batch of nodes ends with the owners, who have the labels.
        for block, onward in zip(blocks, [*routes[1:-1], links and routes[-1]], strict=True):
            set_onward_routes(block, map_leaves(self._work.to.move, onward))
        inputs = arguments.copies_for_user(contents(g).schema, sample.layers[0].reached.nodes)
        outputs = yield from self._outputs(g, sample, start.labels)
        batch = self._blocks.assign_lazy_features((inputs, outputs, blocks))
        if self.sends_features:
            yield from self._fetch(g, blocks[0], sample)
        if links is not None:
            batch = links.assign_lazy_features((inputs, *start.pair_graphs, blocks))
        return self._work.finish(batch)

    def _outputs(
        self, g: SampledGraph, sample: Sample, labels: Mapping[str, Tensor] | None
    ) -> Steps[Any]:
        """Return the seeds that this rank owns, in the form in which the loader got its own."""
        seeds, ntypes = sample.layers[-1].seeds, contents(g).schema.ntypes
        kept = [
            ntype
            for ntype, ids in zip(ntypes, seeds.nodes, strict=True)
            if len(ids) or ntype in (self._named or ())
        ]

        def as_given(values: Iterable[Tensor], kinds: Iterable[str] = ntypes) -> Any:
            typed = {ntype: rows.clone() for ntype, rows in zip(kinds, values, strict=True)}
            if self._named is None and len(ntypes) == 1:
                return typed[ntypes[0]]
            return {ntype: typed[ntype] for ntype in kept}

        if not self._is_timed:
            return as_given(seeds.nodes)
        timed = TimedSeeds(as_given(seeds.nodes), as_given(seeds.times or ()))
        if labels is None:
            return timed
        arrived = yield from to_owners([sample.routes[-1][t] for t in labels], [*labels.values()])
        return timed._replace(labels=as_given(arrived, labels))

    def _fetch(self, g: SampledGraph, block: DGLGraph, sample: Sample) -> Steps[None]:
        """Read the marked input features of this rank's nodes, and send them where they are due."""
        read = read_marked_sources(block, g, sample.inputs.nodes, self._work.to)
        arrived = yield from from_owners([sample.routes[0][t] for t, _ in read], [*read.values()])
        for (ntype, name), rows in zip(read, arrived, strict=True):
            contents(block).node_frames[contents(block).schema.src_id(ntype)].columns[name] = rows


def _samples_as(kind: type, sampler: Any) -> bool:
    """Say whether ``sampler`` is a ``kind`` that has not replaced a way to sample."""
    return isinstance(sampler, kind) and all(
        getattr(type(sampler), name, None) is getattr(kind, name, None)
        for name in ("sample", "sample_blocks")
    )
