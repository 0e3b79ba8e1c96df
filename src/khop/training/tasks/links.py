"""Predict where a node's links lead."""

import functools
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from khop.errors import DGLError, DGLWarning
from khop.tables.reading import read_edges
from khop.tables.rows import Rows
from khop.tables.vocabulary import Vocabulary, as_integers_if_exact
from khop.training import attribution, explain
from khop.training.explanation import NEIGHBOUR, Explanation, best
from khop.training.given import as_pairs
from khop.training.ranking.baselines import BACK, POPULARITY, RECENT, Product
from khop.training.ranking.mixture import best_targets
from khop.training.report import Report
from khop.training.splits import VALIDATION
from khop.training.task import PIECE_ROWS, Pieces, Wanted, in_pieces
from khop.training.tasks.base import find_pairs, pair_columns
from khop.training.tasks.link_scores import RankedTask, Recommender

_MOST_RANKED_PAIRS = 10**12
_MODEL, _SUBJECT = "model", "the link's score"


class LinkTask(RankedTask):
    """Items are pairs (B, 2) of nodes."""

    def find(self, ids: Sequence[Any]) -> Tensor:
        return find_pairs(self.source, ids)

    def describe(self) -> str:
        types = [kind.name for kind in self.source.types]
        return f"links from {types[0]} to {types[-1]}" if types else "links"

    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        return 0, 1.0, _SUBJECT

    def importances(self, blend: Recommender) -> dict[str, float]:
        if blend.network is None:
            return {}
        return attribution.importances(self, blend.network, self.items(VALIDATION))

    def explanation(self, model: Recommender, item: Tensor, top: int) -> Explanation:
        """List each baseline's part of the score, and add their neighbours to the network's."""
        title = " to ".join(map(self.source.name_of, item[0].tolist()))
        rows: list[list[Any]] = []
        neighbours: dict[str, list[Any]] = {}
        if model.network is not None:
            for row in explain.explain(self, model.network, item, top).table.to_pylist():
                if row["kind"] == NEIGHBOUR:
                    neighbours[row["name"]] = [*row.values()]
                else:
                    rows.append([*row.values()])
        for name, (ranker, weight) in model.baselines.items():
            rows.append([_MODEL, name, None, None, weight * float(ranker.pairs(*item.T))])
            if isinstance(ranker, Product) and name != BACK:
                for node, effect in best(ranker.reasons(*item.T), 10 * top).items():
                    word = self.source.name_of(node)
                    neighbours.setdefault(word, [NEIGHBOUR, word, None, 1, 0])[-1] += (
                        weight * effect
                    )
        strongest = sorted(neighbours.values(), key=lambda row: -abs(row[-1]))[:top]
        return Explanation(title, _SUBJECT, sorted(rows, key=lambda x: -abs(x[-1])) + strongest)

    def predictions(
        self, model: Recommender, wanted: Wanted, splits: Tensor, report: Report
    ) -> Pieces:
        if wanted.pairs is None:
            return self._likeliest(model, wanted, report)
        if wanted.top is not None or wanted.ids is not None:
            raise DGLError("--pairs lists all that is to be scored, so it takes no --top or ids.")
        return self._scored(model, self._read_pairs(wanted.pairs), report)

    def _read_pairs(self, table: Any) -> Tensor:
        if isinstance(table, list) and all(isinstance(pair, tuple | list) for pair in table):
            return self.find(table)
        spans = [self.source.span(end) for end in (0, 1)]
        known = [
            Vocabulary(self.source.ids_of(torch.arange(span.start, span.stop), end))
            for end, span in enumerate(spans)
        ]
        rows = Rows(as_pairs(table, self.plan))
        with tempfile.TemporaryFile() as file:
            pieces = [*map(torch.from_numpy, read_edges(rows, known, [True, True], file)[0])]
        ends = torch.cat([torch.zeros(2, 0).long(), *pieces], 1).T
        return ends + torch.tensor([span.start for span in spans])

    def _scored(self, model: Recommender, pairs: Tensor, report: Report) -> Pieces:
        ranker = self.ranker(model, pairs.flatten())
        for some in in_pieces(pairs, PIECE_ROWS, "Scoring links", report):
            scores = ranker.pairs(*some.T.contiguous()).numpy()
            yield pair_columns(self.source, some) | {"score": scores}

    def _likeliest(self, model: Recommender, wanted: Wanted, report: Report) -> Pieces:
        """Yield each node's best targets, other than itself and those that it already has."""
        source, targets, top = self.source, self.source.span(1), wanted.top or self.plan.options.top
        sources = source.nodes_at(0) if wanted.ids is None else source.places_of(wanted.ids, 0)
        if len(sources) * len(targets) > _MOST_RANKED_PAIRS:
            raise DGLError(
                f"Ranking {len(sources):,} times {len(targets):,} pairs of nodes would take too "
                f"long; the limit is {_MOST_RANKED_PAIRS:,}. List the pairs to score with --pairs."
            )
        names, done = self._names_of(sources, wanted.ids), 0
        columns = source.types[0].columns if source.types else source.nodes.kinds
        is_blind = model.network is None or not {*columns} & {*self.plan.input_columns()}
        ranker, barred = self.ranker(model), functools.partial(self.barred, None)
        pieces = best_targets(ranker, sources.clamp(min=0), targets, barred, top, self.device)
        for some, nodes, scores in pieces:
            report.progress("Ranking links", done / max(len(sources), 1))
            own = sources[done : done + len(some)]
            # Without links, a source is no more to a model than its columns, if it has any.
            is_blank = (self.view.messages.degrees(some) == 0) & is_blind
            if (is_new := (own < 0) | is_blank | (scores[:, 0] == 0)).any():
                nodes[is_new], scores[is_new] = self._popular(own[is_new], top)
            rows, places = (scores > -torch.inf).nonzero(as_tuple=True)
            yield {
                "source": names.take((rows + done).numpy()),
                "target": source.ids_of(nodes[rows, places], 1),
                "score": scores[rows, places].numpy(),
                "rank": (places + 1).numpy(),
            }
            done += len(some)

    def _popular(self, sources: Tensor, top: int) -> tuple[Tensor, Tensor]:
        """Return the most popular targets (B, top) and their scores. -1 is an unknown source."""

        def barred(some: Tensor) -> tuple[Tensor, Tensor]:
            rows, nodes = self.barred(None, some.clamp(min=0))
            return rows[some[rows] >= 0], nodes[some[rows] >= 0]

        usual = (RECENT, self.baselines.settings(RECENT)[-1]) if self.plan.cuts else (POPULARITY,)
        ranker, targets = self.baselines.ranker(*usual), self.source.span(1)
        _, nodes, scores = next(best_targets(ranker, sources, targets, barred, top, self.device))
        return nodes, scores

    def _names_of(self, sources: Tensor, ids: Sequence[Any] | None) -> pa.Array:
        if ids is None or (sources >= 0).all():
            return self.source.ids_of(sources, 0)
        first = ids[int(sources.argmin())]
        message = f"{self.source.title} has no source {first!r}. It gets the most popular targets."
        warnings.warn(message, DGLWarning, 1)
        return as_integers_if_exact(pa.array([*map(str, ids)], pa.large_string()))
