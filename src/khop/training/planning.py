"""From what the user asked for to a task on a graph: fresh, resumed, or going on from a run."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from khop.distributed import get_num_client
from khop.errors import DGLError
from khop.runtime.limits import fits_in_memory
from khop.tables.naming import normal_name
from khop.training import choosing, first_format, team
from khop.training.columns import as_words, shuffled_sample
from khop.training.defaults import layer_of, trees_for, usual_batch_size, with_task
from khop.training.encoder import DERIVED, Encoder, fit_encoder, fit_numbers
from khop.training.flattening import TYPE_COLUMN, open_source
from khop.training.loop import WHOLE_BATCHES
from khop.training.messages import MessageGraph
from khop.training.options import BASELINES, LINK_METRICS, Invocation, Options, refuse
from khop.training.plan import Plan
from khop.training.ranking import baselines
from khop.training.recipe import time_cuts
from khop.training.report import Report
from khop.training.resuming import check_same
from khop.training.run_folder import NODES, WEIGHTS, RunFolder
from khop.training.source import Source
from khop.training.splits import TRAIN, UNLABELLED
from khop.training.summaries import BETWEEN, DEGREE, DIRECTED_DEGREES, EdgesBetween
from khop.training.targets import Targets, choose_metric, read_targets
from khop.training.tasks import TASKS, GraphTask
from khop.training.view import View

# A graph within all of these is trained on whole.
_MOST_WHOLE_NODES, _MOST_WHOLE_EDGES, _MOST_WHOLE_ITEMS = 50_000, 3_000_000, 200_000
# The known labels are a dense table, with a row for each node.
_MOST_KNOWN_OUTPUTS, _MOST_KNOWN_VALUES = 64, 1 << 28
_MOST_BINS, _ROWS_PER_BIN = 24, 200
# A node's inputs, their four aggregates, the tables of the hop before, and room for the rest.
_TREE_BYTES_PER_INPUT = 4 * (5 + 5) * 2


def planned_task(
    invocation: Invocation,
    earlier: Plan | None,
    is_resumed: bool,
    device: torch.device,
    report: Report,
) -> GraphTask:
    """With all ranks, return the task, which takes over from the ``earlier`` plan, if any."""
    given = {**invocation.chosen, "targets": invocation.targets is not None}
    refuse(given, ("targets", "until", "days"), "a label in a database. See `khop import --schema`")
    options = earlier.options if earlier else Options(**invocation.chosen)
    source = open_source(invocation.graph, options, True, invocation.title, invocation.out, report)
    if earlier is None:
        return _fresh_task(invocation, source, device)
    return (_resumed_task if is_resumed else _continued_task)(invocation, earlier, source, device)


def _fresh_task(invocation: Invocation, source: Source, device: torch.device) -> GraphTask:
    """Choose the task, the label and the inputs that the user has left open."""
    options = with_task(invocation.chosen, source)
    known = [*source.nodes.kinds, *source.edges.kinds, *options.ignore * bool(options.of)]
    choosing.check_named(source.title, [*map(normal_name, known)], options)
    labelled = TASKS[str(options.task)].labelled(source)
    targets = labelled and read_targets(*labelled, options, None)
    options = dataclasses.replace(options, metric=_metric(targets, options, source))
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
    layer = layer_of(options.model, "rgcn" if source.relation else "sage")
    names = source.relation and as_words(source.edges.names(source.relation)).to_pylist()
    plan = Plan(invocation.graph, source.digest, options, targets and targets.label, layer)
    plan = dataclasses.replace(
        plan,
        reads_known=targets is not None and _reads_known(targets.label.outputs, source),
        relation=source.relation if layer == "rgcn" else None,
        relations=names or [] if layer == "rgcn" else None,
        summaries=summaries,
        reading=invocation.reading,
        types=[kind.name for kind in source.types],
        end=int(len(source.types) > 1 and options.label in source.types[1].columns),
        cuts=time_cuts(source, options.at) if options.at else None,
        left_out=chosen[0].left_out | left_out,
    )
    messages = MessageGraph(source, plan.recipe(True), invocation.out)
    sides = zip((source.nodes, source.edges), chosen, samples, strict=False)
    encoders = [
        fit_encoder(side, own.forms, sample, options.text_encoder) for side, own, sample in sides
    ]
    choosing.check_text(encoders, options)
    if options.embeddings is None:
        options = dataclasses.replace(options, embeddings=_wants_embeddings(plan, encoders[0]))
    derived = zip(
        (DEGREE, DIRECTED_DEGREES, *(x.column for x in summaries)), messages.summaries, strict=True
    )
    encoders[0].columns.extend(fit_numbers(name, DERIVED, x, samples[0]) for name, x in derived)
    if on_edges:
        encoders[1].columns.append(fit_numbers(BETWEEN, DERIVED, EdgesBetween(source), samples[1]))
    plan = dataclasses.replace(plan, options=options, encoders=encoders)
    plan = dataclasses.replace(plan, baselines=_baselines(plan, source))
    return _sized(_task(plan, messages, targets, invocation, device), invocation, is_new=True)


def _resumed_task(
    invocation: Invocation, plan: Plan, source: Source, device: torch.device
) -> GraphTask:
    run = RunFolder(invocation.out)
    check_same(plan.digest == source.digest, source.title, "graph")
    plan = _complete(run, plan, source, invocation.out)
    labelled = TASKS[str(plan.options.task)].labelled(source)
    targets = labelled and read_targets(*labelled, plan.options, plan.label)
    if targets is not None and run.has(NODES) and labelled and labelled[0] is source.nodes:
        targets = targets._replace(splits=run.tensors(NODES)["split"][source.rows])
    return _task(
        plan, MessageGraph(source, plan.recipe(True), invocation.out), targets, invocation, device
    )


def _continued_task(
    invocation: Invocation, plan: Plan, source: Source, device: torch.device
) -> GraphTask:
    run = RunFolder(Path(str(invocation.start_from)))
    if not plan.encoders and plan.digest != source.digest:
        raise DGLError(f"{run.path} is of format version 1. Call it once with --resume first.")
    plan = _complete(run, plan, source, invocation.out)
    cuts = time_cuts(source, source.edges.find(plan.options.at)) if plan.options.at else None
    plan = dataclasses.replace(plan, digest=source.digest, cuts=cuts)
    labelled, targets, options = TASKS[str(plan.options.task)].labelled(source), None, plan.options
    if labelled:
        split = options.split and labelled[0].find(options.split)
        options = dataclasses.replace(
            options, label=labelled[0].find(str(options.label)), split=split
        )
        targets = read_targets(*labelled, options, plan.label)
        if split is None and labelled[0] is source.nodes and run.has(NODES):
            targets = _with_earlier_splits(
                targets, run.tensors(NODES)["split"], run.places_of(source)
            )
    plan = dataclasses.replace(
        plan, options=dataclasses.replace(options, metric=_metric(targets, options, source))
    )
    messages = MessageGraph(source, plan.recipe(True), invocation.out)
    return _sized(_task(plan, messages, targets, invocation, device), invocation, is_new=False)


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


def _task(
    plan: Plan,
    messages: MessageGraph,
    targets: Targets | None,
    invocation: Invocation,
    device: torch.device,
) -> GraphTask:
    view = View(messages, plan.encoders[0], device)
    # Cooperation is for sharing the work of fetching, which a copy at each rank would not need.
    if not (invocation.cooperative and get_num_client() > 1):
        view.settle()
    task = TASKS[str(plan.options.task)](plan, view)
    task.prepare(targets, invocation.cooperative)
    return task


def _sized(task: GraphTask, invocation: Invocation, is_new: bool) -> GraphTask:
    """Choose between the whole graph and mini-batches, and their size."""
    plan, count = task.plan, task.counts[TRAIN]
    is_whole = (
        plan.label is not None
        and not {"fanout", "batch_size"} & {*invocation.chosen}
        and task.source.num_nodes <= _MOST_WHOLE_NODES
        and task.view.messages.num_edges <= _MOST_WHOLE_EDGES
        and count <= _MOST_WHOLE_ITEMS
    )
    usual = usual_batch_size(count, task.largest_batch)
    size = plan.options.batch_size or (-(-count // WHOLE_BATCHES) if is_whole else usual)
    options = dataclasses.replace(plan.options, batch_size=size)
    task.plan = dataclasses.replace(plan, options=options, is_whole=is_whole)
    if is_new:
        bins = min(count // _ROWS_PER_BIN, _MOST_BINS)
        task.plan = dataclasses.replace(task.plan, is_rich=is_whole, bins=bins)
    return task


def _reads_known(outputs: int, source: Source) -> bool:
    return outputs <= _MOST_KNOWN_OUTPUTS and (outputs + 1) * source.num_nodes <= _MOST_KNOWN_VALUES


def _wants_embeddings(plan: Plan, encoder: Encoder) -> bool:
    kinds = [column.kind for column in encoder.columns if column.name != TYPE_COLUMN]
    has_vectors = bool({"vector", "set"} & {*kinds})
    return bool(plan.layer) and not has_vectors and (plan.label is None or not kinds)


def _metric(targets: Targets | None, options: Options, source: Source) -> str:
    if targets is not None:
        return choose_metric(targets, options.metric)
    if options.metric not in (None, *LINK_METRICS):
        raise DGLError(f"For links, --metric is one of {', '.join(LINK_METRICS)}.")
    return options.metric or ("ndcg" if options.at or len(source.types) > 1 else "mrr")


def _baselines(plan: Plan, source: Source) -> list[str]:
    model = plan.options.model
    if plan.label is not None:
        width = min(len(plan.encoders[0].number_owners), 256) + 16
        fits = fits_in_memory(_TREE_BYTES_PER_INPUT * width * source.num_nodes)
        return trees_for(plan.label, model, team.from_first("planning", lambda: fits))
    if model != "auto":
        return [model] * (model in BASELINES)
    names = [baselines.POPULARITY, *[baselines.RECENT] * bool(plan.cuts)]
    names += [baselines.KNN, baselines.LINEAR]
    if len(source.types) < 2:
        # A link that is held out by chance takes the one back with it.
        names += [baselines.COMMON, *[baselines.BACK] * bool(plan.cuts)]
    return names
