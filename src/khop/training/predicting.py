"""A stored run, applied to its own graph or to any later one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.training import first_format
from khop.training.explanation import Explanation
from khop.training.flattening import open_source
from khop.training.messages import MessageGraph
from khop.training.options import refuse
from khop.training.output import embedding_columns
from khop.training.plan import Plan
from khop.training.relational.predicting import RowPredictor
from khop.training.report import Report, listed
from khop.training.run_folder import EMBEDDINGS, NODES, WEIGHTS, RunFolder
from khop.training.source import Source
from khop.training.splits import UNLABELLED
from khop.training.stored import StoredModels, check_usable
from khop.training.targets import read_targets
from khop.training.task import PIECE_ROWS, Pieces, Wanted
from khop.training.tasks import TASKS
from khop.training.view import View


def open_predictor(
    run: RunFolder,
    graph: Path | None,
    device: torch.device,
    title: str | None = None,
    report: Report | None = None,
    is_shared: bool = False,
) -> "Predictor | RowPredictor":
    """Return the run in ``run`` on the folder ``graph``, by default its own.

    With ``is_shared``, all ranks open a graph together, and ask it for the same.
    """
    plan = run.plan()
    if graph is None and not plan.graph.exists():
        raise DGLError(f"The run's graph is no longer at {plan.graph}. Say where with --graph.")
    check_usable(run)
    if plan.database:
        return RowPredictor(run, plan, graph or plan.graph, device, title)
    return Predictor(run, plan, graph or plan.graph, device, title, report or Report(), is_shared)


def _refuse_times(**given: Any) -> None:
    named = {name: value is not None for name, value in given.items()}
    refuse(named, [*given], "a run on a label in a database")


class Predictor:
    """The run in ``run`` on the graph in the folder ``graph``."""

    def __init__(
        self,
        run: RunFolder,
        plan: Plan,
        graph: Path,
        device: torch.device,
        title: str | None,
        report: Report,
        is_shared: bool,
    ) -> None:
        weights = run.tensors(WEIGHTS) if plan.layer else {}
        # For the messages of a graph whose folder cannot be written to.
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._spare = run.path if is_shared else Path(self._temporary.name)
        source = open_source(graph, plan.options, is_shared, title, self._spare, report)
        if [kind.name for kind in source.types] != plan.types:
            raise DGLError(
                f"{source.title} has the types of nodes {listed([x.name for x in source.types])}, "
                f"but the run was trained on {listed(plan.types)}."
            )
        if plan.encoders:
            nodes, ids = run.tensors(NODES), run.ids
        else:
            plan, nodes, ids = self._from_first_format(plan, source, weights)
        view = View(
            MessageGraph(source, plan.recipe(False), self._spare),
            plan.encoders[0],
            device,
        )
        places = source.rows if source.digest == plan.digest else source.places_among(ids())
        view.remember(nodes["known"], weights.get(EMBEDDINGS), places)
        self._splits = nodes["split"][places].masked_fill_(places < 0, UNLABELLED)
        self.task = TASKS[str(plan.options.task)](plan, view)
        self._models = StoredModels(self.task, run, weights)

    def _from_first_format(self, plan: Plan, source: Source, weights: Any) -> tuple[Plan, Any, Any]:
        """Such a run left its names, ids and splits in its graph."""
        if source.digest != plan.digest and plan.graph.exists():
            source = Source(plan.graph, False)
        if source.digest != plan.digest:
            raise DGLError(
                f"This run is of format version 1, and needs the graph that it was trained on at "
                f"{plan.graph} to predict on another."
            )
        plan, order = (
            first_format.upgraded(plan, source, weights, self._spare),
            source.in_table_order,
        )
        splits = torch.zeros(source.num_nodes, dtype=torch.int8)
        if plan.label is not None:
            splits = read_targets(source.nodes, source.rows, plan.options, plan.label).splits[order]
        nodes = {"split": splits, "known": torch.zeros(source.num_nodes, 0)}
        return plan, nodes, lambda: source.ids.words.take(order.numpy())

    def predictions(self, wanted: Wanted, report: Report) -> Pieces:
        """Yield the output's columns, in at least one piece."""
        _refuse_times(targets=wanted.targets, until=wanted.until, at=wanted.at)
        report.progress("Passing messages")
        return self.task.predictions(self._models.blend, wanted, self._splits, report)

    def embeddings(self, wanted: Wanted) -> Iterator[dict[str, Any]]:
        """Yield the id and the network's last row for the wanted nodes, after their type if any."""
        _refuse_times(targets=wanted.targets, until=wanted.until, at=wanted.at)
        network, source, end = self._models.needed_network(), self.task.source, self.task.plan.end
        near = None if wanted.ids is None else source.find_nodes(wanted.ids, end)
        rows_of = network.represent(self.task.reach_of(near, network.hops))

        def columns(nodes: Tensor, end: int) -> dict[str, Any]:
            named = {"id": source.ids_of(nodes, end)}
            if len(source.types) > 1:
                kind = pa.repeat(source.types[end].name, len(nodes))
                named = {"type": kind, "id": named["id"].cast(pa.large_string())}
            return named | embedding_columns(rows_of(nodes))

        ends = range(len(source.types) or 1)
        groups = {x: source.nodes_at(x) for x in ends} if near is None else {end: near}
        return (columns(some, x) for x in groups for some in groups[x].split(8 * PIECE_ROWS))

    def explanation(self, id_: Any, top: int, at: Any, until: Any) -> Explanation:
        """Explain the prediction for a node, or for a pair of ids. Of parallel edges, the first."""
        _refuse_times(at=at, until=until)
        return self.task.explanation(self._models.blend, self.task.find([id_])[:1], top)
