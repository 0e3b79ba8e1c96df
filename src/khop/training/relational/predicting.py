"""A stored run, applied to its own database or to any later one, in one process."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.errors import DGLError, DGLWarning
from khop.tables.cells import MISSING_TIME, parse_time
from khop.tables.naming import normal_name
from khop.training.database import Database, present, too_early
from khop.training.explanation import Explanation
from khop.training.output import embedding_columns
from khop.training.plan import Plan
from khop.training.relational import derived, examples, explain
from khop.training.relational.examples import Examples
from khop.training.relational.scene import Scene
from khop.training.relational.task import RowTask, named
from khop.training.report import Report
from khop.training.run_folder import RunFolder
from khop.training.source import spelled
from khop.training.splits import SPLITS, UNLABELLED
from khop.training.stored import StoredModels
from khop.training.task import PIECE_ROWS, Pieces, Wanted, in_pieces


class RowPredictor:
    """The run in ``run`` on the database in the folder ``graph``."""

    def __init__(
        self, run: RunFolder, plan: Plan, graph: Path, device: torch.device, title: str | None
    ) -> None:
        self._run, self._database = run, Database(graph, title)
        assert plan.database is not None
        self._scene, self._options = (
            Scene(self._database, plan.database, plan.encoders),
            plan.options,
        )
        self._task = RowTask(plan, self._scene, device)
        self._models = StoredModels(self._task, run)
        self._table = self._database.tables[plan.database.tables[0]]

    def _find(self, ids: Sequence[Any]) -> Tensor:
        if len(rows := self._table.ids.places([*map(spelled, ids)])) and rows.min() < 0:
            raise DGLError(f"{self._table.side.title} has no row {str(ids[int(rows.argmin())])!r}.")
        return rows

    def _wanted(self, wanted: Wanted, time: Any = None) -> tuple[Examples, Tensor]:
        """Return the targets and their seeds (K, 3). Without a time, a target is at the present."""
        table, options, until = self._table, self._options, examples.until_of(wanted.until)
        self._task.check_wanted(wanted)
        if wanted.targets is None:
            rows = examples.existing(table, until) if wanted.ids is None else self._find(wanted.ids)
            found = examples.own_examples(table, rows, options)
        elif wanted.ids is None:
            named_at = dataclasses.replace(options, at=wanted.at or options.at)
            found = examples.read_examples(wanted.targets, table, named_at, is_training=False)
        else:
            raise DGLError("--targets lists all that is to be predicted, so it takes no ids.")
        if wanted.at is not None and found.at != normal_name(wanted.at):
            raise DGLError(f"--at names {wanted.at!r}, which is no column of --targets.")
        if time is not None:
            found = found._replace(times=torch.full_like(found.rows, parse_time(time)))
        elif found.times is None and self._scene.relations.is_dated_by_rows:
            found = examples.dated_by_rows(found, table)
        if (times := found.times) is None:
            unread = found.side.kinds.keys() - {options.label, options.split}
            if wanted.targets is not None and (options.at or (options.days and unread)):
                message = "The targets have no times, so all are at the present. See --at."
                warnings.warn(message, DGLWarning, 1)
            times = torch.full_like(found.rows, self._present(until))
        elif len(times) and (early := too_early(self._database, times)):
            warnings.warn(early, DGLWarning, 1)
        return found, examples.seeds_of(found.rows, times, until)

    @functools.cached_property
    def _question(self) -> derived.Question:
        label, days = str(self._options.label), self._options.days
        return derived.question_of(self._database, self._table, label, days)

    def _present(self, until: int) -> int:
        names = [self._question.link.table] if self._options.days else self._scene.relations.tables
        return present(map(self._database.tables.__getitem__, names), until)

    def _labels(self, found: Examples, seeds: Tensor, until: int) -> pa.Array:
        """Return the labels that are known. A derived one is, once all its span has passed."""
        if not self._options.days:
            return found.side.cells_or_gaps(str(self._options.label), torch.arange(len(seeds)))
        rows, times, _ = seeds.T.contiguous()
        linked = self._database.tables[self._question.link.table]
        end = self._present(until) if (linked.times <= until).any() else MISSING_TIME
        values = derived.answers(self._database, self._question, rows, times, until).numpy()
        return pa.array(values, mask=(times + self._question.span > end).numpy())

    def _splits(self, seeds: Tensor) -> Tensor:
        """Return the split (K,) that each target had in training."""

        def keys(table: pa.Table) -> Any:
            parts = [table["time"].cast(pa.int64()).fill_null(0), table["id"]]
            space = pa.scalar(" ", pa.large_string())
            return pc.binary_join_element_wise(*(x.cast(pa.large_string()) for x in parts), space)

        stored = self._run.splits()
        places = pc.index_in(
            keys(pa.table(named(self._scene, seeds))), keys(stored).combine_chunks()
        )
        return torch.tensor(stored["split"].take(places).fill_null(UNLABELLED).to_numpy())

    def predictions(self, wanted: Wanted, report: Report) -> Pieces:
        """Yield the output's columns, in at least one piece."""
        (found, seeds), label = self._wanted(wanted), self._task.label
        answering, splits = self._models.blend.answering(self._scene), self._splits(seeds)
        known = self._labels(found, seeds, examples.until_of(wanted.until))
        for items in in_pieces(
            torch.arange(len(seeds)), self._task.piece_rows, "Predicting", report
        ):
            values = label.parse(known.take(items.numpy()))
            before, after = label.columns(answering(seeds[items]), values)
            split = pa.array(SPLITS).take(splits[items].numpy())
            yield named(self._scene, seeds[items]) | before | {"split": split} | after

    def embeddings(self, wanted: Wanted) -> Iterator[dict[str, Any]]:
        """Yield the id, the time and the network's last row of each target."""
        network, seeds = self._models.needed_network(), self._wanted(wanted)[1]
        return (
            named(self._scene, some) | embedding_columns(network.embed(self._scene, some))
            for some in seeds.split(8 * PIECE_ROWS)
        )

    def explanation(self, id_: Any, top: int, at: Any, until: Any) -> Explanation:
        """Explain the prediction for a row, at the time ``at`` or else at its usual one."""
        if isinstance(id_, tuple | list):
            raise DGLError("This run is about single rows, so name one id.")
        seed, models = self._wanted(Wanted([id_], until=until), at)[1], self._models
        routes = [model.route for model in models.used]
        return explain.explain(self._scene, models.blend, routes, self._task.label, seed, top)
