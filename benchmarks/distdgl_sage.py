"""The script that ``distdgl.py`` runs under both libraries. It uses nothing that DGL lacks."""

import argparse
import itertools
import os
import time

import torch
import torch.distributed as dist
from torch import nn

import dgl

CLASSES = 40


def partition(args):
    """Communities with hubs, where a fifth of the edges lead anywhere."""
    torch.manual_seed(0)
    count, size = args.nodes, args.nodes // CLASSES
    src = torch.arange(count).repeat(args.degree // 2)
    near = src - src % size + (torch.rand(len(src)) ** 2 * size).long()
    dst = torch.where(torch.rand(len(src)) < 0.8, near % count, torch.randint(count, src.shape))
    g = dgl.graph((torch.cat([src, dst]), torch.cat([dst, src])), num_nodes=count)
    g.ndata["labels"] = labels = torch.arange(count) // size % CLASSES
    centres = torch.randn(CLASSES, args.width)
    g.ndata["features"] = 0.1 * centres[labels] + torch.randn(count, args.width)
    g.ndata["train_mask"] = torch.rand(count) < 0.1
    balance = {"balance_ntypes": g.ndata["train_mask"], "balance_edges": True}
    dgl.distributed.partition_graph(g, "graph", args.parts, args.out, **balance)


class SAGE(nn.Module):
    def __init__(self, widths):
        super().__init__()
        pairs = itertools.pairwise(widths)
        self.layers = nn.ModuleList(dgl.nn.SAGEConv(*pair, "mean") for pair in pairs)
        self.dropout = nn.Dropout(0.5)

    def forward(self, blocks, x):
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            x = self.dropout(layer(block, x).relu())
        return self.layers[-1](blocks[-1], x)


def train(args):
    dgl.distributed.initialize(os.environ["DGL_IP_CONFIG"])
    dist.init_process_group("gloo")
    g = dgl.distributed.DistGraph("graph")
    nodes = dgl.distributed.node_split(g.ndata["train_mask"], g.get_partition_book())
    sampler = dgl.dataloading.NeighborSampler(args.fanouts)
    loader = dgl.dataloading.DistNodeDataLoader(
        g, nodes, sampler, batch_size=args.batch_size, shuffle=True
    )
    torch.manual_seed(0)
    widths = [g.ndata["features"].shape[1], *[args.hidden] * (len(args.fanouts) - 1), CLASSES]
    model = nn.parallel.DistributedDataParallel(SAGE(widths))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    def batches():
        for inputs, seeds, blocks in loader:
            yield blocks, g.ndata["features"][inputs], g.ndata["labels"][seeds]

    ready = list(batches()) if args.ready_batches else None
    for _ in range(args.epochs):
        dist.barrier()
        start, total = time.perf_counter(), 0.0
        with model.join():
            for blocks, features, labels in ready or batches():
                loss = nn.functional.cross_entropy(model(blocks, features), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item() * len(labels) / len(nodes)
        dist.barrier()
        if dist.get_rank() == 0:
            print(f"epoch {time.perf_counter() - start:.3f} s, loss {total:.4f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["partition", "train"])
    parser.add_argument("--out")
    parser.add_argument("--parts", type=int, default=2)
    parser.add_argument("--nodes", type=int, default=400_000)
    parser.add_argument("--degree", type=int, default=24)
    parser.add_argument("--width", type=int, default=100)
    parser.add_argument("--fanouts", type=int, nargs="+", default=[10, 25])
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--ready-batches", action="store_true", help="reuse one epoch's batches")
    args = parser.parse_args()
    {"partition": partition, "train": train}[args.step](args)


if __name__ == "__main__":
    main()
