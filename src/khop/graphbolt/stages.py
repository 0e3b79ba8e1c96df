"""The pipeline: stages that each change a batch, and the loader that runs them ahead.

A stage draws under a key made of the pass, the batch's number and the stage's place, so neither
the thread nor the moment at which it runs can change a batch.
"""

import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from typing import Any, cast

import torch
from torch.utils.data import IterDataPipe, functional_datapipe

from khop import rng
from khop.collectives import Steps, agree, own_rank
from khop.dataloading.kinds import Device
from khop.graphbolt.errors import CheckError
from khop.graphbolt.minibatch import MiniBatch
from khop.graphbolt.position import PipelinePosition
from khop.graphbolt.records import moved
from khop.loading.driver import AnyPhase, Driver, JointPhase, Phase, default_threads
from khop.loading.safety import runs_on_threads, seeded_globally
from khop.loading.specs import BatchSpec, PassKeys, current_spec, working_on
from khop.structure.checked import as_count


class Stage(IterDataPipe):
    """Yields ``_process(batch)`` for each batch of ``datapipe``."""

    _may_run_ahead = True
    _cooperates = False

    def __init__(self, datapipe: Iterable[Any]) -> None:
        self.datapipe: Any = datapipe

    @functools.cached_property
    def _driver(self) -> Driver:
        """That of the pipeline which ends with this stage."""
        return Driver(PipelinePosition())

    def _process(self, batch: Any) -> Any:
        return batch

    def _steps(self, batch: Any) -> Steps[Any]:
        """Stand in for ``_process`` if the stage cooperates. It draws before it returns."""
        raise NotImplementedError

    def _is_own(self) -> bool:
        """Say whether ``_process`` runs only khop's code, which any thread can do."""
        return runs_on_threads(self)

    def __len__(self) -> int:
        return len(self.datapipe)

    def __iter__(self) -> Iterator[Any]:
        yield from _run(self, 0)


class OwnStep(Stage):
    """A part of a larger stage. It is khop's own if that stage is."""

    def __init__(
        self, datapipe: Iterable[Any], work: Callable[[Any], Any], owner: Any = None
    ) -> None:
        super().__init__(datapipe)
        self._work, self._owner = work, owner

    def _process(self, batch: Any) -> Any:
        return self._work(batch)

    def _is_own(self) -> bool:
        return self._owner is None or runs_on_threads(self._owner)


class JointStep(OwnStep):
    """An ``OwnStep`` whose work returns the steps that all ranks take together."""

    _cooperates = True

    def _steps(self, batch: Any) -> Steps[Any]:
        return self._work(batch)


@functional_datapipe("transform")
class MiniBatchTransformer(Stage):
    """The stage ``.transform(transformer)``, which applies a function to each ``MiniBatch``.

    The function runs in the loop's own thread, on one batch after the other, unless it has the
    attribute ``thread_safe = True``.

    Example:
        >>> gb = khop.graphbolt
        >>> def label(batch):
        ...     batch.labels = batch.seeds % 2
        ...     return batch
        >>> [batch.labels for batch in gb.ItemSampler(gb.ItemSet(3, "seeds"), 2).transform(label)]
        [tensor([0, 1]), tensor([0])]
    """

    def __init__(
        self, datapipe: Iterable[Any], transformer: Callable[[Any], Any] | None = None
    ) -> None:
        super().__init__(datapipe)
        self.transformer = transformer

    def _process(self, batch: Any) -> Any:
        result = batch if self.transformer is None else self.transformer(batch)
        if not isinstance(result, MiniBatch):
            raise CheckError(f"This stage must give a MiniBatch, not {type(result).__name__}.")
        return result

    def _is_own(self) -> bool:
        if type(self)._process is MiniBatchTransformer._process and runs_on_threads(
            self.transformer
        ):
            return True
        return self.transformer is None or runs_on_threads(self)


@functional_datapipe("copy_to")
class CopyTo(Stage):
    """The stage ``.copy_to(device)``, which moves a batch's tensors, to a GPU on a side stream."""

    thread_safe = True

    def __init__(self, datapipe: Iterable[Any], device: Device, non_blocking: bool = False) -> None:
        super().__init__(datapipe)
        # With its index, since each thread has its own current device.
        self.device, self.non_blocking = torch.empty(0, device=device).device, non_blocking

    def _process(self, batch: Any) -> Any:
        return moved(batch, self.device, self.non_blocking)


class DataLoader(Stage):
    """Run a pipeline ahead of the training loop. The batches are those of the pipeline alone.

    Args:
        num_workers: The number of threads for khop's stages; with 0, PyTorch's number, up to 4,
            or none while batches stay on the CPU and take only a few milliseconds.
        persistent_workers: A tuning hint without effect, like ``max_uva_threads``.

    Example:
        >>> gb = khop.graphbolt
        >>> graph = gb.from_dglgraph(khop.graph(([1, 2, 3], [0, 0, 1])), is_homogeneous=True)
        >>> stages = gb.ItemSampler(gb.ItemSet(2, "seeds"), 1).sample_neighbor(graph, [5])
        >>> [batch.input_nodes for batch in gb.DataLoader(stages)]
        [tensor([0, 1, 2]), tensor([1, 3])]
    """

    thread_safe = True

    def __init__(
        self,
        datapipe: Iterable[Any],
        num_workers: int = 0,
        persistent_workers: bool = True,
        max_uva_threads: int = 10240,
    ) -> None:
        super().__init__(datapipe)
        self.num_workers = as_count(num_workers, "num_workers")

    def __iter__(self) -> Iterator[Any]:
        yield from _run(self, self.num_workers or default_threads(), not self.num_workers)

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last batch that was handed out, as plain integers."""
        return _position(self).saved(*_chain(self))

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Go on from a saved position: the next pass gives the rest of that epoch.

        Each later pass takes its key from khop's generator. So if that had been seeded, it too
        goes back to where it was. What users' own stages remember is theirs to restore.
        """
        _position(self).load(state, *_chain(self))


def _position(last: Stage) -> PipelinePosition:
    return cast(PipelinePosition, last._driver.position)


def _chain(last: Stage) -> tuple[Iterable[Any], list[Stage]]:
    """Return the source of the batches, and the stages from there to ``last``."""
    stages = [last]
    while getattr(type(stages[-1].datapipe), "__iter__", None) is Stage.__iter__:
        stages.append(stages[-1].datapipe)
    return stages[-1].datapipe, stages[::-1]


def follows_cooperation(datapipe: Any) -> bool:
    """Say whether ranks cooperate in ``datapipe`` or in a stage before it."""
    return isinstance(datapipe, Stage) and any(stage._cooperates for stage in _chain(datapipe)[1])


def _run(last: Stage, num_threads: int, is_timed: bool = False) -> Generator[Any, None, None]:
    """Yield a pass. With ``is_timed``, brief batches stay in the loop's thread."""
    (source, stages), position = _chain(last), _position(last)
    position.begin()
    root = rng.derive_key(position.root, own_rank())
    keys = shared = PassKeys(root, root, position.steps_before)
    seeds = position.remaining(source)
    if follows_cooperation(last):
        # With equal threads all ranks work equally far ahead, and so exchange in the same order.
        longest, root, num_threads = _agreed(source, stages, root, num_threads)
        shared, items = keys._replace(key=root, run_key=root), cast(Any, source)
        padding = (items._empty_batch() for _ in range(max(len(items), position.batch), longest))
        seeds = itertools.chain(seeds, padding)
    yield from last._driver.run(seeds, keys, list(_phases(stages, shared, num_threads, is_timed)))


def _agreed(source: Any, stages: list[Stage], root: int, num_threads: int) -> tuple[int, int, int]:
    """Return the most batches that any rank has, rank 0's key, and the fewest threads."""
    if not isinstance(source, Sized):
        raise CheckError("With cooperative=True, the source of the batches needs a len().")
    kinds = [4 * stage._cooperates + 2 * stage._is_own() + stage._may_run_ahead for stage in stages]
    position = _position(stages[-1])
    facts = {
        "their stages": rng.derive_key(0, *kinds),
        "the batches so far": position.steps_before,
        "the place in the epoch": position.batch,
    }
    if not hasattr(source, "_empty_batch"):
        facts["the number of batches"] = len(source)
    lengths, roots, threads = zip(*agree(facts, len(source), root, num_threads), strict=True)
    return max(lengths), roots[0], min(threads)


def _phases(
    stages: list[Stage], shared: PassKeys, num_threads: int, is_timed: bool
) -> Iterator[AnyPhase]:
    """Join neighbouring stages that run in the same way, so that a batch stays on one core."""
    device, relations = torch.device("cpu"), _num_relations(stages) if is_timed else None
    for (is_own, may_run_ahead), group in itertools.groupby(
        enumerate(stages), lambda placed: (placed[1]._is_own(), placed[1]._may_run_ahead)
    ):
        placed, num_threads = list(group), num_threads * may_run_ahead
        apply = _apply if is_own else _apply_seeded
        copies = [stage.device for _, stage in placed if isinstance(stage, CopyTo)]
        device = next((to for to in copies[::-1] if to.type == "cuda"), device)
        if any(stage._cooperates for _, stage in placed):
            steps = functools.partial(_apply_jointly, placed, apply, shared)
            yield JointPhase(steps, num_threads * is_own)
        elif is_own and (copies or (num_threads and placed[0][1] is not stages[-1])):
            computes = any(not isinstance(stage, CopyTo | DataLoader) for _, stage in placed)
            work = functools.partial(apply, placed)
            yield Phase(work, num_threads, device, computes, brief_for_relations=relations)
        else:
            yield Phase(functools.partial(apply, placed))


def _num_relations(stages: list[Stage]) -> int:
    graphs = [getattr(stage, "graph", None) for stage in stages]
    return max(len(getattr(graph, "edge_type_to_id", None) or [None]) for graph in graphs)


def _apply(placed: list[tuple[int, Stage]], spec: BatchSpec) -> Any:
    batch, outer = spec.items, current_spec.set(spec)
    try:
        for place, stage in placed:
            with rng.keyed(rng.derive_key(spec.key, place)):
                batch = stage._process(batch)
    finally:
        current_spec.reset(outer)
    return batch


def _apply_seeded(placed: list[tuple[int, Stage]], spec: BatchSpec) -> Any:
    with seeded_globally(rng.derive_key(spec.key, placed[0][0])):
        return _apply(placed, spec)


def _apply_jointly(
    placed: list[tuple[int, Stage]], apply: Callable[..., Any], keys: PassKeys, spec: BatchSpec
) -> Steps[Any]:
    """Cooperating stages draw from rank 0's ``keys``, and the others each from their own rank's."""
    batch, shared = spec.items, keys.spec(spec.step - keys.steps_before, spec.items)
    for place, stage in placed:
        if stage._cooperates:
            with working_on(shared._replace(key=rng.derive_key(shared.key, place))):
                rest = stage._steps(batch)
            batch = yield from rest
        else:
            batch = apply([(place, stage)], spec._replace(items=batch))
    return batch
