"""Fit the trees of a run. All ranks aggregate, and the first grows the trees."""

import threading

import torch
from torch import Tensor

from khop import rng
from khop.runtime.limits import fits_in_memory
from khop.training import team
from khop.training.columns import shuffled_sample
from khop.training.run_folder import TREES, RunFolder
from khop.training.splits import TRAIN, VALIDATION
from khop.training.tasks import Task
from khop.training.tasks.labelled import LabelledTask
from khop.training.trees import MOST_OUTPUTS, Trees, fit_projection, projected
from khop.training.view import RowsOf

# Rows times features times outputs. More would take minutes, for little gain.
_MOST_WORK, _MOST_SAMPLED = 1e8, 20_000
# A node's inputs, their four aggregates, the tables of the hop before, and room for the rest.
_BYTES_PER_INPUT = 4 * (5 + 5) * 2


def objection_to_trees(task: Task) -> str | None:
    """Say why a task can have no trees."""
    if not isinstance(task, LabelledTask):
        return "they need a label"
    if task.label.outputs > MOST_OUTPUTS:
        return f"they take at most {MOST_OUTPUTS} classes or tags"
    width = min(len(task.plan.encoders[0].number_owners), 256) + 16
    fits = fits_in_memory(_BYTES_PER_INPUT * width * task.source.num_nodes)
    return None if team.from_first("trees", lambda: fits) else "their inputs do not fit in memory"


def stored_trees(task: Task, run: RunFolder) -> Trees:
    """Return the trees that ``grow_trees`` has stored."""
    assert isinstance(task, LabelledTask)
    return Trees.from_tensors(
        task.label, task.plan.encoders, run.tensors(TREES), task.sent_width > 0
    )


def grow_trees(task: Task, run: RunFolder, stop: threading.Event) -> tuple[Trees, Tensor]:
    """Return a run's trees, grown unless it has them, and their outcomes on the validation rows.

    If those rows were taken from the user's training rows, the trees then learn from them too.
    """
    if not team.from_first("trees", lambda: run.has(TREES)):
        assert isinstance(task, LabelledTask)
        _grow(task, run, stop)
    return stored_trees(task, run), run.tensors(TREES)["validation"]


def _grow(task: LabelledTask, run: RunFolder, stop: threading.Event) -> None:
    view, encoders, values, seed = (
        task.view,
        task.plan.encoders,
        task.targets.values,
        task.plan.options.seed,
    )

    def projections() -> list[list[Tensor]]:
        nodes = view.read(shuffled_sample(task.source.rows)[:_MOST_SAMPLED])
        samples = [nodes, task.own(_some(task.items(TRAIN), _MOST_SAMPLED), view)]
        return [fit_projection(x, y) for x, y in zip(encoders, samples, strict=False) if y]

    fitted = team.from_first("trees", projections)
    trees = Trees(task.label, encoders, fitted, task.sent_width > 0)
    data = trees.data_rows(view)
    width = (
        5
        * task.arity
        * projected(encoders[0], fitted[0], view.read(torch.zeros(0).long())).shape[1]
    )
    most = int(_MOST_WORK / width / (task.label.outputs if task.label.outputs > 2 else 1))

    def features(labels: RowsOf, items: Tensor) -> Tensor:
        return trees.features(data, labels, task.ends(items), task.own(items, view))

    def out_of_fold(items: Tensor) -> tuple[Tensor, Tensor]:
        """Return features and labels. Only the first rank gets any rows."""
        is_taken, parts = torch.isin(items, _some(items, most)) & team.is_first(), []
        for is_in, known in task.folds(items):
            with view.knowing(known):
                some = items[is_in & is_taken]
                parts.append((features(trees.label_rows(view), some), values[some]))
            team.wait_for_all()
        return torch.cat([rows for rows, _ in parts]), torch.cat([labels for _, labels in parts])

    def fit(rows: tuple[Tensor, Tensor], checked: tuple[Tensor, Tensor] | None) -> None:
        team.first_rank_does("trees", lambda: trees.fit(*rows, checked, seed, stop))
        if team.from_first("trees", stop.is_set):
            raise KeyboardInterrupt

    labels, checked = (
        trees.label_rows(view),
        task.items(VALIDATION)[: None if team.is_first() else 0],
    )
    some = _some(checked, most)
    fit(out_of_fold(task.items(TRAIN)), (features(labels, some), values[some]))
    outcomes = torch.cat([trees.predict(features(labels, x)) for x in checked.split(_MOST_SAMPLED)])
    if task.targets.is_carved:
        fit(out_of_fold(task.targets.known()), None)
    team.first_rank_does(
        "trees", lambda: run.write_tensors(TREES, trees.to_tensors() | {"validation": outcomes})
    )


def _some(items: Tensor, most: int) -> Tensor:
    return items if len(items) <= most else items[rng.random_bits(0, items).topk(most).indices]
