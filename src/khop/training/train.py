"""One rank of training, from the request to the results."""

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Iterator

import torch

from khop.distributed import get_num_client
from khop.distributed.context import current_job
from khop.errors import DGLWarning
from khop.io.claims import writing
from khop.training import planning, resuming, team
from khop.training.choosing import GIVES_AWAY
from khop.training.finishing import finish
from khop.training.learner import new_learner
from khop.training.loop import History, Loop
from khop.training.options import Invocation
from khop.training.relational import planning as relational
from khop.training.report import Clock, Report, listed
from khop.training.run_folder import WEIGHTS, RunFolder
from khop.training.splits import VALIDATION
from khop.training.task import Task


def train(
    invocation: Invocation, device: torch.device, report: Report, stop: threading.Event
) -> None:
    """Train with all ranks of the job. Once ``stop`` is set, save and raise KeyboardInterrupt."""
    run, clock = RunFolder(invocation.out), Clock()
    with contextlib.ExitStack() as stack:
        stack.enter_context(writing(run.path))
        team.first_rank_does("claiming", lambda: stack.enter_context(run.claimed()))
        is_resumed = current_job().together("planning", lambda: resuming.is_resumed(invocation))
        with clock("preparing"):
            report.progress("Preparing the graph")
            task = _planned(invocation, is_resumed, device, report)
            learner = new_learner(task) if task.plan.layer else None
            if learner and invocation.start_from:
                learner.start_from(RunFolder(invocation.start_from))
            if not is_resumed:
                _begin(task, run, is_fresh=True)
            loop = learner and Loop(learner, run, invocation.cooperative, clock)
            if is_resumed:
                _begin(task, run, is_fresh=False)
        history: History = loop.history if loop else []
        _introduce(task, len(history), is_resumed, report)
        candidates, checked = {}, {}
        if learner and loop:
            loop.run(report, stop)
            learner.keep(run.tensors(WEIGHTS))
            candidates[name := str(task.plan.layer)] = learner.network
            with clock("scoring"):
                best = loop.best_outcomes
                checked[name] = task.outcomes(learner.network, VALIDATION) if best is None else best
        if task.plan.baselines:
            report.progress(f"Fitting {listed(task.plan.baselines)}")
            with clock("fitting baselines"):
                checked |= task.fit_baselines(run, stop)
                candidates |= {name: task.baseline(run, name) for name in task.plan.baselines}
        with task.as_finished():
            finish(task, candidates, checked, history, run, clock, report)


def _planned(
    invocation: Invocation, is_resumed: bool, device: torch.device, report: Report
) -> Task:
    earlier = resuming.earlier_plan(invocation, is_resumed)
    task: Task
    with _noted_warnings() as noted:
        if relational.is_asked_for(invocation, earlier):
            task = relational.planned_task(invocation, earlier, is_resumed, device)
        else:
            task = planning.planned_task(invocation, earlier, is_resumed, device, report)
    noted += [
        f"The column {name!r} {reason}, so it was left out."
        for name, reason in task.plan.left_out.items()
        if reason == GIVES_AWAY
    ]
    if not is_resumed:
        task.plan = dataclasses.replace(task.plan, warnings=list(dict.fromkeys(noted)))
    return task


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
    team.first_rank_does("starting", lambda: run.begin(task.plan, is_fresh))
    task.store(run)


def _introduce(task: Task, epochs_done: int, is_resumed: bool, report: Report) -> None:
    plan = task.plan
    if not is_resumed:
        report.say(f"Inputs: {listed(task.input_names())}")
        if plan.left_out:
            reasons = [f"{name} ({reason})" for name, reason in plan.left_out.items()]
            report.say(f"Left out, unless named as inputs: {listed(reasons)}")
    models = listed([*filter(None, [plan.layer]), *plan.baselines])
    start = f"Resuming after epoch {epochs_done}:" if epochs_done else "Training"
    column = plan.options.split or plan.options.at
    by, sizes = f", by the column {column}" if column else "", [f"{x:,}" for x in task.counts]
    report.say(
        f"{start} {models} to predict {task.describe()}, on {get_num_client()} rank(s), "
        f"{task.device.type}. Train / validation / test{by}: {' / '.join(sizes)}"
    )
