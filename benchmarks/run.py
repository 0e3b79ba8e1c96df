"""Time whole models, then operators, beside real DGL and PyTorch Geometric where installed."""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import timeit

import torch
import torch._dynamo
import workloads

import models

REPEATS = 3
SUITES = {"models": models, "operators": workloads}


def median_seconds(call):
    call()
    return statistics.median(timeit.repeat(call, number=1, repeat=REPEATS))


def read_bandwidth():
    """Bytes per second of a sum over 2 GiB, which no cache holds."""
    values = torch.ones(1 << 29)
    return values.nbytes / median_seconds(values.sum)


def time_library(suite, api, problem):
    seconds = {}
    for name, ways in getattr(SUITES[suite], f"{api}_workloads")(problem).items():
        for prepare in ways if isinstance(ways, list) else [ways]:
            try:
                seconds[name] = min(seconds.get(name, math.inf), median_seconds(prepare()))
            # PyG samples only with a compiled extension, and torch.compile needs a C++ compiler.
            except (ImportError, torch._dynamo.exc.BackendCompilerFailed) as error:
                print(f"One way to run {name} is left out: {error}", file=sys.stderr)
    return seconds


def time_in_process(python, suite, api, args):
    sizes = [f"--nodes={args.nodes}", f"--edges={args.edges}"]
    command = [python, __file__, "--only", suite, "--api", api, *sizes]
    environment = {**os.environ, "DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore"}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def report(suite, columns):
    print(f"\n{suite.capitalize():22}" + "".join(f"{title:>14}" for title in columns))
    for name in columns["khop"]:
        row = [seconds.get(name) for seconds in columns.values()]
        print(f"{name:22}" + "".join(f"{1e3 * s:14.0f}" if s else f"{'-':>14}" for s in row))


def draw(columns, path):
    """Draw how many times as long as khop the other libraries take."""
    from matplotlib import pyplot

    ours, names = columns["khop"], list(columns["khop"])
    others = {title: seconds for title, seconds in columns.items() if title != "khop"}
    figure, axes = pyplot.subplots(figsize=(7, 4.5), layout="constrained")
    for place, (title, seconds) in enumerate(others.items()):
        rows = [names.index(name) + 0.4 * place for name in seconds]
        ratios = [seconds[name] / ours[name] for name in seconds]
        axes.bar_label(axes.barh(rows, ratios, 0.38, label=title), fmt="%.1f", padding=2)
    axes.set_yticks([row + 0.2 * (len(others) - 1) for row in range(len(names))], names)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Time, as a multiple of khop's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.legend(frameon=False)
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dgl", metavar="PYTHON", help="an interpreter that has real DGL")
    parser.add_argument("--nodes", type=int, default=150_000)
    parser.add_argument("--edges", type=int, default=2_000_000)
    parser.add_argument("--only", choices=SUITES)
    parser.add_argument("--chart", metavar="FILE", help="draw the models' ratios, as SVG or PNG")
    parser.add_argument("--api", choices=["dgl", "pyg"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.chart and args.only == "operators":
        parser.error("the chart shows the models")
    problem = workloads.Problem(args.nodes, args.edges)
    if args.api:
        print(json.dumps(time_library(args.only, args.api, problem)))
        return
    libraries = {"khop": (sys.executable, "dgl")}
    if args.dgl:
        libraries["DGL"] = (args.dgl, "dgl")
    if importlib.util.find_spec("torch_geometric"):
        libraries["PyG"] = (sys.executable, "pyg")
    bandwidth = read_bandwidth()
    print(f"{problem.nodes:,} nodes, {problem.edges:,} edges, width {workloads.WIDTH}")
    print(f"{torch.get_num_threads()} threads read memory at {bandwidth / 1e9:.1f} GB/s")
    print(f"Milliseconds, the median of {REPEATS} calls after one to warm up")
    for suite in [args.only] if args.only else SUITES:
        columns = {
            title: time_in_process(python, suite, api, args)
            for title, (python, api) in libraries.items()
        }
        if suite == "operators":
            moved = {name: problem.least_bytes(name) for name in columns["khop"]}
            columns["at bandwidth"] = {
                name: size and size / bandwidth for name, size in moved.items()
            }
        report(suite, columns)
        if args.chart and suite == "models":
            draw(columns, args.chart)


if __name__ == "__main__":
    main()
