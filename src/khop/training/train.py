"""One rank of ``khop train``, from the request to the results."""

import contextlib
import dataclasses
import shutil
import threading
from typing import Any

import torch

from khop.distributed import get_num_client, get_rank
from khop.distributed.context import current_job
from khop.io.claims import writing
from khop.training import planning, team
from khop.training.labels import SPLITS
from khop.training.learner import Learner
from khop.training.loop import Loop
from khop.training.messages import MessageGraph
from khop.training.options import Invocation
from khop.training.plot import draw
from khop.training.report import Clock, Report
from khop.training.run_folder import PLOT, RunFolder
from khop.training.source import Source
from khop.training.tasks import LinkTask, NodeTask, Task

_STEPS_PER_EPOCH, _SMALLEST_BATCH = 32, 16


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
            source = Source(invocation.graph)
            if is_resumed:
                plan, labels = planning.resumed_plan(invocation, source)
            else:
                plan, labels = planning.fresh_plan(invocation, source, report)
            options = plan.options
            if not get_rank():
                stack.callback(shutil.rmtree, run.scratch, ignore_errors=True)
            held_out_by = None if labels else options.seed
            messages = MessageGraph(source, run.scratch, options.model == "rgcn", held_out_by)
            task: Task = NodeTask(labels) if labels else LinkTask(messages, options.hidden)
            options = dataclasses.replace(options, batch_size=options.batch_size or _batch(task))
            learner = Learner(source, messages, options, plan.columns, task.outputs, device)
            plan = plan._replace(options=options)
            if not is_resumed:
                team.first_rank_does("starting", lambda: run.begin(plan, is_fresh=True))
            loop = Loop(learner, task, run, invocation.cooperative, clock)
            if is_resumed:
                team.first_rank_does("starting", lambda: run.begin(plan, is_fresh=False))
        report.say(_summary(learner, task, len(loop.history)))
        loop.run(report, stop)
        team.first_rank_does("finishing", lambda: _finish(run, learner, task, loop, clock, report))


def _batch(task: Task) -> int:
    return min(max(task.counts[0] // _STEPS_PER_EPOCH, _SMALLEST_BATCH), task.largest_batch)


def _summary(learner: Learner, task: Task, epochs_done: int) -> str:
    options, sizes = learner.options, " / ".join(f"{count:,}" for count in task.counts)
    aim = f"{options.label} ({task.outputs} classes)" if options.label else "links"
    start = f"Resuming after epoch {epochs_done}:" if epochs_done else "Training"
    return (
        f"{start} {options.model} to predict {aim}, on {get_num_client()} rank(s), "
        f"{learner.device.type}. Train / validation / test: {sizes}"
    )


def _finish(
    run: RunFolder, learner: Learner, task: Task, loop: Loop, clock: Clock, report: Report
) -> None:
    number, metric = loop.best_epoch(), task.metric
    best = loop.history[number - 1]
    metrics: dict[str, Any] = {
        "task": learner.options.task,
        "model": learner.options.model,
        f"test_{metric}": best["test"],
        f"validation_{metric}": best["validation"],
        "best_epoch": number,
        "epochs": len(loop.history),
        "ranks": get_num_client(),
        "split_sizes": dict(zip(SPLITS, task.counts, strict=False)),
        "losses": [epoch["loss"] for epoch in loop.history],
        "validation_scores": [epoch["validation"] for epoch in loop.history],
        "seconds": {activity: round(seconds, 3) for activity, seconds in clock.seconds.items()},
    }
    report.progress("Drawing the curves")
    draw(run.path / PLOT, metrics, metric)
    run.finish(metrics)
    report.say(f"Test {metric}: {best['test']:.4f} (epoch {number}). The run is in {run.path}")
