"""From what the user asked for to a task on a database. Only what training may see decides."""

import dataclasses
import hashlib
import warnings
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from khop import rng
from khop.errors import DGLError, DGLWarning
from khop.tables.naming import normal_name
from khop.training import defaults
from khop.training.database import DAY, SECOND, Database, Table, present, too_early
from khop.training.labels import Label
from khop.training.options import Invocation, Options, refuse
from khop.training.plan import Plan, Relations
from khop.training.relational import derived, examples, inputs
from khop.training.relational.examples import Examples
from khop.training.relational.scene import Scene
from khop.training.relational.task import LARGEST_BATCH, RowTask
from khop.training.report import listed
from khop.training.resuming import check_same
from khop.training.source import hashed, open_imported
from khop.training.splits import SPLITS, TEST, TRAIN, UNLABELLED, VALIDATION, cuts_by_time
from khop.training.targets import Targets, choose_metric, read_targets

_FANOUT = 20
_WINDOWS = (
    SECOND,
    60 * SECOND,
    600 * SECOND,
    DAY // 24,
    DAY // 4,
    DAY,
    *(x * DAY for x in (7, 30, 90, 365)),
)
_MOST_WINDOWS = 5
_CYCLES = (DAY, 7 * DAY, 31_556_952 * SECOND)
# A place in a cycle is an input only if training meets so many times, and so many turns.
_LEAST_TIMES, _LEAST_TURNS = 100, 4
_SPLIT, _TIME = " split", " time"
_STREAM = 8


def is_asked_for(invocation: Invocation, earlier: Plan | None) -> bool:
    """Say whether a run is about a label in a database."""
    if earlier is not None:
        return earlier.database is not None
    return (
        open_imported(invocation.graph)[1].is_database and invocation.chosen.get("task") != "link"
    )


def planned_task(
    invocation: Invocation, earlier: Plan | None, is_resumed: bool, device: torch.device
) -> RowTask:
    """With all ranks, return the task, which takes over from the ``earlier`` plan, if any."""
    given = {**invocation.chosen, "cooperative": invocation.cooperative}
    refuse(given, ("top", "src"), "the link task")
    refuse(given, ("embeddings", "cooperative"), "graphs: in a database, no two targets share rows")
    database = Database(invocation.graph, invocation.title)
    options = earlier.options if earlier else _options(database, invocation)
    if earlier and earlier.database and earlier.database.has_targets and invocation.targets is None:
        raise DGLError("The earlier run was trained with --targets, so give those here too.")
    table, until = database.find(str(options.of)), examples.until_of(options.until)
    found, options = _examples(database, table, options, invocation.targets, until)
    is_dated_by_rows = found.times is None and table.time is not None
    found = _dated(database, table, found, until)
    assert found.times is not None
    if len(found.rows) and (early := too_early(database, found.times.clamp(max=until))):
        raise DGLError(early)
    keys = hashed(table.ids.words.take(found.rows.numpy()))
    targets = _targets(found, keys, options, earlier.label if earlier else None)
    if late := int((found.times[targets.rows(TRAIN, VALIDATION)] > until).sum()) * bool(found.at):
        message = (
            f"{late:,} training or validation targets lie after --until. Their labels are used."
        )
        warnings.warn(message, DGLWarning, 1)
    options = dataclasses.replace(options, metric=choose_metric(targets, options.metric))
    seeds = _lagged(examples.seeds_of(found.rows, found.times, until), targets, options.seed)
    parts = (seeds, targets.values, targets.splits)
    digest = hashlib.sha256(b"".join(x.contiguous().numpy().tobytes() for x in parts)).hexdigest()
    if is_resumed and earlier and earlier.database:
        check_same(earlier.digest == database.kinds.digest, database.title, "database")
        check_same(earlier.database.examples == digest[:32], found.side.title, "targets")
    trained = seeds[targets.rows(TRAIN)]
    size = options.batch_size or defaults.usual_batch_size(len(trained), LARGEST_BATCH)
    options = dataclasses.replace(options, batch_size=size)
    if earlier and earlier.database:
        relations = dataclasses.replace(earlier.database, examples=digest[:32])
        plan = dataclasses.replace(earlier, options=options, digest=database.kinds.digest)
        samples = inputs.samples(database, relations.tables, trained)
    else:
        samples = inputs.samples(database, inputs.reachable(database, table.name, options), trained)
        empty = [name for name in list(samples)[1:] if not len(samples[name])]
        tables = [name for name in samples if name not in empty]
        samples = {name: samples[name] for name in tables}
        chosen = inputs.choose(database, samples, options, found, targets, seeds)
        relations = Relations(
            tables,
            database.schema(),
            {name: time for name in tables if (time := database.tables[name].time)},
            chosen.dates,
            [[*link] for link in inputs.followed(database, tables, options)],
            _windows(database, tables, int(trained[:, 2].max())),
            _periods(trained[:, 1]),
            bool((trained[:, 2] < trained[:, 1]).any()),
            is_dated_by_rows,
            invocation.targets is not None,
            digest[:32],
        )
        plan = Plan(
            invocation.graph,
            database.kinds.digest,
            options,
            targets.label,
            defaults.layer_of(options.model, "sage"),
            baselines=defaults.trees_for(targets.label, options.model),
            encoders=chosen.encoders,
            left_out=dict.fromkeys(empty, "no row before the training targets") | chosen.left_out,
        )
    plan = dataclasses.replace(plan, database=relations)
    task = RowTask(plan, Scene(database, relations, plan.encoders), device)
    task.prepare(targets, seeds, samples)
    return task


def _options(database: Database, invocation: Invocation) -> Options:
    options = Options(**{"fanout": _FANOUT, **invocation.chosen})
    if options.task == "edge" or options.model in ("gat", "rgcn"):
        raise DGLError(
            "For a label in a database, --task is node, and --model auto, sage or trees."
        )
    if options.label is None:
        raise DGLError(
            f"{database.title} is a database. Name a table with --of and what to predict with "
            "--label, or ask for --task link."
        )
    owners = [
        x for x, own in database.tables.items() if normal_name(options.label) in own.side.kinds
    ]
    if options.of is None and (len(owners) != 1 or invocation.targets is not None):
        known = listed(list(database.tables), 30)
        raise DGLError(f"Name the table whose rows are predicted with --of, among: {known}.")
    table = database.find(options.of or owners[0])
    return dataclasses.replace(options, task="node", of=table.name, embeddings=False)


def _examples(
    database: Database, table: Table, options: Options, given: Any, until: int
) -> tuple[Examples, Options]:
    """Return the labelled targets, and the options with the names of their columns."""
    label = str(options.label)
    if given is None and derived.is_derived(label) and normal_name(label) not in table.side.kinds:
        refuse(vars(options), ("split", "at"), "targets of your own, not to a derived label")
        question = derived.question_of(database, table, label, options.days)
        found = derived.past_examples(database, question, label, until, options.seed)
        kind = options.label_kind or question.label_kind
        metric = options.metric or (question.metric if kind == "number" else None)
        return found, dataclasses.replace(options, label_kind=kind, metric=metric)
    owner = (
        "a derived label, without --targets: count, exists, sum or mean, as in sum(orders.price)"
    )
    refuse(vars(options), ("days",), owner)
    if given is not None:
        found = examples.read_examples(given, table, options, is_training=True)
        label = found.side.find(label)
        split = defaults.split_of(found.side, options, label)
        return found, dataclasses.replace(options, label=label, split=split, at=found.at)
    if options.at is not None and normal_name(options.at) != table.time:
        raise DGLError("--at names a column of --targets. A table's own time is in the schema.")
    if normal_name(label) not in table.side.kinds:
        known = listed(list(table.side.kinds), 30)
        raise DGLError(
            f"{table.side.title} has no column {label!r}; its columns: {known}. For a label in "
            "another table, give that as --targets."
        )
    label = normal_name(label)
    split = defaults.split_of(table.side, options, label)
    options = dataclasses.replace(options, label=label, split=split)
    return examples.own_examples(table, examples.existing(table, until), options), options


def _dated(database: Database, table: Table, found: Examples, until: int) -> Examples:
    if found.times is not None:
        return found
    is_timed = any(other.time for other in database.tables.values())
    if is_timed and len(found.rows.unique()) < len(found.rows):
        raise DGLError("The targets repeat rows, but have no times. Name those with --at.")
    if table.time is not None:
        return examples.dated_by_rows(found, table)
    if is_timed:
        warnings.warn(
            "The targets have no times, so each sees all rows, even any that came after its label. "
            "For a forecast, name their times with --at.",
            DGLWarning,
            1,
        )
    now = present(database.tables.values(), until)
    return found._replace(times=torch.full_like(found.rows, now))


def _targets(found: Examples, keys: Tensor, options: Options, label: Label | None) -> Targets:
    """Split by the user's column, or else by time, or if all have one time, by their ``keys``."""
    side, splits = found.side, found.splits
    assert found.times is not None
    if splits is None and options.split is None:
        cells = side.cells(str(options.label), torch.arange(side.count))
        is_given = torch.tensor(cells.is_valid().to_numpy(False))
        distinct = found.times[is_given].unique()
        cuts = (
            distinct[[1, 1]]
            if len(distinct) == 2
            else cuts_by_time(found.times[is_given], 0.1, 0.2)
        )
        if cuts is not None:
            splits = (found.times[:, None] >= cuts).sum(1).where(is_given, UNLABELLED)
    names = [name for name in (options.label, options.split) if name]
    columns = {x: side.columns[x] for x in names} | {_TIME: found.times}
    kinds = {x: side.kinds[x] for x in names} | {_TIME: "time"}
    words = {x: side.names(x) for x in names} | {_SPLIT: pa.array(SPLITS)}
    if splits is not None:
        columns[_SPLIT], kinds[_SPLIT] = splits, "category"
        options = dataclasses.replace(options, split=_SPLIT)
    targets = read_targets(examples.side_of(columns, kinds, words), keys, options, label)
    checked, tested = (found.times[targets.splits == split] for split in (VALIDATION, TEST))
    # The latest labels say most about the future.
    is_earlier = found.times[targets.splits == TRAIN].max() <= checked.min()
    is_earlier &= checked.max() < tested.min() if len(tested) else checked.max() > found.times.min()
    return targets._replace(learns_validation=targets.learns_validation or bool(is_earlier))


def _lagged(seeds: Tensor, targets: Targets, seed: int) -> Tensor:
    """Make what training sees as stale as ``--until`` makes it for the targets to be predicted."""
    is_learnt = targets.splits < TEST
    lags = (seeds[~is_learnt, 1] - seeds[~is_learnt, 2]).sort().values
    if not lags.any():
        return seeds
    draws = rng.random_bits(rng.derive_key(0, seed, _STREAM), seeds[:, 1]) % len(lags)
    lasts = (seeds[:, 1] - lags[draws]).minimum(seeds[:, 2])
    return torch.cat([seeds[:, :2], lasts.where(is_learnt, seeds[:, 2])[:, None]], 1)


def _windows(database: Database, tables: list[str], last: int) -> list[int]:
    """Return the longest usual windows that fit in the history which training sees."""
    timed = [
        table for table in map(database.tables.__getitem__, tables) if table.time and table.count
    ]
    first = min((int(table.times.min()) for table in timed), default=None)
    fitting = [x for x in _WINDOWS if first is None or x <= max(last - first, SECOND)]
    return fitting[-_MOST_WINDOWS:]


def _periods(times: Tensor) -> list[int]:
    distinct = times.unique()
    turns = [x for x in _CYCLES if distinct[-1] - distinct[0] >= _LEAST_TURNS * x]
    return [x for x in turns if len(distinct) >= _LEAST_TIMES and len((distinct % x).unique()) > 1]
