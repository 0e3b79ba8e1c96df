"""Compare independent and cooperative mini-batches of GraphSAGE, with a thread for each rank.

    python benchmarks/cooperative.py EDGE_LIST [--ranks 2] [--layers 3] [--width 256]

Features are random. With --disk each rank reads them from a file of its own, none of which is in
the page cache, as when they far exceed the memory. That takes Linux.

Counts are for one step, added up over the ranks; the bytes leave out the sum of the weights'
gradients, which both modes have. Times are the median of alternating rounds.
"""

import argparse
import collections
import itertools
import os
import socket
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import khop
from khop.dataloading import DataLoader, NeighborSampler, batch_mean, exchange

counts = collections.Counter()


class ColdFeature(khop.storage.DiskFeature):
    def __init__(self, path, values):
        with open(path, "wb") as file:
            np.save(file, values.numpy())
            os.fsync(file.fileno())
        super().__init__(path)
        self.path = path

    def read(self, ids=None):
        counts["rows"] += len(ids)
        # Pages that are mapped cannot be dropped, so each read has a mapping of its own.
        rows = khop.storage.DiskFeature(self.path).read(ids)
        with open(self.path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return rows


def count_bytes():
    all_to_all = dist.all_to_all_single

    def counted(incoming, outgoing, received, sent, **options):
        counts["bytes"] += outgoing.nbytes - sent[dist.get_rank()]
        return all_to_all(incoming, outgoing, received, sent, **options)

    dist.all_to_all_single = counted


class SAGE(nn.Module):
    def __init__(self, widths):
        super().__init__()
        pairs = itertools.pairwise(widths)
        self.layers = nn.ModuleList(khop.nn.SAGEConv(*pair, "mean") for pair in pairs)

    def forward(self, blocks, h):
        for layer, block in zip(self.layers, blocks, strict=True):
            h = exchange(block, layer(block, h).relu())
        return h


def one_round(loader, model, optimizer):
    """Return the rows, edges, megabytes and milliseconds of a step."""
    counts.clear()
    dist.barrier()
    start = time.perf_counter()
    for _, _, blocks in loader:
        counts["edges"] += sum(block.num_edges() for block in blocks)
        optimizer.zero_grad()
        batch_mean((model(blocks, blocks[0].srcdata["x"]) - 1).square().mean(1)).backward()
        optimizer.step()
    totals = torch.tensor([counts["rows"], counts["edges"], counts["bytes"] / 1e6])
    dist.all_reduce(totals)
    return [
        value / len(loader) for value in (*totals.tolist(), 1e3 * (time.perf_counter() - start))
    ]


def run_rank(rank, args, folder):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    store = Path(folder, "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=args.ranks)
    count_bytes()
    stored = khop.tables.GraphFolder(folder).graph()
    g = khop.graph(stored.edges(), num_nodes=stored.num_nodes())
    x = torch.randn(g.num_nodes(), args.features)
    g.ndata["x"] = ColdFeature(Path(folder, f"x{rank}.npy"), x) if args.disk else x
    seeds = torch.randperm(g.num_nodes())[: args.steps * args.batch_size * args.ranks]
    sampler = NeighborSampler([args.fanout] * args.layers, prefetch_node_feats=["x"])
    model = nn.parallel.DistributedDataParallel(SAGE([args.features] + [args.width] * args.layers))
    optimizer = torch.optim.Adam(model.parameters())
    options = {"batch_size": args.batch_size, "use_ddp": True, "shuffle": True}
    rounds = {"independent": [], "cooperative": []}
    for _, mode in itertools.product(range(args.rounds + 1), rounds):
        loader = DataLoader(g, seeds, sampler, cooperative=mode == "cooperative", **options)
        rounds[mode].append(one_round(loader, model, optimizer))
    if not rank:
        print(f"{'':12}{'from disk':>12}{'edges':>12}{'MB sent':>12}{'ms':>12}")
        for mode, (_, *warm) in rounds.items():
            rows, edges, megabytes, pace = map(statistics.median, zip(*warm, strict=True))
            print(f"{mode:12}{rows:12,.0f}{edges:12,.0f}{megabytes:12.1f}{pace:12.1f}")
    del model  # Freed after its group, it can hang in gloo.
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("edge_list")
    defaults = {"ranks": 2, "layers": 3, "fanout": 10, "features": 128, "width": 256}
    for name, default in {**defaults, "batch-size": 256, "steps": 10, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--disk", action="store_true")
    args = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    with tempfile.TemporaryDirectory() as folder:
        khop.tables.import_tables(folder, args.edge_list)
        torch.multiprocessing.spawn(run_rank, (args, folder), args.ranks)


if __name__ == "__main__":
    main()
