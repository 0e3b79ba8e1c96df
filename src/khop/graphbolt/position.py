"""Where a pipeline stands, with all the keys that its parts drew when they were made."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from khop import rng
from khop.errors import DGLError
from khop.graphbolt.item_samplers import ItemSampler
from khop.loading.position import Position, batch_layout
from khop.structure.checked import as_count

_GENERATOR = ("generator_root", "generator_keys", "generator_processes")


class PipelinePosition(Position):
    """Unlike other loaders, a pipeline takes a new root from khop's generator for each pass.

    Attributes:
        steps_before: The number of batches in all earlier passes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps_before = self._order = 0

    def _draw_root(self) -> None:
        self.root = rng.next_key()

    def finish(self) -> None:
        """Move to the start of the next pass."""
        self.steps_before += self.batch
        super().finish()

    def remaining(self, source: Iterable[Any]) -> Iterator[Any]:
        """Return the batches of ``source`` that this pass has yet to hand out."""
        if (items := _item_sampler(source)) is not None:
            if self.batch:
                items._epoch = self._order
            self._order = items._epoch
            if source is items and type(items).__iter__ is ItemSampler.__iter__:
                return items._batches(self.batch)
        return itertools.islice(source, self.batch, None)

    def saved(self, source: Iterable[Any], stages: Sequence[Any]) -> dict[str, int]:
        """Return the position, the keys of the ``stages`` and of their ``source``, as integers."""
        items = _item_sampler(source)
        state = self._fields() | _layout(items, stages) | {"steps_before": self.steps_before}
        if items is not None:
            state |= {"seed": items._seed, "order": self._order if self.batch else items._epoch}
        state |= {name: stage._root for name, stage in _keyed(stages).items()}
        return state | dict(zip(_GENERATOR, rng.get_state() or (), strict=False))

    def load(self, state: Mapping[str, Any], source: Iterable[Any], stages: Sequence[Any]) -> None:
        """Undo ``saved``."""
        items, keyed = _item_sampler(source), _keyed(stages)
        names = ["steps_before", *keyed, *(["seed", "order"] if items is not None else [])]
        if lacking := [name for name in names if not isinstance(state.get(name), int)]:
            raise DGLError(f"This is not the state of such a pipeline: it lacks {lacking}.")
        self.load_state_dict(state, _layout(items, stages))
        self.steps_before = as_count(state["steps_before"], "steps_before")
        if items is not None:
            items._seed, items._epoch = state["seed"], as_count(state["order"], "order")
            self._order = items._epoch
        for name, stage in keyed.items():
            stage._root = as_count(state[name], name)
        if _GENERATOR[0] in state:
            rng.set_state([as_count(state.get(name), name) for name in _GENERATOR])


def _item_sampler(source: Any) -> ItemSampler | None:
    while not isinstance(source, ItemSampler | None):
        source = getattr(source, "__dict__", {}).get("datapipe")
    return source


def _keyed(stages: Sequence[Any]) -> dict[str, Any]:
    owners = (getattr(stage, "_owner", None) for stage in stages)
    return {f"stage_{at}": owner for at, owner in enumerate(owners) if hasattr(owner, "_root")}


def _layout(items: ItemSampler | None, stages: Sequence[Any]) -> dict[str, int]:
    if items is None:
        return {"stages": len(stages)}
    batches = batch_layout(
        len(items._item_set), items._batch_size, items._shuffle, items._drop_last
    )
    return {"stages": len(stages), **batches, "ranks": getattr(items, "_world_size", 1)}
