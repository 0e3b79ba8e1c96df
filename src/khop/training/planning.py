"""From what the user asked for to a task with its plan: fresh, resumed, or going on from a run."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.distributed import get_num_client
from khop.errors import DGLError
from khop.tables.naming import normal_name
from khop.training import choosing, first_format
from khop.training.columns import as_words, shuffled_sample
from khop.training.encoder import DERIVED, Encoder, fit_column, fit_numbers
from khop.training.loop import WHOLE_BATCHES
from khop.training.messages import MessageGraph
from khop.training.options import CHANGEABLE, Invocation, Options, flag
from khop.training.plan import Plan
from khop.training.report import listed
from khop.training.run_folder import NODES, WEIGHTS, RunFolder
from khop.training.source import Side, Source
from khop.training.splits import TRAIN, UNLABELLED, looks_like_split
from khop.training.summaries import BETWEEN, DEGREE, DIRECTED_DEGREES, EdgesBetween
from khop.training.targets import Targets, choose_metric, read_targets
from khop.training.tasks import TASKS, Task
from khop.training.view import View

_STEPS_PER_EPOCH, _SMALLEST_BATCH = 32, 16
# A graph within all of these is trained on whole.
_MOST_WHOLE_NODES, _MOST_WHOLE_EDGES, _MOST_WHOLE_ITEMS = 50_000, 3_000_000, 200_000
_MOST_KNOWN_OUTPUTS = 64
_MOST_BINS, _ROWS_PER_BIN = 24, 200
# What a run that goes on from another may choose anew.
_FREE = (*CHANGEABLE, "split", "metric", "fanout", "batch_size", "learning_rate", "seed")


class Start(NamedTuple):
    """The ``weights`` of an earlier run, in which the nodes had ``places`` (N,), or -1."""

    weights: dict[str, Tensor]
    places: Tensor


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


def fresh_task(invocation: Invocation, source: Source, device: torch.device) -> Task:
    """With all ranks, choose the task, the label and the inputs that the user has left open."""
    options = _with_task(Options(**invocation.chosen), source)
    choosing.check_named(source, options)
    labelled = TASKS[str(options.task)].labelled(source)
    targets = labelled and read_targets(*labelled, options, None)
    options = dataclasses.replace(options, metric=_metric(targets, options))
    on_nodes, on_edges = (
        targets if labelled and labelled[0] is x else None for x in (source.nodes, source.edges)
    )
    samples = [shuffled_sample(source.rows)]
    chosen = [choosing.choose_columns(source.nodes, samples[0], options, on_nodes)]
    summaries, left_out = choosing.choose_summaries(source.edges, options, on_edges)
    if labelled and on_edges:
        samples.append(shuffled_sample(labelled[1]))
        chosen.append(choosing.choose_columns(source.edges, samples[1], options, on_edges))
        summaries, left_out = (
            [x for x in summaries if x.column in chosen[1].forms],
            chosen[1].left_out,
        )
    layer = {"auto": "rgcn" if source.relation else "sage", "trees": None}.get(
        options.model, options.model
    )
    names = source.relation and as_words(source.edges.names(source.relation)).to_pylist()
    plan = Plan(invocation.graph, source.digest, options, targets and targets.label, layer)
    plan = dataclasses.replace(
        plan,
        reads_known=targets is not None and targets.label.outputs <= _MOST_KNOWN_OUTPUTS,
        relation=source.relation if layer == "rgcn" else None,
        relations=names or [] if layer == "rgcn" else None,
        summaries=summaries,
        left_out=chosen[0].left_out | left_out,
    )
    messages = MessageGraph(source, plan.recipe(True), invocation.out)
    sides = zip((source.nodes, source.edges), chosen, samples, strict=False)
    encoders = [_fitted(side, own.forms, sample, options) for side, own, sample in sides]
    if options.text_encoder and not any(x.sentence_model for x in encoders):
        raise DGLError("--text-encoder has no text to read. Name a column of text with --text.")
    if options.embeddings is None:
        options = dataclasses.replace(options, embeddings=_wants_embeddings(plan, encoders[0]))
    derived = zip(
        (DEGREE, DIRECTED_DEGREES, *(x.column for x in summaries)), messages.summaries, strict=True
    )
    encoders[0].columns.extend(fit_numbers(name, DERIVED, x, samples[0]) for name, x in derived)
    if on_edges:
        encoders[1].columns.append(fit_numbers(BETWEEN, DERIVED, EdgesBetween(source), samples[1]))
    plan = dataclasses.replace(plan, options=options, encoders=encoders)
    return _sized(_task(plan, messages, targets, invocation, device), invocation, is_new=True)


def resumed_task(invocation: Invocation, source: Source, device: torch.device) -> Task:
    """With all ranks, return the stored task, with what may change in it."""
    run = RunFolder(invocation.out)
    plan = run.plan()
    if plan.digest != source.digest:
        raise DGLError(
            f"{source.title} does not hold the graph that this run was trained on. To train on with "
            "it, name the run with --start-from, and another --out."
        )
    plan = _changed(_complete(run, plan, source, invocation.out), invocation, CHANGEABLE)
    labelled = TASKS[str(plan.options.task)].labelled(source)
    targets = labelled and read_targets(*labelled, plan.options, plan.label)
    if targets is not None and run.has(NODES) and labelled and labelled[0] is source.nodes:
        targets = targets._replace(splits=run.tensors(NODES)["split"][source.rows])
    return _task(
        plan, MessageGraph(source, plan.recipe(True), invocation.out), targets, invocation, device
    )


def continued_task(invocation: Invocation, source: Source, device: torch.device) -> Task:
    """With all ranks, return the task of the run ``start_from`` on this graph."""
    run = RunFolder(Path(str(invocation.start_from)))
    if not (plan := run.plan()).layer:
        raise DGLError(f"{run.path} has only trees, which cannot go on. Train anew instead.")
    if not plan.encoders and plan.digest != source.digest:
        raise DGLError(f"{run.path} is of format version 1. Call it once with --resume first.")
    plan = _complete(run, plan, source, invocation.out)
    plan = dataclasses.replace(
        plan, digest=source.digest, options=dataclasses.replace(plan.options, batch_size=None)
    )
    plan = _changed(plan, invocation, _FREE)
    labelled, targets, options = TASKS[str(plan.options.task)].labelled(source), None, plan.options
    if labelled:
        split = options.split and labelled[0].find(options.split)
        options = dataclasses.replace(
            options, label=labelled[0].find(str(options.label)), split=split
        )
        targets = read_targets(*labelled, options, plan.label)
        if split is None and labelled[0] is source.nodes and run.has(NODES):
            targets = _with_earlier_splits(
                targets, run.tensors(NODES)["split"], _places(run, source)
            )
    plan = dataclasses.replace(
        plan, options=dataclasses.replace(options, metric=_metric(targets, options))
    )
    messages = MessageGraph(source, plan.recipe(True), invocation.out)
    return _sized(_task(plan, messages, targets, invocation, device), invocation, is_new=False)


def start_of(invocation: Invocation, source: Source) -> Start | None:
    """With all ranks, return what the network starts from, if not from nothing."""
    run = invocation.start_from and RunFolder(invocation.start_from)
    return run and Start(run.tensors(WEIGHTS), _places(run, source))


def _places(run: RunFolder, source: Source) -> Tensor:
    return source.rows if run.plan().digest == source.digest else source.places_among(run.ids())


def _with_earlier_splits(targets: Targets, earlier: Tensor, places: Tensor) -> Targets:
    """Keep each node in its earlier split, or what was once trained on would now be tested."""
    kept = earlier[places].masked_fill(places < 0, UNLABELLED)
    is_kept = (kept != UNLABELLED) & (targets.splits != UNLABELLED)
    return targets._replace(splits=kept.where(is_kept, targets.splits))


def _complete(run: RunFolder, plan: Plan, source: Source, spare: Path) -> Plan:
    if plan.encoders:
        return plan
    return first_format.upgraded(
        plan, source, run.tensors(WEIGHTS) if run.has(WEIGHTS) else {}, spare
    )


def _changed(plan: Plan, invocation: Invocation, free: tuple[str, ...]) -> Plan:
    chosen: dict[str, Any] = dict(invocation.chosen)
    chosen |= {name: normal_name(chosen[name]) for name in ("label", "split") if name in chosen}
    for name, value in chosen.items():
        if name not in free and value != (stored := getattr(plan.options, name)):
            raise DGLError(f"The run began with {flag(name)} {stored}, which cannot be {value}.")
    return dataclasses.replace(
        plan, graph=invocation.graph, options=dataclasses.replace(plan.options, **chosen)
    )


def _task(
    plan: Plan,
    messages: MessageGraph,
    targets: Targets | None,
    invocation: Invocation,
    device: torch.device,
) -> Task:
    view = View(messages, plan.encoders[0], device)
    # Cooperation is for sharing the work of fetching, which a copy at each rank would not need.
    if not (invocation.cooperative and get_num_client() > 1):
        view.settle()
    task = TASKS[str(plan.options.task)](plan, view)
    task.prepare(targets, invocation.cooperative)
    return task


def _sized(task: Task, invocation: Invocation, is_new: bool) -> Task:
    """Choose between the whole graph and mini-batches, and their size."""
    plan, count = task.plan, task.counts[TRAIN]
    is_whole = (
        plan.label is not None
        and not {"fanout", "batch_size"} & {*invocation.chosen}
        and task.source.num_nodes <= _MOST_WHOLE_NODES
        and task.view.messages.num_edges <= _MOST_WHOLE_EDGES
        and count <= _MOST_WHOLE_ITEMS
    )
    usual = min(max(count // _STEPS_PER_EPOCH, _SMALLEST_BATCH), task.largest_batch)
    size = plan.options.batch_size or (-(-count // WHOLE_BATCHES) if is_whole else usual)
    options = dataclasses.replace(plan.options, batch_size=size)
    task.plan = dataclasses.replace(plan, options=options, is_whole=is_whole)
    if is_new:
        bins = min(count // _ROWS_PER_BIN, _MOST_BINS)
        task.plan = dataclasses.replace(task.plan, is_rich=is_whole, bins=bins)
    return task


def _fitted(side: Side, forms: dict[str, str], sample: Tensor, options: Options) -> Encoder:
    columns = [
        fit_column(side, name, form, sample, options.text_encoder) for name, form in forms.items()
    ]
    has_sentences = any(column.is_numeric and column.kind == "category" for column in columns)
    return Encoder(columns, options.text_encoder if has_sentences else None)


def _wants_embeddings(plan: Plan, encoder: Encoder) -> bool:
    has_vectors = any(column.kind in ("vector", "set") for column in encoder.columns)
    return bool(plan.layer) and not has_vectors and (plan.label is None or not encoder.columns)


def _metric(targets: Targets | None, options: Options) -> str:
    if targets is not None:
        return choose_metric(targets, options.metric)
    if options.metric not in (None, "mrr"):
        raise DGLError("For links, --metric is mrr.")
    return "mrr"


def _with_task(options: Options, source: Source) -> Options:
    """Return the options with their task, label and split, where the graph tells those."""
    sides = {"node": source.nodes, "edge": source.edges}
    found = {
        task: next(
            (
                x
                for x, kind in side.kinds.items()
                if (x == normal_name(options.label) if options.label else kind == "label")
            ),
            None,
        )
        for task, side in sides.items()
    }
    task = options.task or next((x for x in sides if found[x]), "node" if options.label else "link")
    if task == "link":
        for name in ("label", "label_kind", "split", "unlabelled"):
            if getattr(options, name):
                raise DGLError(
                    f"{flag(name)} belongs to the node task or the edge task, which need a label."
                )
        if options.model == "trees":
            raise DGLError("--model trees needs a label.")
        return dataclasses.replace(options, task=task)
    side = sides[task]
    label = side.find(options.label) if options.label else found[task]
    if label is None:
        raise DGLError(
            f"The {task} task needs a --label column; the {task}s' columns: {listed(list(side.kinds), 30)}."
        )
    barred = {label, *map(normal_name, (*options.ignore, *options.use))}
    likely = [name for name in side.kinds if name not in barred and looks_like_split(side, name)]
    split = side.find(options.split) if options.split else likely[0] if len(likely) == 1 else None
    if split == label:
        raise DGLError(f"The column {label!r} cannot be both the label and the split.")
    return dataclasses.replace(options, task=task, label=label, split=split)
