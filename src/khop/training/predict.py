"""``khop predict``: from a run to tables in the user's own ids and names."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from khop.distributed import get_num_client
from khop.errors import DGLError, DGLWarning
from khop.io.claims import claimed, draft_of
from khop.tables import EdgeTable
from khop.tables.reading import read_edges
from khop.tables.rows import Rows
from khop.tables.vocabulary import Vocabulary
from khop.training import output, planning
from khop.training.labels import SPLITS, Labels
from khop.training.learner import Learner
from khop.training.messages import IS_LINK, MessageGraph
from khop.training.report import Report
from khop.training.run_folder import RunFolder, RunPlan
from khop.training.source import Source
from khop.training.tasks import link_ends

DEFAULT_TOP = 10
_MOST_RANKED_NODES = 1_000_000
_MOST_SCORED_CLASSES = 100
_PIECE_ROWS, _PIECE_SCORES = 1 << 16, 1 << 24

_Pieces = Iterator[dict[str, Any]]


class Outputs(NamedTuple):
    """One call of ``khop predict``."""

    run: Path
    out: Path
    graph: Path | None = None
    embeddings: Path | None = None
    pairs: Path | None = None
    top: int | None = None
    raw_text: bool = False
    overwrite: bool = False


@torch.no_grad()
def predict(wanted: Outputs, device: torch.device, report: Report) -> None:
    """Write the predictions of a run, in one process."""
    with contextlib.ExitStack() as stack:
        for path in filter(None, (wanted.out, wanted.embeddings)):
            stack.enter_context(claimed(path.resolve()))
        # Beside the result, since the system's temporary folder is often small, or held in memory.
        scratch = stack.enter_context(draft_of(wanted.out.resolve(), "scratch"))
        scratch.mkdir(exist_ok=True)
        _predict(wanted, scratch, device, report)


def _predict(wanted: Outputs, scratch: Path, device: torch.device, report: Report) -> None:
    run = RunFolder(wanted.run)
    plan, weights = run.plan(), run.weights()
    source = _checked_source(wanted, plan)
    if run.metrics() is None:
        warnings.warn(f"{run.path} is unfinished; its best epoch so far is used.", DGLWarning, 1)
    options, ids = plan.options, source.stored.node_ids()
    labels = planning.labels_of(source, options)
    pairs = _read_pairs(wanted.pairs, ids, scratch) if wanted.pairs else None
    report.progress("Passing messages")
    messages = MessageGraph(source, scratch, options.model == "rgcn", None)
    outputs = len(labels.names) if labels else 2 * options.hidden
    learner = Learner(source, messages, options, plan.columns, outputs, device)
    learner.load_weights(weights)
    h = learner.represent_all()[:].to(device)
    if labels:
        pieces = _classes(learner, h, ids, labels, report)
    elif pairs is not None:
        pieces = _scored_pairs(learner, h, ids, pairs)
    else:
        pieces = _likeliest_links(learner, h, ids, wanted.top or DEFAULT_TOP, report)
    count = output.write_table(wanted.out, pieces, wanted.raw_text)
    report.say(f"Wrote {count:,} predictions to {wanted.out}")
    if wanted.embeddings:
        count = output.write_table(wanted.embeddings, _rows(source, h, ids), wanted.raw_text)
        report.say(f"Wrote {count:,} embeddings to {wanted.embeddings}")


def _checked_source(wanted: Outputs, plan: RunPlan) -> Source:
    if get_num_client() > 1:
        raise DGLError("khop predict runs in one process, not under torchrun.")
    for path in filter(None, (wanted.out, wanted.embeddings)):
        output.check_target(path, wanted.overwrite)
    if wanted.embeddings and wanted.embeddings.resolve() == wanted.out.resolve():
        raise DGLError("--out and --embeddings must name two files.")
    if plan.options.label and (wanted.pairs or wanted.top):
        raise DGLError("--pairs and --top are for the link task, but this run predicts classes.")
    if wanted.pairs and wanted.top:
        raise DGLError("Give either --pairs or --top.")
    if wanted.graph is None and not plan.graph.exists():
        raise DGLError(f"The run's graph is no longer at {plan.graph}. Say where with --graph.")
    source = Source(wanted.graph or plan.graph)
    planning.check_same_graph(plan, source)
    if not (plan.options.label or wanted.pairs) and source.num_nodes > _MOST_RANKED_NODES:
        raise DGLError(
            f"Ranking all pairs of {source.num_nodes:,} nodes would take too long; the limit is "
            f"{_MOST_RANKED_NODES:,}. List the pairs to score with --pairs."
        )
    return source


def _read_pairs(path: Path, ids: pa.Array, scratch: Path) -> Tensor:
    """Return the sources and destinations (2, P) that a table lists."""
    known = Vocabulary()
    known.words = ids.cast(pa.large_string())
    with tempfile.TemporaryFile(dir=scratch) as file:
        ends, _ = read_edges(Rows(EdgeTable(path)), [known, known], [True, True], file)
    return torch.stack([torch.from_numpy(end).long() for end in ends])


def _in_pieces(source: Source, size: int, step: str, report: Report) -> Iterator[Tensor]:
    pieces = source.in_table_order().split(size)
    for number, nodes in enumerate(pieces):
        report.progress(step, number / len(pieces))
        yield nodes


def _classes(learner: Learner, h: Tensor, ids: pa.Array, labels: Labels, report: Report) -> _Pieces:
    names, size = labels.names, min(_PIECE_ROWS, _PIECE_SCORES // len(labels.names))
    scored = names.cast(pa.string()).to_pylist() if len(names) <= _MOST_SCORED_CLASSES else []
    for nodes in _in_pieces(learner.source, size, "Writing predictions", report):
        chances = learner.network.head(h[nodes]).softmax(1).cpu()
        scores, predicted = chances.max(1)
        known = labels.classes[nodes].numpy()
        yield {
            "id": ids.take(nodes.numpy()),
            "prediction": names.take(predicted.numpy()),
            "score": scores.numpy(),
            "label": names.take(pa.array(known, mask=known < 0)),
            "split": pa.array(SPLITS).take(labels.splits[nodes].numpy()),
            **{f"score_{name}": chances[:, place].numpy() for place, name in enumerate(scored)},
        }


def _scored_pairs(learner: Learner, h: Tensor, ids: pa.Array, pairs: Tensor) -> _Pieces:
    leaving, entering = link_ends(learner.network, h)
    for src, dst in pairs.split(_PIECE_ROWS, 1):
        scores = (leaving[src] * entering[dst]).sum(1).cpu().numpy()
        yield {"source": ids.take(src.numpy()), "target": ids.take(dst.numpy()), "score": scores}


def _likeliest_links(
    learner: Learner, h: Tensor, ids: pa.Array, top: int, report: Report
) -> _Pieces:
    """Yield each node's best destinations, other than itself and those that it already has."""
    source, graph = learner.source, learner.messages.graph
    leaving, entering = link_ends(learner.network, h)
    src, dst = graph.find_edges(graph.edata[IS_LINK][:].nonzero()[:, 0])
    src, order = source.rows[src].sort()
    dst, size = dst[order], max(_PIECE_SCORES // source.num_nodes, 1)
    buffer = leaving.new_empty(min(size, source.num_nodes), source.num_nodes)
    for nodes in _in_pieces(source, size, "Ranking links", report):
        scores = torch.mm(leaving[nodes], entering.T, out=buffer[: len(nodes)])
        first = source.rows[nodes[0]]
        known = slice(*torch.searchsorted(src, torch.stack([first, first + len(nodes)])).tolist())
        scores[src[known] - first, dst[known]] = -torch.inf
        scores[torch.arange(len(nodes)), nodes] = -torch.inf
        best, targets = (x.cpu() for x in scores.topk(min(top, source.num_nodes)))
        rows, places = (best > -torch.inf).nonzero(as_tuple=True)
        yield {
            "source": ids.take(nodes[rows].numpy()),
            "target": ids.take(targets[rows, places].numpy()),
            "score": best[rows, places].numpy(),
            "rank": (places + 1).numpy(),
        }


def _rows(source: Source, h: Tensor, ids: pa.Array) -> _Pieces:
    for nodes in source.in_table_order().split(_PIECE_ROWS):
        columns = enumerate(h[nodes].T.contiguous().cpu().numpy())
        yield {"id": ids.take(nodes.numpy()), **{f"embedding_{at}": row for at, row in columns}}
