"""Cases that run under both DGL and khop, and the files that hold DGL's results.

Each file in ``cases/`` lists ``CASES``. ``record.py`` runs them under real DGL, and
``test_recorded.py`` holds khop to what it saved. This file imports only what both sides have.
"""

import contextlib
import dataclasses
import functools
import importlib
import json
import pathlib
import warnings
from collections.abc import Callable, Mapping
from unittest import mock

import numpy as np
import torch

import dgl

HERE = pathlib.Path(__file__).parent
FORMAT_VERSION = 1
EVERYWHERE = ("graph", "block", "pair")
TYPED_EDGES = [("a", "aa", "a"), ("a", "ab", "b"), ("b", "ba", "a"), ("b", "again", "a")]


@dataclasses.dataclass
class Case:
    """One layer with one set of options.

    Attributes:
        build: Returns the layer.
        call: Takes the layer and a ``Data``; returns tensors, which may be nested.
        on: The kinds of ``Data`` to record. The checks below use the first.
        skip: The checks that do not apply: "seed", "empty", "shape", "autocast", "compile".
        fullgraph: The layer must compile without a graph break.
        dropout: Draw dropout masks with NumPy, since PyTorch's differ between its versions.
    """

    name: str
    build: Callable
    call: Callable
    on: tuple = ("graph",)
    skip: tuple = ()
    fullgraph: bool = False
    training: bool = True
    tolerance: float = 1e-4
    dropout: bool = False


class Data:
    """A small graph, and inputs that are equal on both sides. Floats have their gradients checked.

    Args:
        kind: "graph", "block" or "pair" (bipartite), in which every destination has an in-edge;
            "holes", in which some have none; "edgeless"; "batch", of three graphs; "typed" or
            "typed_block", with the relations ``TYPED_EDGES``.
        empty: Leave out all edges and nodes, except for the sources of a block or a pair.
        widen: Make the first float input one too wide in its last axis.
    """

    def __init__(self, kind, empty=False, widen=False):
        self.kind, self.leaves, self._widen = kind, [], widen
        self._random, self._scale = np.random.RandomState(0), int(not empty)
        self.graph = self._make_graph()
        self.num_src, self.num_dst = self.graph.num_src_nodes(), self.graph.num_dst_nodes()
        self.num_edges = self.graph.num_edges()

    def _make_graph(self):
        size = self._scale
        if self.kind in ("graph", "holes", "edgeless"):
            receivers = {"graph": 7, "holes": 5, "edgeless": 0}[self.kind]
            return dgl.graph(self._edges(7, receivers * size), num_nodes=7 * size)
        if self.kind == "block":
            return dgl.create_block(self._edges(8, 4 * size), 8, 4 * size)
        if self.kind == "pair":
            edges = {("u", "e", "v"): self._edges(5, 6 * size)}
            return dgl.heterograph(edges, {"u": 5, "v": 6 * size})
        if self.kind == "batch":
            counts = [4 * size, 2 * size, 5 * size]
            return dgl.batch([dgl.graph(self._edges(n, n), num_nodes=n) for n in counts])
        sources = {"a": 6 * size, "b": 5 * size}
        targets = {"typed": sources, "typed_block": {"a": 3 * size, "b": 2 * size}}[self.kind]
        edges = {(u, e, v): self._edges(sources[u], targets[v]) for u, e, v in TYPED_EDGES}
        if self.kind == "typed":
            return dgl.heterograph(edges, sources)
        return dgl.create_block(edges, sources, targets)

    def _edges(self, num_src, receivers):
        extra = self._random.randint(0, max(receivers, 1), 2 * receivers)
        dst = self._random.permutation(np.concatenate([np.arange(receivers), extra]))
        src = self._random.randint(0, max(num_src, 1), len(dst))
        return torch.tensor(src, dtype=torch.int64), torch.tensor(dst, dtype=torch.int64)

    def _leaf(self, draw, shape):
        if self._widen and not self.leaves:
            shape = (*shape[:-1], shape[-1] + 1)
        self.leaves.append(torch.tensor(draw(shape), dtype=torch.float32, requires_grad=True))
        # Not the leaf itself, which some layers would overwrite.
        return self.leaves[-1].clone()

    def randn(self, *shape):
        return self._leaf(self._random.standard_normal, shape)

    def positive(self, *shape):
        return self._leaf(functools.partial(self._random.uniform, 0.5, 1.5), shape)

    def ints(self, bound, *shape):
        return torch.tensor(self._random.randint(0, bound, shape), dtype=torch.int64)

    def src(self, *shape):
        return self.randn(self.num_src, *shape)

    def dst(self, *shape):
        return self.randn(self.num_dst, *shape)

    def edge(self, *shape):
        return self.randn(self.num_edges, *shape)

    def weights(self, *shape):
        return self.positive(self.num_edges, *shape)

    def feat(self, *shape):
        """Node features: a pair on a bipartite graph, and a dict on a typed one."""
        if self.kind.startswith("typed"):
            return {t: self.randn(self.graph.num_src_nodes(t), *shape) for t in "ab"}
        return (self.src(*shape), self.dst(*shape)) if self.kind == "pair" else self.src(*shape)


def topics():
    return sorted(path.stem for path in (HERE / "cases").glob("[a-z]*.py"))


def cases_of(topic):
    cases = importlib.import_module(f"nn.cases.{topic}").CASES
    assert len({case.name for case in cases}) == len(cases), f"{topic} repeats a name"
    return cases


def build(case):
    torch.manual_seed(0)
    return case.build().train(case.training)


def perturb(layer):
    """Move the parameters off their initial values, since zeros and ones would hide mistakes."""
    random = np.random.RandomState(1)
    with torch.no_grad():
        for _, parameter in sorted(layer.named_parameters()):
            if parameter.requires_grad:
                parameter += torch.tensor(random.uniform(-0.1, 0.1, tuple(parameter.shape)))
    return layer


def forward(case, layer, data):
    """Return the outputs by name."""
    torch.manual_seed(1)
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        if case.dropout:
            np.random.seed(3)
            stack.enter_context(mock.patch("torch.nn.functional.dropout", _dropout))
        return dict(_flatten("output", case.call(layer, data)))


def _dropout(values, p=0.5, training=True, inplace=False):
    if not (training and p):
        return values
    kept = np.random.random_sample(tuple(values.shape)) >= p
    return values * torch.tensor(kept, device=values.device) / (1 - p)


def backward(outputs, layer, data):
    """Return copies of the outputs, with the gradients and the buffers, by name."""
    results = {name: value.detach().clone() for name, value in outputs.items()}
    random = np.random.RandomState(2)
    terms = [
        (value * torch.tensor(random.standard_normal(tuple(value.shape))).float()).sum()
        for value in outputs.values()
        if value.requires_grad
    ]
    if terms:
        sum(terms).backward()
    for name, value in [*enumerate(data.leaves), *layer.named_parameters()]:
        grad = torch.zeros_like(value) if value.grad is None else value.grad.to_dense()
        results[f"gradient.{name}"] = grad.detach()
    return results | {f"buffer.{name}": value for name, value in layer.named_buffers()}


def _flatten(name, value):
    if isinstance(value, torch.Tensor):
        yield name, value
    elif value is not None:
        parts = sorted(value.items()) if isinstance(value, Mapping) else enumerate(value)
        for key, part in parts:
            yield from _flatten(f"{name}.{key}", part)


def save(topic, groups):
    """Write {group: {name: tensor}} as one array and an index, which keeps the file small."""
    index = {
        group: {name: [str(x.dtype)[6:], *x.shape] for name, x in tensors.items()}
        for group, tensors in groups.items()
    }
    values = [x.detach().float().flatten() for tensors in groups.values() for x in tensors.values()]
    header = {"version": FORMAT_VERSION, "dgl": dgl.__version__, "index": index}
    np.savez_compressed(
        HERE / "recorded" / f"{topic}.npz",
        header=np.bytes_(json.dumps(header)),
        values=torch.cat(values).numpy(),
    )


@functools.cache
def load(topic):
    with np.load(HERE / "recorded" / f"{topic}.npz") as file:
        header, values = json.loads(file["header"].item()), torch.from_numpy(file["values"])
    assert header["version"] == FORMAT_VERSION
    groups = {group: {} for group in header["index"]}
    for group, entries in header["index"].items():
        for name, (dtype, *shape) in entries.items():
            count = torch.Size(shape).numel()
            groups[group][name] = values[:count].reshape(shape).to(getattr(torch, dtype))
            values = values[count:]
    return groups
