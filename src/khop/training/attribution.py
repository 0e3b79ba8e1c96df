"""Which inputs move a model's answers. An input is taken away by setting it to what is typical."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from khop.training.blend import Candidate
from khop.training.encoder import DERIVED, Encoder, Inputs
from khop.training.explanation import strongest
from khop.training.plan import Plan
from khop.training.summaries import COUNTS
from khop.training.view import Reach, Surroundings, View

KNOWN, LEARNT = "known labels", "learnt embedding"
_SAMPLED_ITEMS, _SAMPLED_FANOUT = 128, 6


class Items(Protocol):
    """What is needed here of a ``GraphTask``."""

    plan: Plan
    view: View

    def ends(self, items: Tensor) -> Tensor:
        """Return the nodes (B, arity) of ``items``."""

    def own(self, items: Tensor, reach: Reach) -> Inputs | None:
        """Return the inputs that ``items`` have besides those of their nodes."""

    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        """Return the place in ``answer`` (outputs,) to explain, its unit, and what it is."""


class Part(NamedTuple):
    """One input: a ``column`` of the nodes' or the items' encoder, ``KNOWN`` or ``LEARNT``."""

    name: str
    of_items: bool
    column: int


def parts_of(task: Items, inputs: Inputs) -> list[Part]:
    """List the inputs, in the user's names."""
    parts = []
    for side, encoder in enumerate(task.plan.encoders):
        for place, column in enumerate(encoder.columns):
            is_summary = column.kind == DERIVED and column.name not in COUNTS
            parts.append(
                Part(
                    f"{column.name} of its edges" if is_summary else column.name, bool(side), place
                )
            )
    extra = [KNOWN] * bool(inputs.known.shape[1]) + [LEARNT] * (inputs.learnt is not None)
    return parts + [Part(name, False, -2 if name == KNOWN else -1) for name in extra]


def _masked(encoder: Encoder, inputs: Inputs, is_kept: Tensor) -> Inputs:
    """Keep the columns ``is_kept`` (K or 1, C + 2), of which the last two are known and learnt."""
    is_kept = is_kept.to(inputs.numbers.device)
    numbers, tokens = (
        is_kept[:, owners] for owners in (encoder.number_owners, encoder.token_owners)
    )
    learnt = None if inputs.learnt is None else inputs.learnt * is_kept[:, -1:]
    return Inputs(
        inputs.numbers * numbers, inputs.tokens * tokens, inputs.known * is_kept[:, -2:-1], learnt
    )


class Trial:
    """Asks ``model`` about ``items`` again and again, with some inputs taken away.

    Attributes:
        near: The items' nodes and all in reach, S in number.
        parts: The inputs.
    """

    def __init__(self, task: Items, model: Candidate, items: Tensor, near: Surroundings) -> None:
        self._task, self._model, self._items, self.near = task, model, items, near
        self._inputs, self.parts = near.inputs, parts_of(task, near.inputs)

    def everything(self) -> tuple[Tensor, Tensor]:
        """Return the masks (S, C + 2) of the nodes' inputs and (1, C' + 2) of the items'."""
        first, last = (len(self._task.plan.encoders[side].columns) + 2 for side in (0, -1))
        return torch.ones(len(self.near.nodes), first).bool(), torch.ones(1, last).bool()

    def answers(self, of_nodes: Tensor, of_items: Tensor) -> Tensor:
        """Return the answers (B, outputs) with just the inputs that two such masks keep."""
        task, near, encoders = self._task, self.near, self._task.plan.encoders
        near.inputs = _masked(encoders[0], self._inputs, of_nodes)
        own = task.own(self._items, near)
        own = own and _masked(encoders[-1], own, of_items)
        return self._model.answering(near)(task.ends(self._items), own)


def importances(task: Items, model: Candidate, items: Tensor) -> dict[str, float]:
    """Return, by input, how far answers move on average without it. The strongest come first."""
    items = items[:: max(len(items) // _SAMPLED_ITEMS, 1)]
    near = Surroundings(task.view, task.ends(items).flatten(), [_SAMPLED_FANOUT] * model.hops)
    trial = Trial(task, model, items, near)
    usual = trial.answers(*trial.everything())

    def effect(group: list[int]) -> float:
        masks = trial.everything()
        for part in map(trial.parts.__getitem__, group):
            masks[part.of_items][:, part.column] = False
        return float((trial.answers(*masks) - usual).abs().amax(1).mean())

    found, unit = strongest(range(len(trial.parts)), effect), task.explained(usual[0])[1]
    return {trial.parts[x].name: unit * found[x] for x in sorted(found, key=lambda x: -found[x])}
