"""Graphs with times, and the definition of what a seed sees in them, in plain Python."""

import collections
import math

import torch

import khop
from khop import EID, NID
from khop.dataloading import SEED_TIME


def with_times(g, dtype=torch.int64):
    """Give the edges the times "t" and the nodes "born", but for the last of several types."""
    generator = torch.Generator().manual_seed(3)
    for view, kinds, count, name, latest in (
        (g.edges, g.canonical_etypes, g.num_edges, "t", 20),
        (g.nodes, g.ntypes, g.num_nodes, "born", 12),
    ):
        for kind in kinds[:-1] or kinds:
            times = torch.randint(-3, latest, (count(kind),), generator=generator)
            view[kind].data[name] = times.to(dtype)
    return g


def seen_edges(g, etype, sampler):
    """Return a function from a node and a time to the times of the edges that it sees, by id."""
    near, far = g.edges(etype=etype)[:: -1 if sampler.edge_dir == "in" else 1]
    far_type = etype[0 if sampler.edge_dir == "in" else 2]
    known = [[] for _ in near]
    for table, ids in (
        (g.edges[etype].data.get(sampler.edge_time), torch.arange(len(near))),
        (g.nodes[far_type].data.get(sampler.node_time), far.long()),
    ):
        for own, time in zip(known, [] if table is None else table[ids].tolist(), strict=False):
            own.append(time)
    of_node = collections.defaultdict(list)
    for eid, node in enumerate(near.tolist()):
        of_node[node].append(eid)

    def seen(node, now):
        start = now - (sampler.window or math.inf)
        return {
            eid: max(known[eid], default=None)
            for eid in of_node[node]
            if not known[eid] or start < max(known[eid]) < now
        }

    return seen


def rows_of(data):
    return list(zip(data[NID].tolist(), data[SEED_TIME].tolist(), strict=True))


def assert_follow_the_definition(blocks, g, sampler, hidden=()):
    """Check every row of every block. ``hidden`` has the pairs (relation, id) that are excluded."""
    assert any(block.num_edges() for block in blocks)
    for block, fanout in zip(blocks, sampler.fanouts, strict=True):
        for etype in g.canonical_etypes:
            own = etype if sampler.edge_dir == "in" else etype[::-1]
            sources, targets = (
                rows_of(block.srcnodes[own[0]].data),
                rows_of(block.dstnodes[own[2]].data),
            )
            far = g.edges(etype=etype)[sampler.edge_dir == "out"].tolist()
            picked = [[] for _ in targets]
            edges = (*block.edges(etype=own), block.edges[own].data[EID])
            for source, target, eid in zip(*(ids.tolist() for ids in edges), strict=True):
                assert sources[source] == (far[eid], targets[target][1])
                picked[target].append(eid)
            seen = seen_edges(g, etype, sampler)
            for eids, target in zip(picked, targets, strict=True):
                times = {e: time for e, time in seen(*target).items() if (etype, e) not in hidden}
                _check_row(eids, times, fanout, sampler)


def _check_row(eids, times, fanout, sampler):
    assert set(eids) <= set(times)
    if sampler.replace:
        assert len(eids) == fanout * bool(times)
        return
    assert len(set(eids)) == len(eids) == (len(times) if fanout < 0 else min(fanout, len(times)))
    if sampler.strategy == "latest" and None not in times.values():
        assert eids == sorted(times, key=lambda eid: (-times[eid], eid))[: len(eids)]


def timed_edges(blocks):
    """Return, for each layer, the set of its edges with the time that each was picked for."""
    return [
        {
            (etype, *edge)
            for etype in block.canonical_etypes
            for edge in zip(
                block.edges[etype].data[EID].tolist(),
                block.dstnodes[etype[2]].data[SEED_TIME][block.edges(etype=etype)[1]].tolist(),
                strict=True,
            )
        }
        for block in blocks
    ]


def seeds_for(count, among, labels=False):
    ids, times = torch.arange(count) * 7 % among // 2, torch.arange(count) * 5 % 24 - 2
    return khop.dataloading.TimedSeeds(ids, times, ids * 100 + times if labels else None)
