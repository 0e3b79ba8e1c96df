"""Flatten a data set of DGL's or of khop's into named arrays, and those into a short record."""

import hashlib
import importlib
import random
import types

import numpy as np
import torch

from .raw_collections import chain_molecule

_FACTS = (
    "name", "num_classes", "num_labels", "num_tasks", "num_nodes", "num_rels", "predict_category",
    "max_num_node", "gclasses", "nclasses", "dim_nfeats", "train_idx", "val_idx", "test_idx",
    "val_edges", "test_edges",
)  # fmt: skip


class _Names(dict):
    def __missing__(self, name):
        if name != "ogb":
            return getattr(importlib.import_module("dgl.data"), name)
        parts = (
            importlib.import_module(f"ogb.{task}proppred") for task in ("node", "link", "graph")
        )
        return types.SimpleNamespace(**{k: v for part in parts for k, v in vars(part).items()})


def load(call, root):
    np.random.seed(0)
    random.seed(0)
    return eval(call, {}, _Names(root=str(root), chain_molecule=chain_molecule))


def flatten(dataset, facts=_FACTS, more_facts=""):
    """Return lists of arrays by name. Those of items have an array for each item."""
    found = {}

    def add(name, value):
        if hasattr(value, "canonical_etypes"):
            for ntype in value.ntypes:
                add(
                    f"{name}/nodes/{ntype}",
                    {"#": value.num_nodes(ntype), **value.nodes[ntype].data},
                )
            for etype in value.canonical_etypes:
                ends = torch.stack(value.edges(etype=etype), 1)
                add(f"{name}/edges/{' '.join(etype)}", {"#": ends, **value.edges[etype].data})
        elif isinstance(value, dict | tuple):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                add(f"{name}/{key}", part)
        elif hasattr(value, "toarray"):
            add(name, value.toarray())
        elif value is not None and "__orig__" not in name:  # DGL leaves this scratch column.
            found.setdefault(name, []).append(np.asarray(value))

    for index in range(
        1 if "Fraud" in type(dataset).__name__ else len(dataset)
    ):  # DGL's len fails.
        add("item", dataset[index])
    for fact in (*facts, *more_facts.split()):
        try:
            add(fact, getattr(dataset, fact, None))
        except TypeError:  # DGL's num_classes, for regression.
            continue
    return found


def facts_in(arrays):
    return sorted({name.partition("/")[0] for name in arrays} - {"item"})


def record(arrays, renumbered):
    """Return a digest of names, shapes, dtypes and exact values, and weighted sums of floats."""
    digest, sums = hashlib.sha1(), []
    for name, parts in sorted((_without_order(arrays) if renumbered else arrays).items()):
        digest.update(repr((name, [(part.shape, part.dtype.str) for part in parts])).encode())
        values = np.concatenate([part.ravel() for part in parts])
        if values.dtype.kind == "f":
            sums.append(float(f"{np.abs(values) @ (np.arange(len(values)) % 101 + 1.0):.9g}"))
        else:
            digest.update(values.tobytes())
    return {"facts": " ".join(facts_in(arrays)), "digest": digest.hexdigest()[:16], "sums": sums}


def agree(ours, theirs):
    """Say whether two records are the same, to within float32's rounding."""
    return ours["digest"] == theirs["digest"] and np.allclose(ours["sums"], theirs["sums"], 1e-6, 0)


def _as_one_number(rows):
    return rows if rows.ndim == 1 else rows @ np.arange(1, rows.shape[1] + 1, dtype=np.uint64)


def _without_order(arrays):
    """Know each node only by its whole numbers and its surroundings, and sort by that."""
    (ends,), edges = arrays["item/edges/_N _E _N/#"], "item/edges/_N _E _N/#"
    columns = {
        name: parts[0] for name, parts in arrays.items() if "nodes/" in name and parts[0].ndim
    }
    colours = sum(
        _as_one_number(column.astype(np.uint64)) << np.uint64(8 * place)
        for place, (_, column) in enumerate(sorted(columns.items()))
        if column.dtype.kind != "f"
    )
    for _ in range(6):
        mixed = (colours + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
        colours = mixed * np.uint64(5)
        np.add.at(colours, ends[:, 1], mixed[ends[:, 0]])
        np.add.at(colours, ends[:, 0], mixed[ends[:, 1]] * np.uint64(3))
    feat = columns["item/nodes/_N/feat"]
    order = np.lexsort([feat @ np.sqrt(np.arange(feat.shape[1]) + 2), colours])
    pairs = colours[ends]
    return {
        **arrays,
        **{name: [column[order]] for name, column in columns.items()},
        edges: [pairs[np.lexsort(pairs.T)]],
    }
