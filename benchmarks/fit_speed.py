"""The speed of ``khop.fit`` and of a loaded run, on generated graphs.

python benchmarks/fit_speed.py [epochs growth latency catalogue]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from shop import peak_memory

import khop

EPOCHS = 3


def imported(folder, count, columns):
    """Ten edges for each node, and four classes that follow from its first columns."""
    random = np.random.default_rng(0)
    x = random.normal(size=(columns, count)).astype(np.float32)
    labels = (x[:4] + random.normal(size=(4, count))).argmax(0)
    nodes = {"id": np.arange(count), "y": labels} | {f"x{at}": row for at, row in enumerate(x)}
    edges = dict(zip(("src", "dst"), random.integers(count, size=(2, 10 * count)), strict=True))
    return khop.tables.import_tables(folder, pa.table(edges), pa.table(nodes), overwrite=True)


def by_hand(stored):
    """Return the seconds of an epoch of the usual script, with its validation."""
    g = khop.to_bidirected(stored.graph(), copy_ndata=True)
    x = torch.stack([g.ndata[name] for name in g.ndata if name != "y"], 1)
    labels, order = g.ndata["y"], torch.randperm(g.num_nodes())
    trained, checked = order[: len(order) * 7 // 10], order[-len(order) // 10 :]
    layers = torch.nn.ModuleList(khop.nn.SAGEConv(n, 64, "mean") for n in (x.shape[1], 64))
    head = torch.nn.Linear(64, 4)
    optimizer = torch.optim.Adam([*layers.parameters(), *head.parameters()], 0.005)
    sampler = khop.dataloading.NeighborSampler([10, 10])
    loader = khop.dataloading.DataLoader(g, trained, sampler, batch_size=1024, shuffle=True)

    def model(blocks, h):
        return head(layers[1](blocks[1], layers[0](blocks[0], h).relu()).relu())

    times = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for inputs, seeds, blocks in loader:
            torch.nn.functional.cross_entropy(model(blocks, x[inputs]), labels[seeds]).backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            (model([g, g], x).argmax(1) == labels)[checked].float().mean()
        times.append(time.perf_counter() - start)
    return statistics.mean(times)


def by_fit(stored, out, epochs=EPOCHS, model="sage"):
    """Return the seconds of an epoch, with its validation and saving, and of the whole run."""
    start = time.perf_counter()
    options = {"label": "y", "model": model, "epochs": epochs, "verbose": False}
    seconds = khop.fit(stored, out=out, overwrite=True, **options).metrics["seconds"]
    in_epochs = sum(seconds.values()) - seconds["preparing"] - seconds["explaining"]
    # The kept weights are scored once more on the validation rows, and on the test rows.
    in_epochs -= seconds["scoring"] * 2 / (epochs + 2)
    return in_epochs / epochs, time.perf_counter() - start


def epochs(folder):
    for columns in (20, 200):
        stored = imported(folder / "graph", 100_000, columns)
        # Once each to load and compile what they need.
        by_hand(stored), by_fit(stored, folder / "run", 1)
        hand, (own, _) = by_hand(stored), by_fit(stored, folder / "run")
        print(
            f"{columns} columns: {own:.2f} s an epoch, {hand:.2f} s by hand, {own / hand:.2f} times"
        )


def growth(folder):
    by_fit(imported(folder / "graph", 60_000, 20), folder / "run", 1)
    for count in (100_000, 1_000_000):
        epoch, whole = by_fit(imported(folder / "graph", count, 20), folder / "run", 2)
        print(f"{count:,} nodes: {epoch:.2f} s an epoch, {whole:.1f} s for a run of two")


def latency(folder):
    by_fit(imported(folder / "small", 60_000, 20), folder / "run", 1, "auto")
    run, stored, times = khop.load(folder / "run"), imported(folder / "graph", 10**6, 20), []
    for node in range(0, 10**6, 10**4):
        start = time.perf_counter()
        run.predict(stored, ids=[node])
        times.append(1000 * (time.perf_counter() - start))
    first, *rest = times
    print(
        f"One node of 10 million edges, by {run.metrics['weights']}: {statistics.median(rest):.1f} "
        f"ms, at most {max(rest):.1f} ms, after a first call of {first / 1000:.1f} s"
    )


def catalogue(folder):
    """Recommend among a million items."""
    random = np.random.default_rng(0)
    items = np.concatenate([np.arange(10**6), (10**6 * random.random(10**6) ** 6).astype(int)])
    edges = pa.table({"user": random.integers(100_000, size=len(items)), "item": items})
    edges = khop.tables.EdgeTable(edges, etype=("user", "to", "item"))
    with peak_memory() as peak:
        start = time.perf_counter()
        run = khop.fit(edges, epochs=1, out=folder / "links", verbose=False)
        middle = time.perf_counter()
        run.predict(ids=range(5000))
    print(
        f"A million items: {middle - start:.0f} s to train for an epoch, "
        f"{time.perf_counter() - middle:.0f} s for 5,000 users, {peak[0] / 1e9:.2f} GB"
    )


def main():
    cases = {case.__name__: case for case in (epochs, growth, latency, catalogue)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(cases))
    for name in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
