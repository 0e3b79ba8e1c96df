"""Do common work on a generated graph, so that its kernels are compiled, whichever those are."""

import contextlib
import functools
import itertools
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from khop import batching, convert, dataloading, function, nn, subgraph, tables, transforms
from khop.core import DGLGraph
from khop.distributed import exit_client
from khop.errors import DGLWarning
from khop.training.options import Invocation
from khop.training.predicting import open_predictor
from khop.training.report import Report
from khop.training.run_folder import RunFolder
from khop.training.task import Wanted
from khop.training.train import train

# Smaller graphs take paths that need no kernel.
_NODES, _DEGREE = 3000, 8
# A kernel is compiled for a tile, whose width follows the rows' up to a limit.
_WIDTHS = (4, 8, 16, 32, 64, 128)
_HEADS = 4


def _ends() -> np.ndarray:
    return np.random.default_rng(0).integers(_NODES, size=(2, _NODES * _DEGREE))


def _graphs() -> Iterator[DGLGraph]:
    for idtype in (torch.int64, torch.int32):
        g = convert.graph(tuple(_ends()), num_nodes=_NODES, idtype=idtype)
        yield transforms.add_self_loop(g)


def _structure() -> None:
    for g in _graphs():
        g.ndata["x"] = torch.ones(_NODES, _WIDTHS[2], requires_grad=True)
        g.create_formats_()
        some = g.nodes()[::2]
        g.in_edges(some), g.out_edges(some), g.edge_ids(*g.edges())
        transforms.to_simple(g)
        subgraph.node_subgraph(g, some).ndata["x"].sum().backward()
        joined = batching.batch([g, g])
        for readout in (batching.sum_nodes, batching.mean_nodes, batching.max_nodes):
            readout(joined, "x").sum().backward()
        batching.unbatch(joined)


def _layers() -> None:
    for g, width in itertools.product(_graphs(), _WIDTHS):
        x = torch.ones(_NODES, width, requires_grad=True)
        for layer in (
            nn.GraphConv(width, width),
            nn.SAGEConv(width, width, "mean"),
            nn.SAGEConv(width, width, "pool"),
            nn.GATConv(width, width // _HEADS, _HEADS),
            nn.GATv2Conv(width, width // _HEADS, _HEADS),
        ):
            layer(g, x).sum().backward()
        g.ndata["x"], g.edata["w"] = x, torch.ones(g.num_edges(), 1, requires_grad=True)
        g.update_all(function.u_mul_e("x", "w", "m"), function.sum("m", "h"))
        g.apply_edges(function.u_dot_v("x", "x", "score"))
        (g.ndata["h"].sum() + nn.functional.edge_softmax(g, g.edata["score"]).sum()).backward()


def _sums() -> None:
    # A last layer is as wide as there are classes, and sums have kernels between the usual widths.
    g = next(_graphs())
    for width in range(1, _WIDTHS[-1]):
        x = torch.ones(_NODES, width, requires_grad=True)
        for layer in (nn.GraphConv(width, width), nn.SAGEConv(width, width, "mean")):
            layer(g, x).sum().backward()


def _minibatches() -> None:
    for g in _graphs():
        g.ndata["x"] = torch.ones(_NODES, _WIDTHS[-1])
        layer = nn.SAGEConv(_WIDTHS[-1], _WIDTHS[2], "mean")
        neighbors = dataloading.NeighborSampler([-1, 5], prefetch_node_feats=["x"])
        negatives = dataloading.negative_sampler.Uniform(1)
        links = dataloading.as_edge_prediction_sampler(neighbors, "self", None, None, negatives)
        for sampler in (neighbors, links):
            loader = dataloading.DataLoader(g, g.nodes(), sampler, batch_size=2048, shuffle=True)
            for *_, (block, _) in loader:
                layer(block, block.srcdata["x"]).sum().backward()


def _command(task: str, *models: str) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        stack.callback(exit_client)
        stack.enter_context(warnings.catch_warnings())
        # Advice about the generated tables would only confuse.
        warnings.simplefilter("ignore", DGLWarning)
        graph, cpu = _imported(folder), torch.device("cpu")
        tables.partition_folder(graph, 2, folder / "parts")
        for model in models:
            run, chosen = folder / model, {"task": task, "model": model, "epochs": 1}
            # Small graphs are otherwise trained on whole.
            chosen |= {} if model == "auto" else {"fanout": 10}
            train(Invocation(graph, run, chosen), cpu, Report(), threading.Event())
            list(open_predictor(RunFolder(run), None, cpu).predictions(Wanted(), Report()))


def _imported(folder: Path) -> Path:
    edges, nodes, ids = folder / "edges.csv", folder / "nodes.csv", np.arange(_NODES)
    np.savetxt(edges, _ends().T, "%d", ",", header="src,dst", comments="")
    np.savetxt(nodes, np.c_[ids, ids % 7, ids % 3], "%d", ",", header="id,size,label", comments="")
    node_table = tables.NodeTable(nodes, columns={"label": "label"})
    tables.import_tables(folder / "graph", edges, [node_table])
    return folder / "graph"


STEPS: dict[str, Callable[[], None]] = {
    "graphs": _structure,
    "layers": _layers,
    "other widths": _sums,
    "mini-batches": _minibatches,
    "the node task": functools.partial(_command, "node", "auto", "sage", "gat"),
    "the link task": functools.partial(_command, "link", "sage"),
}
