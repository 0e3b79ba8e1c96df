"""One rank of training, from the request to the results."""

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Iterator

import torch

from khop.distributed import get_num_client
from khop.distributed.context import current_job
from khop.errors import DGLError, DGLWarning
from khop.io.claims import writing
from khop.training import planning, team
from khop.training.attribution import parts_of
from khop.training.blend import Candidate
from khop.training.finishing import finish
from khop.training.growing import grow_trees, objection_to_trees
from khop.training.learner import Learner, load_weights
from khop.training.loop import History, Loop
from khop.training.options import Invocation
from khop.training.report import Clock, Report, listed
from khop.training.run_folder import EMBEDDINGS, NODES, WEIGHTS, RunFolder
from khop.training.source import Source
from khop.training.splits import VALIDATION
from khop.training.tasks import Task


def train(
    invocation: Invocation, device: torch.device, report: Report, stop: threading.Event
) -> None:
    """Train with all ranks of the job. Once ``stop`` is set, save and raise KeyboardInterrupt."""
    run, clock = RunFolder(invocation.out), Clock()
    with contextlib.ExitStack() as stack:
        stack.enter_context(writing(run.path))
        team.first_rank_does("claiming", lambda: stack.enter_context(run.claimed()))
        is_resumed = current_job().together("planning", lambda: planning.is_resumed(invocation))
        with clock("preparing"):
            report.progress("Preparing the graph")
            task, has_trees = _planned(invocation, is_resumed, device, report)
            learner = Learner(task) if task.plan.layer else None
            if learner and (start := planning.start_of(invocation, task.source)):
                learner.start_from(*start)
            if not is_resumed:
                _begin(task, run, is_fresh=True)
            loop = learner and Loop(learner, run, invocation.cooperative, clock)
            if is_resumed:
                _begin(task, run, is_fresh=False)
        history: History = loop.history if loop else []
        _introduce(task, has_trees, len(history), is_resumed, report)
        candidates: dict[str, Candidate] = {}
        checked, view, remembered = {}, task.view, task.remembered()["known"]
        if learner and loop:
            loop.run(report, stop)
            network, weights = learner.network, run.tensors(WEIGHTS)
            load_weights(task, network, weights)
            view.remember(
                view.known[task.source.in_table_order], weights.get(EMBEDDINGS), task.source.rows
            )
            with clock("scoring"):
                candidates[network.name], checked[network.name] = (
                    network,
                    task.outcomes(network, VALIDATION),
                )
        if has_trees:
            report.progress("Growing trees")
            with clock("growing trees"):
                candidates["trees"], checked["trees"] = grow_trees(task, run, stop)
        with view.knowing(remembered):
            finish(task, candidates, checked, history, run, clock, report)


def _planned(
    invocation: Invocation, is_resumed: bool, device: torch.device, report: Report
) -> tuple[Task, bool]:
    """Return the task, and whether it gets trees."""
    fresh = planning.continued_task if invocation.start_from else planning.fresh_task
    with _noted_warnings() as noted:
        source = Source(invocation.graph, True, invocation.title)
        task = (planning.resumed_task if is_resumed else fresh)(invocation, source, device)
    plan = task.plan
    objection = objection_to_trees(task) if plan.options.model in ("auto", "trees") else ""
    if objection and not plan.layer:
        raise DGLError(f"This run can have no trees: {objection}.")
    if objection and plan.label:
        noted.append(f"No trees were grown: {objection}.")
    noted += [
        f"The column {name!r} {reason}, so it was left out."
        for name, reason in plan.left_out.items()
        if reason == "gives the label away"
    ]
    if not is_resumed:
        task.plan = dataclasses.replace(plan, warnings=list(dict.fromkeys(noted)))
    return task, objection is None


@contextlib.contextmanager
def _noted_warnings() -> Iterator[list[str]]:
    """Yield a list that ends up with khop's warnings, which are also given as usual."""
    noted: list[str] = []
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DGLWarning)
            yield noted
    finally:
        for warning in caught:
            noted += [str(warning.message)] * issubclass(warning.category, DGLWarning)
            warnings.warn(warning.message, stacklevel=1)


def _begin(task: Task, run: RunFolder, is_fresh: bool) -> None:
    def write() -> None:
        run.begin(task.plan, is_fresh)
        order = task.source.in_table_order
        run.write_tensors(NODES, {name: x[order] for name, x in task.remembered().items()})

    team.first_rank_does("starting", write)
    current_job().together("starting", lambda: run.write_ids(task.source))


def _introduce(
    task: Task, has_trees: bool, epochs_done: int, is_resumed: bool, report: Report
) -> None:
    plan = task.plan
    if not is_resumed:
        with torch.no_grad():
            parts = parts_of(task, task.view.read(torch.zeros(0).long()))
        report.say(f"Inputs: {listed([part.name for part in parts])}")
        if plan.left_out:
            reasons = [f"{name} ({reason})" for name, reason in plan.left_out.items()]
            report.say(f"Left out, unless named as inputs: {listed(reasons)}")
    models = " and ".join(filter(None, (plan.layer, has_trees and "trees")))
    start = f"Resuming after epoch {epochs_done}:" if epochs_done else "Training"
    by = f", by the column {plan.options.split}" if plan.options.split else ""
    report.say(
        f"{start} {models} to predict {task.describe()}, on {get_num_client()} rank(s), {task.view.device.type}. "
        f"Train / validation / test{by}: {' / '.join(f'{count:,}' for count in task.counts)}"
    )
