"""Graphs to sample from, and checks on what was sampled."""

import collections
import itertools
import math

import scipy.stats
import torch

import khop
from khop import EID, NID


def stars(count, degree, shared=False, outgoing=False, **edata):
    """Return a graph whose first ``count`` nodes are hubs. Edge ``h * degree + j`` is hub h's j-th.

    Hubs draw independently, so one call gives ``count`` trials. With ``shared``, all hubs have the
    same leaves. ``edata`` gives the features of one hub's edges.
    """
    eids = torch.arange(count * degree)
    hubs, leaves = eids // degree, count + (eids % degree if shared else eids)
    g = khop.graph((hubs, leaves) if outgoing else (leaves, hubs))
    g.edata.update({name: torch.as_tensor(values).repeat(count) for name, values in edata.items()})
    return g


def subsets(eids, degree):
    """Count how many hubs of ``stars`` got each sorted tuple of their edges."""
    by_hub = collections.defaultdict(list)
    for eid in sorted(eids.tolist()):
        by_hub[eid // degree].append(eid % degree)
    return collections.Counter(map(tuple, by_hub.values()))


def subset_law(weights, fanout, replace=False):
    """Return the chance of each sorted tuple, for draws one by one in proportion to weight."""
    law = collections.Counter()
    for order in itertools.product(range(len(weights)), repeat=fanout):
        left, chance = list(weights), 1.0
        for entry in order:
            chance *= left[entry] / sum(left)
            left[entry] *= replace
        law[tuple(sorted(order))] += chance
    return law


def assert_follows(counts, law):
    """Check by chi-square that outcomes were counted in proportion to ``law``."""
    law = {outcome: chance for outcome, chance in law.items() if chance}
    assert set(counts) <= set(law)
    scale = sum(counts.values()) / math.fsum(law.values())
    expected = [chance * scale for chance in law.values()]
    assert scipy.stats.chisquare([counts[outcome] for outcome in law], expected).pvalue > 1e-3


def random_graph(nodes=60, edges=600):
    """Return a multigraph with features, in which edge i + E/2 is the reverse of edge i."""
    generator = torch.Generator().manual_seed(nodes)
    u, v = torch.randint(nodes, (2, edges // 2), generator=generator)
    g = khop.graph((torch.cat([u, v]), torch.cat([v, u])), num_nodes=nodes)
    g.ndata["x"], g.ndata["y"] = torch.randn(nodes, 3, generator=generator), g.nodes() % 4
    g.edata["w"] = torch.rand(edges, generator=generator) + 0.1
    return g


def typed_graph(idtype=torch.int64):
    """Return users and items, where "sold" holds the reverses of "buys" under the same ids."""
    generator = torch.Generator().manual_seed(1)
    users, friends, items = (torch.randint(n, (120,), generator=generator) for n in (20, 20, 9))
    relations = {
        ("user", "buys", "item"): (users, items),
        ("item", "sold", "user"): (items, users),
        ("user", "knows", "user"): (users, friends),
    }
    g = khop.heterograph(relations, {"user": 20, "item": 9}).astype(idtype)
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = torch.randn(g.num_nodes(ntype), 3, generator=generator)
    return g


def assert_edges_are_the_parents(sample, g):
    """Check that each edge of a block or subgraph joins the nodes that its ``EID`` does."""
    for etype in sample.canonical_etypes:
        src, dst = sample.edges(etype=etype)
        ends = g.find_edges(sample.edges[etype].data[EID], etype)
        assert torch.equal(sample.srcnodes[etype[0]].data[NID][src], ends[0])
        assert torch.equal(sample.dstnodes[etype[2]].data[NID][dst], ends[1])


def plain(batch):
    """Return all that a batch holds as nested lists, to compare with ``==``."""
    if isinstance(batch, khop.DGLGraph):
        edges = [batch.edges(etype=etype) for etype in batch.canonical_etypes]
        return plain(
            [
                edges,
                [
                    dict(frame)
                    for frame in batch._contents.node_frames + batch._contents.edge_frames
                ],
            ]
        )
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    if isinstance(batch, torch.Tensor):
        return batch.tolist()
    return [plain(part) for part in batch] if isinstance(batch, list | tuple) else batch
