"""Train GraphSAGE on a generated graph folder, from a cold and a warm page cache. Linux only.

The same is done at a tenth of the size, to show that a batch's cost does not follow the graph's.
"""

import argparse
import concurrent.futures
import multiprocessing
import os
import pathlib
import tempfile
import threading
import time

import torch

import khop
from khop.core.frame import Scheme
from khop.partition.folder import FolderWriter
from khop.partition.layout import Entity, Layout

PIECE, CLASSES, BATCH, FANOUTS = 100_000, 16, 1024, [10, 10]


def generate(path, nodes, degree, width):
    """Write a graph whose sources are uniform, which leaves caches nothing to favour."""
    features = {"x": Scheme((width,), torch.float32), "y": Scheme((), torch.int64)}
    entities = (Entity((0, nodes), features),), (Entity((0, nodes * degree), {}),)
    layout = Layout("graph", "none", 1, khop.graph(([], []))._contents.schema, *entities)
    sizes = [min(PIECE, nodes - start) for start in range(0, nodes, PIECE)]
    with FolderWriter(path, layout) as writer:
        indptr, sources, *_ = files = writer.edge_files(0, 0, halo_size=0)
        indptr.append(torch.arange(nodes + 1) * degree)
        for size in sizes:
            sources.append(torch.randint(nodes, (size * degree,)))
        for file in files:
            file.finish()
        writer.write_feature(0, False, 0, "x", (torch.rand(size, width) for size in sizes))
        writer.write_feature(0, False, 0, "y", [torch.randint(CLASSES, (nodes,))])
        writer.commit()


def files_of(path):
    return [file for file in path.rglob("*") if file.is_file()]


def evict(path):
    for name in files_of(path):
        with name.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(path):
    for name in files_of(path):
        with name.open("rb", buffering=0) as file:
            while file.read(1 << 24):
                pass


def watch_anonymous_memory(readings):
    while True:
        status = pathlib.Path("/proc/self/status").read_text()
        readings.append(1024 * int(status.split("RssAnon:")[1].split()[0]))
        time.sleep(0.01)


def train(path, batches):
    """Return seconds to open, seeds per second, ns per edge of sampling alone, and peak bytes."""
    readings = []
    threading.Thread(target=watch_anonymous_memory, args=(readings,), daemon=True).start()
    start = time.perf_counter()
    graph = khop.tables.GraphFolder(path).graph()
    opening = time.perf_counter() - start
    widths = (graph.node_attr_schemes()["x"].shape[0], 128, CLASSES)
    first, second = (khop.nn.SAGEConv(*widths[i : i + 2], "mean") for i in (0, 1))
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()])

    def loader(count, **prefetched):
        seeds = torch.randint(graph.num_nodes(), (count * BATCH,)).unique()
        sampler = khop.dataloading.NeighborSampler(FANOUTS, **prefetched)
        return khop.dataloading.DataLoader(graph, seeds, sampler, batch_size=BATCH, shuffle=True)

    def seeds_per_second(count):
        start, seen = time.perf_counter(), 0
        for _, seeds, blocks in loader(count, prefetch_node_feats=["x"], prefetch_labels=["y"]):
            scores = second(blocks[1], first(blocks[0], blocks[0].srcdata["x"]).relu())
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, blocks[1].dstdata["y"]).backward()
            optimizer.step()
            seen += len(seeds)
        return seen / (time.perf_counter() - start)

    seeds_per_second(1)  # loads the kernels
    rate = seeds_per_second(batches)
    start = time.perf_counter()
    edges = sum(block.num_edges() for *_, blocks in loader(10 * batches) for block in blocks)
    return opening, rate, 1e9 * (time.perf_counter() - start) / edges, max(readings)


def in_new_process(function, *args):
    """Pages that a process has mapped cannot be evicted, so each run has its own."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000_000)
    parser.add_argument("--degree", type=int, default=20)
    parser.add_argument("--width", type=int, default=200)
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--folder", help="where to write the graph; not a file system in memory")
    args = parser.parse_args()
    for nodes in (args.nodes // 10, args.nodes):
        gigabytes = 4e-9 * nodes * args.width
        print(f"{nodes:,} nodes, {nodes * args.degree:,} edges, {gigabytes:.1f} GB of features")
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            path = pathlib.Path(folder)
            generate(path, nodes, args.degree, args.width)
            for name, prepare in (("cold", evict), ("warm", read_through)):
                prepare(path)
                opening, rate, per_edge, peak = in_new_process(train, path, args.batches)
                print(
                    f"  {name}: opens in {opening:.1f} s, trains {rate:,.0f} seeds/s, samples an "
                    f"edge in {per_edge:.0f} ns, {peak / 1e9:.2f} GB of anonymous memory",
                    flush=True,
                )


if __name__ == "__main__":
    main()
