import types

import numpy as np
import pandas as pd
import pytest

import khop


def generated(count=400, seed=0):
    """Return people whose labels follow from their own columns and from their surroundings."""
    random = np.random.default_rng(seed)
    ids = np.array([f"p{node}" for node in range(count)])
    src, dst = np.arange(count).repeat(2), random.integers(count, size=2 * count)
    src, dst = src[src != dst], dst[src != dst]
    nodes = pd.DataFrame(
        {"id": ids, "size": random.normal(size=count), "noise": random.normal(size=count)}
    )
    nodes["flag"], nodes["colour"] = (
        random.random(count) < 0.12,
        random.choice(["red", "blue", "green"], count),
    )
    edges = pd.DataFrame({"src": ids[src], "dst": ids[dst], "amount": random.normal(size=len(src))})
    flags = nodes["flag"].to_numpy()
    near = np.bincount(src, flags[dst], count) + np.bincount(dst, flags[src], count)
    tags = np.char.add(
        np.where(nodes["size"] > 0, "big;", ""), np.where(nodes["colour"] == "red", "warm", "cool")
    )
    labels = {
        "exposed": (near > 0).astype(int),
        "price": 100 + 10 * nodes["size"] + 5.0 * (nodes["colour"] == "red"),
        "income": np.bincount(dst, edges["amount"], count),
        "tags": tags,
    }
    edge_labels = {
        "fee": edges["amount"] + nodes["size"].to_numpy()[dst],
        "alike": np.where(edges["amount"] > nodes["size"].to_numpy()[src], "yes", "no"),
    }
    return types.SimpleNamespace(nodes=nodes, edges=edges, labels=labels, edge_labels=edge_labels)


@pytest.fixture(scope="session")
def people():
    return generated()


@pytest.fixture(scope="session")
def tables(people):
    """Return the tables with one label, and a split."""

    def with_label(name, source=people):
        side = "nodes" if name in source.labels else "edges"
        frame = getattr(source, side).assign(**{name: (source.labels | source.edge_labels)[name]})
        frame["part"] = np.resize(["train", "train", "test", "val", "train"], len(frame))
        return {"nodes": source.nodes, "edges": source.edges} | {side: frame}

    return with_label


@pytest.fixture(scope="session")
def fit(tables):
    """Train briefly."""

    def train(name, given=None, **options):
        brief = {} if options.get("model") == "trees" else {"epochs": 2, "hidden": 16}
        return khop.fit(given or tables(name), label=name, verbose=False, **(brief | options))

    return train


@pytest.fixture(scope="session")
def other_people():
    return generated(300, 1)
