"""Test and time khop on a GPU, from a checkout that need not be installed.

    python benchmarks/gpu.py

It needs PyTorch, Triton, NumPy, SciPy, Numba, PyArrow and pytest, and compares with PyTorch
Geometric if that is installed. The graph is generated, at the size of ogbn-products. The exit
status is 1 if a test fails or runs out of time. `--tests` alone skips them.
"""

import argparse
import functools
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

import khop  # noqa: E402

TEST_SECONDS = 300
WIDTH, HEADS, CLASSES = 128, 4, 47
NEEDING_NO_CARD = ("test_compiles", "test_pretend", "test_benchmark")


def gpu_test_files():
    found = [*(ROOT / "tests/gpu").glob("test_*.py"), ROOT / "tests/cli/test_on_gpu.py"]
    return sorted(file for file in found if file.stem not in NEEDING_NO_CARD)


def run_tests(files):
    """Give each file a process, since most of the time goes to compiling. Say if all passed."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "OMP_NUM_THREADS": "1"}
    deadline, passed = time.monotonic() + TEST_SECONDS, True
    with tempfile.TemporaryDirectory() as folder:
        processes = {}
        for file in files:
            with Path(folder, file.name).open("w") as log:
                command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(file)]
                options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log}
                processes[file.name] = subprocess.Popen(command, **options)
        for name, process in processes.items():
            try:
                status, note = process.wait(max(deadline - time.monotonic(), 0)), ""
            except subprocess.TimeoutExpired:
                process.kill()
                status, note = process.wait(), "out of time: "
            lines = Path(folder, name).read_text().splitlines() or [""]
            print(f"{name:28}{note}{lines[-1]}", *(lines[-40:] if status else ()), sep="\n")
            passed &= not status
    return passed


def measure(call, repeats=5):
    """Return the median milliseconds of a warm call, and the most MB that it adds."""
    # khop chooses between its kernel and cuSPARSE on the fourth call.
    for _ in range(5):
        call()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before, times = torch.cuda.memory_allocated(), []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times), (torch.cuda.max_memory_allocated() - before) / 1e6


def show(work, own, other_name="", other=None):
    line = f"{work:44}khop {own[0]:8.2f} ms {own[1]:7.0f} MB"
    if other:
        line += f" | {other_name} {other[0]:8.2f} ms {other[1]:7.0f} MB | {other[0] / own[0]:.2f}x"
    print(line, flush=True)


def generated_graph(nodes, edges, device):
    """Return a graph whose degrees have a heavy tail."""
    names = torch.randperm(nodes, device=device)
    ends = (torch.rand(2, edges, device=device) ** 1.5 * nodes).long().clamp_(max=nodes - 1)
    return khop.graph(tuple(names[ends]), num_nodes=nodes)


def time_products(g, device):
    x = torch.randn(g.num_nodes(), WIDTH, device=device)
    bandwidth = 2 * x.nbytes / measure(x.clone)[0]
    indptr, indices, _ = g.adj_tensors("csc")
    shape, ones = (g.num_nodes(),) * 2, x.new_ones(len(indices))
    matrix = torch.sparse_csr_tensor(indptr.int(), indices.int(), ones, shape)
    least = (g.num_edges() * (4 * WIDTH + 4) + x.nbytes) / bandwidth
    print(f"A copy moves {bandwidth / 1e6:.0f} GB/s, at which an uncached sum takes {least:.2f} ms")
    library = measure(lambda: matrix @ x)
    show("sum", measure(lambda: khop.ops.copy_u_sum(g, x)), "torch.sparse", library)
    half = x.bfloat16()
    show("sum, bfloat16", measure(lambda: khop.ops.copy_u_sum(g, half)))
    show("max", measure(lambda: khop.ops.copy_u_max(g, x)))
    show("edge dot", measure(lambda: khop.ops.u_dot_v(g, x, x)))


def time_sampling(g, device):
    seeds = torch.randperm(g.num_nodes(), device=device)[:1024]
    for kind in (khop.dataloading.NeighborSampler, khop.dataloading.LaborSampler):
        sampler = kind([15, 10, 5])
        own = measure(lambda sampler=sampler: sampler.sample(g, seeds), 20)
        show(f"{kind.__name__}, 1,024 seeds, 15 10 5", own)
    show("1,024 walks of 40 steps", measure(lambda: khop.sampling.random_walk(g, seeds, length=40)))
    clouds = torch.randn(32, min(g.num_nodes(), 1024), 3, device=device)
    own = measure(lambda: khop.geometry.farthest_point_sampler(clouds, clouds.shape[1] // 2))
    show("farthest half of 32 clouds", own)


def time_attention(nodes, edges, device):
    """Return False if PyTorch Geometric's layer does not fit."""
    g = generated_graph(nodes, edges, device)
    x = torch.randn(nodes, WIDTH, device=device, requires_grad=True)
    other = None
    if importlib.util.find_spec("torch_geometric"):
        from torch_geometric.nn import GATv2Conv

        theirs = GATv2Conv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False).to(device)
        ends = torch.stack(g.edges())
        try:
            other = measure(lambda: theirs(x, ends).sum().backward())
        except torch.OutOfMemoryError:
            return False
    ours = khop.nn.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS, allow_zero_in_degree=True).to(device)
    own = measure(lambda: ours(g, x).sum().backward())
    show(f"GATv2 + grad, {edges:,} edges", own, "PyG", other)
    return True


class Model(torch.nn.Module):
    """Three graph layers and a head, with its optimiser."""

    def __init__(self, make_layer, device):
        super().__init__()
        self.layers = torch.nn.ModuleList(make_layer() for _ in range(3))
        self.head = torch.nn.Linear(WIDTH, CLASSES)
        self.optimizer = torch.optim.SGD(self.to(device).parameters(), 1e-3)

    def step(self, graphs, h, labels, pool=None):
        self.optimizer.zero_grad(set_to_none=False)
        for layer, g in zip(self.layers, graphs, strict=True):
            h = layer(g, h).flatten(1).relu()
        logits = self.head(h if pool is None else pool(graphs[0], h))
        torch.nn.functional.cross_entropy(logits, labels).backward()
        self.optimizer.step()


LAYERS = {
    "GraphSAGE": lambda: khop.nn.SAGEConv(WIDTH, WIDTH, "mean"),
    "GAT": lambda: khop.nn.GATConv(WIDTH, WIDTH // HEADS, HEADS, 0, 0.1, allow_zero_in_degree=True),
    "GIN": lambda: khop.nn.GINConv(torch.nn.Linear(WIDTH, WIDTH), "mean"),
}


def per_step(loader, step):
    milliseconds, megabytes = measure(lambda: [step(batch) for batch in loader], 3)
    return milliseconds / len(loader), megabytes


def time_minibatches(g, device, steps):
    size = min(1024, g.num_nodes() // steps)
    host, seeds = g.cpu(), torch.randperm(g.num_nodes())[: steps * size]
    host.ndata["x"] = torch.randn(g.num_nodes(), WIDTH)
    host.ndata["y"] = torch.randint(CLASSES, (g.num_nodes(),))
    marks = {"prefetch_node_feats": ["x"], "prefetch_labels": ["y"]}
    sampler = khop.dataloading.NeighborSampler([15, 10, 5], **marks)
    for name, place in [*(("GraphSAGE", x) for x in ("GPU", "host", "pinned")), ("GAT", "GPU")]:
        model, placed = Model(LAYERS[name], device), host.to(device) if place == "GPU" else host
        options = {"batch_size": size, "use_uva": place == "pinned"}
        loader = khop.dataloading.DataLoader(placed, seeds, sampler, device, **options)

        def step(batch, model=model):
            blocks = batch[2]
            model.step(blocks, blocks[0].srcdata["x"], blocks[-1].dstdata["y"])

        show(f"{name} step, {size:,} seeds, graph: {place}", per_step(loader, step))


def time_molecules(device, steps, size):
    molecules = [khop.add_self_loop(khop.rand_graph(25, 54)) for _ in range(size)]
    for g in molecules:
        g.ndata["x"] = torch.randn(25, WIDTH)
    labelled = [(g, place % CLASSES) for place, g in enumerate(molecules * steps)]
    model, pool = Model(LAYERS["GIN"], device), khop.nn.AvgPooling()

    def step(batch):
        g, labels = (part.to(device, non_blocking=True) for part in batch)
        model.step([g] * 3, g.ndata["x"], labels, pool)

    loader = khop.dataloading.GraphDataLoader(labelled, batch_size=size)
    show(f"GIN step, {size} molecules", per_step(loader, step))


def time_captured(nodes, device):
    """A step on a small graph is mostly launches, which a CUDA graph saves."""
    g, x = generated_graph(nodes, 5 * nodes, device), torch.randn(nodes, WIDTH, device=device)
    labels = torch.randint(CLASSES, (nodes,), device=device)
    for name in ("GraphSAGE", "GAT"):
        model, graph = Model(LAYERS[name], device), torch.cuda.CUDAGraph()
        step = functools.partial(model.step, [g] * 3, x, labels)
        # PyTorch wants the steps before a capture on a stream other than the default.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            eager = measure(step, 20)
        with torch.cuda.graph(graph):
            step()
        before = model.head.weight.detach().clone()
        replayed = measure(graph.replay, 20)
        if model.head.weight.equal(before) or not model.head.weight.isfinite().all():
            raise RuntimeError(f"The replays did not train {name}.")
        show(f"{name} step on {nodes:,} nodes, captured", replayed, "eager", eager)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=2_449_029)
    parser.add_argument("--edges", type=int, default=123_718_280)
    parser.add_argument("--steps", type=int, default=20, help="batches in a loader's pass")
    parser.add_argument("--tests", type=Path, nargs="*", default=gpu_test_files(), metavar="FILE")
    args = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    warnings.filterwarnings("ignore", "Sparse")
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}", flush=True)
    passed, device = run_tests(args.tests), torch.device("cuda", 0)
    torch.manual_seed(0)
    g = generated_graph(args.nodes, args.edges, device)
    time_products(g, device)
    time_sampling(g, device)
    time_minibatches(g, device, args.steps)
    del g
    time_molecules(device, args.steps, min(args.nodes // 10, 128))
    time_captured(min(args.nodes, 3000), device)
    any(time_attention(args.nodes >> cut, args.edges >> cut, device) for cut in range(10))
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
