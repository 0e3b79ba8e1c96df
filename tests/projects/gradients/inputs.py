"""Small graphs, drawn with NumPy so that every build of PyTorch gets the same."""

import numpy as np
import torch

import dgl


def floats(random, *shape):
    return torch.from_numpy(random.standard_normal(shape)).float()


def ids(random, bound, count):
    return torch.from_numpy(random.randint(bound, size=count))


def connected(random, nodes):
    """Return an undirected ring with chords, without loops or parallel edges."""
    ring, chords = np.arange(nodes), random.randint(nodes, size=(2, nodes // 2))
    src, dst = np.hstack([[ring, np.roll(ring, 1)], chords[:, chords[0] != chords[1]]])
    pairs = np.unique(np.hstack([[src, dst], [dst, src]]), axis=1)
    return dgl.graph(tuple(pairs))


def molecules(random):
    """Return graphs with an atom type and a bond type under "feat"."""
    graphs = [connected(random, nodes) for nodes in (9, 14, 7, 11)]
    for g in graphs:
        g.ndata["feat"] = ids(random, 28, g.num_nodes())
        g.edata["feat"] = ids(random, 4, g.num_edges())
    return graphs


def typed(random, counts, relations):
    """Return a graph with the (source, name, destination, name of the reverse) ``relations``."""
    edges = {}
    for src, name, dst, reverse in relations:
        # Every node has an edge, which layers with attention ask for.
        length = 2 * max(counts[src], counts[dst])
        pairs = np.unique([random.permutation(length) % counts[end] for end in (src, dst)], axis=1)
        edges[src, name, dst], edges[dst, reverse, src] = tuple(pairs), tuple(pairs[::-1])
    return dgl.heterograph(edges, counts)
