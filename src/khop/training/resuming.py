"""What a run takes over from an earlier one, which it resumes or starts from."""

import dataclasses
from typing import Any

from khop.errors import DGLError
from khop.tables.cells import parse_time
from khop.tables.naming import normal_name
from khop.training.options import CHANGEABLE, Invocation, flag
from khop.training.plan import Plan
from khop.training.run_folder import RunFolder

# What a run that starts from another may choose anew.
_FREE = ("split", "metric", "until", "top", "fanout", "batch_size", "learning_rate")
_NAMES = ("label", "split", "at", "of")


def is_resumed(invocation: Invocation) -> bool:
    """Say whether an earlier run goes on. Raise if anything would be overwritten unasked."""
    run = RunFolder(invocation.out)
    if invocation.resume and invocation.overwrite:
        raise DGLError("Give either --resume or --overwrite.")
    if invocation.start_from and invocation.start_from.resolve() == run.path.resolve():
        raise DGLError("--start-from must name another run than --out.")
    if not run.exists():
        run.check_free()
        return False
    if not (invocation.resume or invocation.overwrite):
        raise DGLError(f"{run.path} already holds a run. Pass --resume, or --overwrite.")
    run.plan()
    return invocation.resume


def earlier_plan(invocation: Invocation, resumes: bool) -> Plan | None:
    """Return the plan that this run goes on with, if there is one, with what the user changed."""
    if resumes:
        return _changed(RunFolder(invocation.out).plan(), invocation, CHANGEABLE)
    if invocation.start_from is None:
        return None
    plan = RunFolder(invocation.start_from).plan()
    if not plan.layer:
        raise DGLError(f"{invocation.start_from} has no network to go on from. Train anew instead.")
    options = dataclasses.replace(plan.options, batch_size=None, until=None)
    return _changed(dataclasses.replace(plan, options=options), invocation, (*CHANGEABLE, *_FREE))


def check_same(is_same: bool, title: str, what: str) -> None:
    """Raise unless a resumed run is given the data that it began with."""
    if not is_same:
        raise DGLError(
            f"{title} does not hold the {what} that this run was trained on. To train on with it, "
            "name the run with --start-from, and another --out."
        )


def _changed(plan: Plan, invocation: Invocation, free: tuple[str, ...]) -> Plan:
    changes: dict[str, Any] = {}
    for name, value in invocation.chosen.items():
        stored = getattr(plan.options, name)
        if name in _NAMES and stored and normal_name(value) == normal_name(stored):
            continue
        if name == "until" and stored and parse_time(value) == parse_time(stored):
            continue
        if name not in free and value != stored:
            raise DGLError(f"The run began with {flag(name)} {stored}, which cannot be {value}.")
        changes[name] = value
    options = dataclasses.replace(plan.options, **changes)
    return dataclasses.replace(plan, graph=invocation.graph, options=options)
