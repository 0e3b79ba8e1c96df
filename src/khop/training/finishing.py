"""Score a run's candidates, weigh them by the validation rows, and write the results."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from khop.distributed import get_num_client
from khop.io.files import replacing
from khop.training import blend, metrics, plot, team
from khop.training.loop import History, best_epoch
from khop.training.page import report_page
from khop.training.report import Clock, Report
from khop.training.run_folder import PLOT, REPORT, RunFolder
from khop.training.splits import SPLITS, TEST, VALIDATION
from khop.training.task import Model, Task

_TOO_GOOD = 0.999


def finish(
    task: Task,
    candidates: Mapping[str, Model],
    checked: Mapping[str, Tensor],
    history: History,
    run: RunFolder,
    clock: Clock,
    report: Report,
) -> None:
    """With all ranks, finish a run. ``checked`` has each candidate's validation outcomes."""
    plan, metric = task.plan, str(task.plan.options.metric)
    with clock("scoring"):
        weights = (
            task.weigh(candidates, checked) if len(checked) > 1 else dict.fromkeys(checked, 1.0)
        )
        model, used = task.blend(candidates, weights), [x for x in weights if weights[x]]
        tested = {name: task.outcomes(own, TEST) for name, own in candidates.items()}
        outcomes = {name: (checked[name], tested[name]) for name in candidates}
        if len(used) > 1:
            outcomes[blend.NAME] = (
                task.blended(model, checked, VALIDATION),
                task.blended(model, tested, TEST),
            )
    chosen = outcomes[blend.NAME if len(used) > 1 else used[0]]
    outcomes["trivial"] = task.trivial(VALIDATION), task.trivial(TEST)

    def scores(both: tuple[Tensor, Tensor]) -> dict[str, float]:
        found = [
            (split, task.scores(own, split))
            for split, own in zip((VALIDATION, TEST), both, strict=True)
        ]
        return {
            f"{SPLITS[x]}_{name}": own[name] for x, own in found for name in own if name != "loss"
        }

    def write() -> None:
        report.progress("Writing the report")
        compared, own = {name: scores(both) for name, both in outcomes.items()}, scores(chosen)
        warnings, key = list(plan.warnings), f"validation_{metric}"
        if metrics.gain(metric, own[key]) <= metrics.gain(metric, compared["trivial"][key]):
            warnings.append(f"No model has a better validation {metric} than the trivial answer.")
        with clock("explaining"):
            strengths = task.importances(model)
        if strengths and own.get("validation_auc", 0) > _TOO_GOOD:
            warnings.append(
                f"The validation rows are told apart all but perfectly, mostly by "
                f"{next(iter(strengths))!r}. Check that this is known before the label is."
            )
        results: dict[str, Any] = {
            "task": plan.options.task,
            "model": plan.options.model,
            "metric": metric,
            **own,
            "weights": weights,
            "candidates": compared,
            "best_epoch": best_epoch(history, metric),
            "epochs": len(history),
            "ranks": get_num_client(),
            "split_sizes": dict(zip(SPLITS, task.counts, strict=False)),
            "losses": [epoch["loss"] for epoch in history],
            "validation_scores": [epoch["validation"] for epoch in history],
            "importances": strengths,
            "left_out": plan.left_out,
            "warnings": warnings,
            "seconds": {activity: round(seconds, 3) for activity, seconds in clock.seconds.items()},
        }
        split = TEST if task.counts[TEST] else VALIDATION
        pictures = {"Training": plot.curves(results)}
        if chart := task.chart(chosen[split == TEST], split):
            pictures[f"On the {SPLITS[split]} rows"] = plot.chart(chart)
        for name, data in (
            (PLOT, pictures["Training"]),
            (REPORT, report_page(task.describe(), results, pictures)),
        ):
            with replacing(run.path / name) as file:
                file.write(data)
        run.finish(results)
        key = f"{SPLITS[split]}_{metric}"
        others = ", ".join(f"{name} {found[key]:.4f}" for name, found in compared.items())
        report.say(
            f"{SPLITS[split].title()} {metric}: {own[key]:.4f} ({others}). See {run.path / REPORT}"
        )

    team.first_rank_does("finishing", write)
