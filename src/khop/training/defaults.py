"""What a run chooses where the user has not."""

import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import Any

from khop.errors import DGLError, DGLWarning
from khop.training import boosting
from khop.training.labels import Label
from khop.training.options import BASELINES, Options, refuse
from khop.training.report import listed
from khop.training.source import Side, Source
from khop.training.splits import looks_like_split

_STEPS_PER_EPOCH, _SMALLEST_BATCH = 32, 16
TIME_NAME = re.compile(r"(time_?stamp|time|ts|t|day|date|datetime|created(_at)?|unix_?time)")


def usual_batch_size(count: int, largest: int) -> int:
    """Return the size of a batch of ``count`` training items."""
    return min(max(count // _STEPS_PER_EPOCH, _SMALLEST_BATCH), largest)


def layer_of(model: str, usual: str) -> str | None:
    """Return the kind of layer that ``--model`` asks for, if it asks for a network."""
    return usual if model == "auto" else None if model in BASELINES else model


def trees_for(label: Label, model: str, has_room: bool = True) -> list[str]:
    """Return the baselines of a label: trees, if ``--model`` allows and they can be grown."""
    if model in BASELINES and model != boosting.NAME:
        raise DGLError(f"--model {model} is for links, not for a label.")
    if model not in ("auto", boosting.NAME):
        return []
    if label.outputs <= boosting.MOST_OUTPUTS and has_room:
        return [boosting.NAME]
    reason = f"they take at most {boosting.MOST_OUTPUTS} classes or tags"
    reason = reason if has_room else "their inputs do not fit in memory"
    if model != "auto":
        raise DGLError(f"This run can have no trees: {reason}.")
    warnings.warn(f"No trees are grown: {reason}.", DGLWarning, 1)
    return []


def split_of(side: Side, options: Options, label: str) -> str | None:
    """Return the column of the user's split: the one named, or the only one that looks like it."""
    barred = {label, *map(side.stored_name, (*options.ignore, *options.use))}
    likely = [name for name in side.kinds if name not in barred and looks_like_split(side, name)]
    split = side.find(options.split) if options.split else likely[0] if len(likely) == 1 else None
    if split == label:
        raise DGLError(f"The column {label!r} cannot be both the label and the split.")
    return split


def _holds_times(side: Side, name: str) -> bool:
    kind = side.kinds[name]
    return kind == "time" or (kind == "number" and bool(TIME_NAME.fullmatch(name)))


def _time_of(edges: Side, options: Options) -> str | None:
    if options.at is not None:
        if edges.kinds[at := edges.find(options.at)] not in ("time", "number"):
            raise DGLError(f"--at names {at!r}, which holds neither times nor numbers.")
        return at
    barred = {*map(edges.stored_name, (*options.ignore, *options.use))}
    likely = [name for name in edges.kinds if name not in barred and _holds_times(edges, name)]
    if len(likely) > 1:
        raise DGLError(f"The edges have several times: {listed(likely)}. Name one with --at.")
    return likely[0] if likely else None


def with_task(chosen: Mapping[str, Any], source: Source) -> Options:
    """Return the options with their task, label, split and time, where the graph tells those."""
    options, sides = Options(**chosen), {"node": source.nodes, "edge": source.edges}

    def label_in(side: Side) -> str | None:
        if options.label:
            return side.stored_name(options.label)
        return next((name for name, kind in side.kinds.items() if kind == "label"), None)

    usual = "node" if options.label else "link"
    task = options.task or next((task for task in sides if label_in(sides[task])), usual)
    if task == "link":
        owner = "the node task or the edge task, which need a label"
        refuse(chosen, ("label", "label_kind", "unlabelled"), owner)
        if options.model == boosting.NAME:
            raise DGLError("--model trees needs a label.")
        if (split := split_of(source.edges, options, "")) is not None:
            refuse(chosen, ("at",), f"a split by time, but the column {split!r} gives one")
        at = None if split else _time_of(source.edges, options)
        return dataclasses.replace(options, task=task, split=split, at=at)
    refuse(chosen, ("top",), "the link task")
    refuse(chosen, ("at",), "the link task, or to a label in a database")
    side = sides[task]
    if (label := side.find(options.label) if options.label else label_in(side)) is None:
        known = listed(list(side.kinds), 30)
        raise DGLError(f"The {task} task needs a --label column; the {task}s' columns: {known}.")
    return dataclasses.replace(
        options, task=task, label=label, split=split_of(side, options, label)
    )
