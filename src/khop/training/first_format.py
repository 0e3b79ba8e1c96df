"""Runs of format version 1, whose network had an encoder for each column.

Those encoders were linear and added up, so their weights side by side are one ``Mixer``.
"""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from khop.training.columns import as_words, shuffled_sample
from khop.training.encoder import DERIVED, NAMES, Column, Encoder, fit_numbers
from khop.training.labels import Classes
from khop.training.messages import MessageGraph
from khop.training.plan import Plan
from khop.training.source import Source
from khop.training.summaries import DEGREE
from khop.training.targets import read_targets

_DEGREE = {"name": DEGREE, "is_coded": False}


def upgraded(plan: Plan, source: Source, weights: Mapping[str, Tensor], spare: Path) -> Plan:
    """Complete the plan of a run on ``source``. Its scalers stand in ``weights``, if it has any."""
    options = plan.options
    options = dataclasses.replace(options, metric="accuracy" if options.label else "mrr")
    if options.label:
        options = dataclasses.replace(options, label_kind=Classes.kind)
        plan = dataclasses.replace(
            plan, label=read_targets(source.nodes, source.rows, options, None).label
        )
    if options.model == "rgcn":
        names = source.relation and as_words(source.edges.names(source.relation)).to_pylist()
        plan = dataclasses.replace(plan, relation=source.relation, relations=names or [])
    columns, sample = [], shuffled_sample(source.rows)
    for place, stored in enumerate([*(plan.first_columns or ()), _DEGREE]):
        name = str(stored["name"])
        if stored is _DEGREE:
            kind, table = DERIVED, MessageGraph(source, plan.recipe(True), spare).summaries[0]
        else:
            kind, table = source.nodes.kinds[name], source.nodes.columns[name]
        if stored["is_coded"]:
            words = as_words(source.nodes.names(name)).to_pylist()
            columns.append(Column(name, kind, NAMES, table[sample[:1]].numel(), vocabulary=words))
            continue
        keys = {role: f"encoders.{place}.{role}" for role in ("center", "scale")}
        scaler: Any = {role: weights[key].tolist() for role, key in keys.items() if key in weights}
        columns.append(
            dataclasses.replace(fit_numbers(name, kind, table, sample), has_gaps=True, **scaler)
        )
    return dataclasses.replace(plan, options=options, encoders=[Encoder(columns, None, True)])


def _is_first(state: Mapping[str, Any]) -> bool:
    return any(name.startswith("encoders.") for name in state)


def _own_names(encoder: Encoder) -> list[list[str]]:
    """Return the names of each column's parameters, in the order that its optimiser had them."""
    return [
        [
            f"encoders.{place}.{x}"
            for x in (
                ("gap", "linear.weight", "linear.bias")
                if column.is_numeric
                else ("vectors.weight",)
            )
        ]
        for place, column in enumerate(encoder.columns)
    ]


def _joined(
    encoder: Encoder, state: Mapping[str, Tensor], add: Callable[..., Tensor]
) -> dict[str, Tensor]:
    own = [[state[name] for name in names] for names in _own_names(encoder)]
    numeric, coded = ([x for x in own if len(x) == count] for count in (3, 1))
    joined = {name: x for name, x in state.items() if not name.startswith("encoders.")}
    joined["mixer.linear.weight"] = torch.cat(
        [x for gap, weight, _ in numeric for x in (weight, gap[:, None])], 1
    )
    joined["mixer.linear.bias"] = add(torch.stack([bias for *_, bias in numeric]), 0)
    if coded:
        joined["mixer.table"] = torch.cat([coded[0][0][:1], *(table[1:] for (table,) in coded)])
    return joined


def network_state(encoder: Encoder, state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Return a network's stored ``state`` in today's form."""
    return _joined(encoder, state, torch.sum) if _is_first(state) else state


def optimizer_state(
    encoder: Encoder, network: nn.Module, weights: Mapping[str, Any], state: Any
) -> Any:
    """Return the ``state`` of Adam, which was stored with ``weights``, in today's form."""
    if not _is_first(weights):
        return state
    names = [name for name, _ in network.named_parameters()]
    earlier = [*sum(_own_names(encoder), []), *(x for x in names if not x.startswith("mixer."))]  # noqa: RUF017
    by_name = {earlier[int(place)]: moments for place, moments in state["state"].items()}
    moved: dict[int, Any] = {}
    if by_name:
        # All columns' biases had the same gradients, and so the same moments.
        first, second = (
            _joined(encoder, {name: own[key] for name, own in by_name.items()}, torch.mean)
            for key in ("exp_avg", "exp_avg_sq")
        )
        step = by_name["head.weight"]["step"]
        for place, name in enumerate(names):
            moved[place] = {
                "step": step.clone(),
                "exp_avg": first[name],
                "exp_avg_sq": second[name],
            }
    return {
        "state": moved,
        "param_groups": [state["param_groups"][0] | {"params": [*range(len(names))]}],
    }
