"""Time one hop by time against one without, as the seeds' degree grows."""

import argparse
import statistics
import timeit
from functools import partial

import torch

import khop
from khop import dataloading as dl
from khop.sampling.source import source_of


def samplers(fanout):
    def timed(**options):
        return dl.TemporalNeighborSampler([fanout], "t", **options)

    return {
        "no times": dl.NeighborSampler([fanout]),
        "uniform": timed(),
        "latest": timed(strategy="latest"),
        "window": timed(window=300_000),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=256)
    parser.add_argument("--fanout", type=int, default=10)
    args = parser.parse_args()
    print(f"Microseconds for {args.seeds} seeds, each with a time of its own: picks, whole block")
    print(f"{'degree':>8}", *[f"{name:>12}" for name in samplers(args.fanout)])
    for degree in (100, 10_000):
        nodes = torch.arange(args.seeds)
        sources = torch.randint(100_000, (args.seeds * degree,))
        g = khop.graph((sources, nodes.repeat(degree)), num_nodes=100_000)
        g.edata["t"] = torch.randint(1_000_000, (g.num_edges(),))
        seeds, calls = dl.TimedSeeds(nodes, torch.randint(500_000, 1_000_000, (args.seeds,))), []
        for name, sampler in samplers(args.fanout).items():
            given = nodes if name == "no times" else seeds
            hop = sampler._seeds(g, given), *sampler._hops(g)
            calls += [partial(source_of(g).pick_hop, *hop), partial(sampler.sample, g, given)]
        runs = [[timeit.timeit(call, number=20) / 20 for call in calls] for _ in range(30)]
        times = [1e6 * statistics.median(own) for own in zip(*runs, strict=True)]
        cells = [f"{a:6.0f},{b:5.0f}" for a, b in zip(times[::2], times[1::2], strict=True)]
        print(f"{degree:8}", *cells)


if __name__ == "__main__":
    main()
