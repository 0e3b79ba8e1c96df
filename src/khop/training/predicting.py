"""A stored run, applied to its own graph or to any later one, in one process."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from khop.errors import DGLError, DGLWarning
from khop.training import first_format
from khop.training.blend import Blend, Candidate
from khop.training.explain import Explanation, explain
from khop.training.growing import stored_trees
from khop.training.learner import load_weights
from khop.training.messages import MessageGraph
from khop.training.plan import Plan
from khop.training.report import Report
from khop.training.run_folder import EMBEDDINGS, NODES, WEIGHTS, RunFolder
from khop.training.source import Source
from khop.training.splits import UNLABELLED
from khop.training.targets import read_targets
from khop.training.tasks import TASKS, Wanted
from khop.training.tasks.base import PIECE_ROWS, Pieces
from khop.training.view import View


class Predictor:
    """The run in ``run`` on the graph folder ``graph``, by default its own."""

    def __init__(
        self, run: RunFolder, graph: Path | None, device: torch.device, title: str | None = None
    ) -> None:
        plan, metrics = run.plan(), run.metrics()
        if graph is None and not plan.graph.exists():
            raise DGLError(f"The run's graph is no longer at {plan.graph}. Say where with --graph.")
        source = Source(graph or plan.graph, False, title)
        if metrics is None and not run.has(WEIGHTS):
            raise DGLError(f"{run.path} has not finished an epoch. Go on with --resume.")
        if metrics is None:
            warnings.warn(
                f"{run.path} is unfinished; its best epoch so far is used.", DGLWarning, 1
            )
        weights = run.tensors(WEIGHTS) if plan.layer else {}
        # For the messages of a graph whose folder cannot be written to.
        self._spare = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        if plan.encoders:
            nodes, ids = run.tensors(NODES), run.ids
        else:
            plan, nodes, ids = self._from_first_format(plan, source, weights)
        view = View(
            MessageGraph(source, plan.recipe(False), Path(self._spare.name)),
            plan.encoders[0],
            device,
        )
        places = source.rows if source.digest == plan.digest else source.places_among(ids())
        view.remember(nodes["known"], weights.get(EMBEDDINGS), places)
        self._splits = nodes["split"][places].masked_fill_(places < 0, UNLABELLED)
        self.task = task = TASKS[str(plan.options.task)](plan, view)
        self._network, shares = None, (metrics or {}).get("weights") or {str(plan.layer): 1.0}
        candidates: dict[str, Candidate] = (
            {"trees": stored_trees(task, run)} if shares.get("trees") else {}
        )
        if plan.layer:
            with torch.random.fork_rng([]):
                self._network = candidates[plan.layer] = task.new_network()
            load_weights(task, self._network, weights)
        self._model = (
            Blend(candidates, shares) if len(candidates) > 1 else next(iter(candidates.values()))
        )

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
            first_format.upgraded(plan, source, weights, Path(self._spare.name)),
            source.in_table_order,
        )
        splits = torch.zeros(source.num_nodes, dtype=torch.int8)
        if plan.label is not None:
            splits = read_targets(source.nodes, source.rows, plan.options, plan.label).splits[order]
        nodes = {"split": splits, "known": torch.zeros(source.num_nodes, 0)}
        return plan, nodes, lambda: source.ids.take(order.numpy())

    def predictions(self, wanted: Wanted, report: Report) -> Pieces:
        """Yield the output's columns, in at least one piece."""
        report.progress("Passing messages")
        return self.task.predictions(self._model, wanted, self._splits, report)

    def embeddings(self, ids: Sequence[Any] | None) -> Iterator[dict[str, Any]]:
        """Yield the id and the network's last row for the nodes ``ids``, or for all."""
        if self._network is None:
            raise DGLError("This run has only trees, which give no embeddings.")
        source = self.task.source
        nodes = source.in_table_order if ids is None else source.find_nodes(ids)
        rows_of = self._network.represent(
            self.task.reach_of(None if ids is None else nodes, self._network.hops)
        )
        return (
            {"id": source.ids.take(some.numpy())}
            | {
                f"embedding_{at}": row
                for at, row in enumerate(rows_of(some).T.contiguous().cpu().numpy())
            }
            for some in nodes.split(8 * PIECE_ROWS)
        )

    def explanation(self, id_: Any, top: int) -> Explanation:
        """Explain the prediction for a node, or for a pair of ids. Of parallel edges, the first."""
        return explain(self.task, self._model, self.task.find([id_])[:1], top)
