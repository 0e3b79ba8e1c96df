"""From what the user asked for to a plan: fresh with its defaults filled in, or resumed."""

import dataclasses
from typing import Any

from khop.errors import DGLError
from khop.training.columns import choose_columns
from khop.training.labels import Labels, read_labels
from khop.training.options import CHANGEABLE, Invocation, Options, flag
from khop.training.report import Report, listed
from khop.training.run_folder import RunFolder, RunPlan
from khop.training.source import Source


def is_resumed(invocation: Invocation) -> bool:
    """Say whether an earlier run goes on. Raise if anything would be overwritten unasked."""
    run = RunFolder(invocation.out)
    if invocation.resume and invocation.overwrite:
        raise DGLError("Give either --resume or --overwrite.")
    if not run.exists():
        run.check_free()
        return False
    if not (invocation.resume or invocation.overwrite):
        raise DGLError(f"{run.path} already holds a run. Pass --resume, or --overwrite.")
    run.plan()
    return invocation.resume


def fresh_plan(
    invocation: Invocation, source: Source, report: Report
) -> tuple[RunPlan, Labels | None]:
    """Choose the task, the label and the inputs that the user has left open."""
    options = Options(**invocation.chosen)
    label = _label(options, source)
    options = dataclasses.replace(options, label=label, task="node" if label else "link")
    labels = labels_of(source, options)
    columns, left_out = choose_columns(source, options, labels and labels.classes)
    if options.embeddings is None:
        has_vectors = any(source.kinds[column.name] in ("vector", "set") for column in columns)
        wanted = not has_vectors and (label is None or not columns)
        options = dataclasses.replace(options, embeddings=wanted)
    inputs = [column.name for column in columns] + ["an embedding"] * bool(options.embeddings)
    report.say(f"Inputs of each node: {listed([*inputs, 'its degree'])}")
    if left_out:
        reasons = [f"{name} ({reason})" for name, reason in left_out.items()]
        report.say(f"Left out, unless named with --use: {listed(reasons)}")
    return RunPlan(invocation.graph, source.digest, options, columns), labels


def resumed_plan(invocation: Invocation, source: Source) -> tuple[RunPlan, Labels | None]:
    """Return the stored plan, with what may change in it."""
    plan, chosen = RunFolder(invocation.out).plan(), dict(invocation.chosen)
    check_same_graph(plan, source)
    if "label" in chosen:
        chosen["label"] = source.column(chosen["label"])
    changes: dict[str, Any] = {name: chosen.pop(name) for name in CHANGEABLE if name in chosen}
    for name, value in chosen.items():
        if value != (stored := getattr(plan.options, name)):
            raise DGLError(f"The run began with {flag(name)} {stored}, which cannot be {value}.")
    options = dataclasses.replace(plan.options, **changes)
    return plan._replace(graph=invocation.graph, options=options), labels_of(source, options)


def check_same_graph(plan: RunPlan, source: Source) -> None:
    """Raise unless ``source`` is the graph of the plan, whole or in parts."""
    if plan.digest != source.digest:
        raise DGLError(f"{source.path} does not hold the graph that this run was trained on.")


def labels_of(source: Source, options: Options) -> Labels | None:
    """Read the labels of a node task."""
    if options.label is None:
        return None
    return read_labels(source, source.column(options.label), options.unlabelled, options.seed)


def _label(options: Options, source: Source) -> str | None:
    marked = next((name for name, kind in source.kinds.items() if kind == "label"), None)
    label = source.column(options.label) if options.label else marked
    if options.task == "link" or (label is None and options.task is None):
        if options.label or options.unlabelled:
            raise DGLError("--label and --unlabelled belong to the node task.")
        return None
    if label is None:
        known = listed(list(source.kinds), 30)
        raise DGLError(f"The node task needs a --label column; the nodes' columns: {known}.")
    return label
