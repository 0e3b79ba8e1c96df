"""The work behind one batch: sample it under its own key, gather its features, move it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from khop.core import DGLGraph, contents
from khop.core.column import LazyColumn
from khop.core.placeholder import LazyFeature
from khop.dataloading.destination import Destination
from khop.dataloading.features import gather_marked
from khop.errors import DGLError
from khop.loading.safety import is_declared_by_user, runs_on_threads, seeded_globally
from khop.loading.specs import BatchSpec, working_on
from khop.storage import Feature
from khop.structure import as_ids


def map_leaves(change: Callable[[Any], Any], batch: Any) -> Any:
    """Apply ``change`` to all that is in nested lists, tuples and dicts."""
    if isinstance(batch, dict):
        changed = copy.copy(batch)
        changed.update({key: map_leaves(change, value) for key, value in batch.items()})
        return changed
    if isinstance(batch, list | tuple):
        values = [map_leaves(change, value) for value in batch]
        return type(batch)(*values) if hasattr(batch, "_fields") else values
    return change(batch)


class Preparation:
    """Makes a loader's batches. It holds no position, so any thread or process can use it."""

    def __init__(self, sampler: Any, to: Destination, data: Mapping[str, Feature]) -> None:
        self.graph, self.sampler, self.to, self.data = to.graph, sampler, to, data

    def items(self, spec: BatchSpec) -> Any:
        """Return a spec's seeds, on the device that samples."""
        return map_leaves(self.to.move, spec.items) if self.to.zero_copy else spec.items

    def sample(self, spec: BatchSpec) -> Any:
        """Return the batch as the sampler gives it."""
        with working_on(spec):
            return self.sampler.sample(self.to.sampled_graph(), self.items(spec))

    def sample_alone(self, spec: BatchSpec) -> Any:
        """Sample on a process's only thread, where a user's sampler may draw from any generator."""
        if runs_on_threads(self.sampler):
            return self.sample(spec)
        with seeded_globally(spec.key):
            return self.sample(spec)

    def finish(self, batch: Any) -> Any:
        """Gather the marked features of a sampled batch, and move it to the loader's device."""
        return map_leaves(self._finish_leaf, batch)

    def finish_sampled(self, spec: BatchSpec) -> Any:
        """Do as ``finish``, for a batch whose items are already the sample."""
        return self.finish(spec.items)

    def prepare(self, spec: BatchSpec) -> Any:
        """Sample and finish a batch."""
        return self.finish(self.sample(spec))

    def _finish_leaf(self, item: Any) -> Any:
        if isinstance(item, LazyFeature):
            if item.name is None or item.name not in self.data:
                raise DGLError(f"No data named {item.name!r} was given to attach_data().")
            feature = self.data[item.name]
            return self.to.read(LazyColumn(feature, as_ids(item.id_, item.name, feature.shape[0])))
        if isinstance(item, DGLGraph):
            gather_marked(item, self.to.sampled_graph(), self.to)
        return self.to.move(item)

    def reads_device(self) -> bool:
        """Say whether batches are made of anything that a GPU may be writing to."""
        columns = [x.pending[0] if isinstance(x, LazyColumn) else x for x in self.inputs()]
        return self.to.zero_copy or any(
            getattr(x, "device", None) == self.to.device for x in columns
        )

    def inputs(self) -> list[Any]:
        """List what batches are made of, so that a change to any of it can be noticed."""
        frames = (*contents(self.graph).node_frames, *contents(self.graph).edge_frames)
        return [
            *contents(self.graph).relations,
            *[column for frame in frames for column in frame.columns.values()],
            *[getattr(feature, "tensor", feature) for feature in self.data.values()],
            # A user's sampler may well change its own fields as it works.
            *(
                {} if is_declared_by_user(self.sampler) else getattr(self.sampler, "__dict__", {})
            ).values(),
        ]
