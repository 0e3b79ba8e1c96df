"""``khop info``: recognise a file or folder, and describe it."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors
import scipy.io
import yaml

from khop import io
from khop.cli.console import show
from khop.cli.describe import describe_partition, describe_value
from khop.errors import DGLError
from khop.io import graph_files, tensor_files
from khop.storage.disk import NPY_ERRORS
from khop.tables import NodeTable
from khop.tables.cells import guess_kind
from khop.tables.rows import Rows
from khop.training.report import listed

_UNREADABLE = (*NPY_ERRORS, RecursionError, zipfile.BadZipFile, yaml.YAMLError)
_MANIFESTS = ("run.json", "graph.json", "checkpoint.json", "meta.yaml", "metadata.yaml")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")


def show_contents(path: Path) -> None:
    """Print what a file or folder holds."""
    try:
        lines = list(_folder(path) if path.is_dir() else _file(path))
    except (*_UNREADABLE, safetensors.SafetensorError, scipy.io.matlab.MatReadError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None
    for line in lines:
        show(line)


def _folder(path: Path) -> Iterator[str]:
    for name in _MANIFESTS:
        if (path / name).is_file():
            return _file(path / name)
    configs = [config for config in sorted(path.glob("*.json")) if _is_partition(config)]
    if configs:
        return (line for config in configs for line in _file(config))
    names = listed(sorted(entry.name for entry in path.iterdir()))
    raise DGLError(f"{path} is no graph, run or data set. Name one of its files: {names}.")


def _is_partition(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"graph_name"' in file.read(1 << 20)


def _file(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        head = file.read(8)
    magic, suffix = int.from_bytes(head, "little"), path.suffix.lower()
    if path.name == "run.json":
        yield from _run(path.parent)
    elif suffix == ".json" and _is_partition(path):
        yield f"A graph folder: {path}"
        yield from describe_partition(path)
    elif suffix in (".json", ".yaml"):
        yield f"A {suffix[1:].upper()} file: {path}"
        yield from describe_value(
            (json.loads if suffix == ".json" else yaml.safe_load)(path.read_bytes())
        )
    elif magic == graph_files.MAGIC:
        graphs, labels = io.load_graphs(path)
        nodes, edges = sum(g.num_nodes() for g in graphs), sum(g.num_edges() for g in graphs)
        yield f"A file of save_graphs: {len(graphs):,} graph(s), {nodes:,} nodes, {edges:,} edges"
        yield from (f"  the first: {line}" for g in graphs[:1] for line in describe_value(g))
        yield f"  labels: {listed(list(labels))}"
    elif magic == tensor_files.MAGIC:
        yield "A file of save_tensors"
        yield from describe_value(tensor_files.map_tensors(path))
    else:
        yield from _other(path, head, suffix)


def _other(path: Path, head: bytes, suffix: str) -> Iterator[str]:
    if suffix == ".npy":
        yield from describe_value(np.load(path, mmap_mode="r"))
    elif suffix == ".npz":
        with np.load(path) as arrays:
            yield f"NumPy arrays: {listed(arrays.files, 30)}"
    elif suffix == ".mat":
        shapes = [f"{name} {list(shape)}" for name, shape, _ in scipy.io.whosmat(path)]
        yield f"MATLAB arrays: {listed(shapes, 30)}"
    elif suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            shapes = [f"{name} {file.get_slice(name).get_shape()}" for name in list(file.keys())]
        yield f"Weights: {listed(shapes, 100)}"
    elif suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield f"An archive: {listed(archive.namelist())}"
    elif suffix in _PICKLES or head.startswith((b"\x80", b"PK\x03\x04")):
        yield "A pickle, read without running its code"
        yield from describe_value(io.load_pickle(path))
    else:
        yield _table(path)


def _table(path: Path) -> str:
    rows = Rows(NodeTable(path))
    kinds: list[str | None] = [None] * len(rows.names)
    for _, batch in rows:
        kinds = [kind or guess_kind(cells) for kind, cells in zip(kinds, batch, strict=True)]
    named = [f"{name} ({kind or 'empty'})" for name, kind in zip(rows.names, kinds, strict=True)]
    return f"A table of {rows.count:,} rows: {listed(named, 30)}"


def _run(path: Path) -> Iterator[str]:
    from khop.training.run_folder import RunFolder

    run = RunFolder(path)
    plan, metrics = run.plan(), run.metrics()
    yield f"A run of {plan.options.model} on the {plan.options.task} task of {plan.graph}"
    yield f"Input columns: {listed(plan.input_columns(), 30)}"
    if metrics is None:
        yield "It is unfinished; `khop train --resume` goes on."
    for name, value in (metrics or {}).items():
        if (
            name.startswith(("validation_", "test_", "best_", "epochs"))
            and name != "validation_scores"
        ):
            yield f"{name}: {value}"
