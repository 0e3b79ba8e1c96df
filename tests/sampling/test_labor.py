import collections
import itertools
import math

import numpy as np
import pytest
import torch

import khop
from khop import EID
from khop.dataloading import DataLoader, LaborSampler, NeighborSampler
from khop.runtime.readback import answered
from khop.sampling.request import Request
from khop.sampling.source import source_of
from khop.sampling.variates import pick_labor
from sampled import assert_edges_are_the_parents, assert_follows, random_graph, stars, subsets

HUBS = 4000


@pytest.mark.parametrize("excluded", [(), (1,)])
@pytest.mark.parametrize("share", [0, 0.4])
def test_edges_are_kept_independently_with_fanout_over_degree(share, excluded):
    g, eids = stars(HUBS, 5), torch.arange(5 * HUBS)
    hidden = eids[torch.isin(eids % 5, torch.tensor(excluded))]
    drift = {"random_seed": [1, 2], "seed2_contribution": share}
    sample, _ = g.sample_labors(range(HUBS), 2, exclude_edges=hidden, **drift)
    counts, eligible = subsets(sample.edata[EID], 5), [j for j in range(5) if j not in excluded]
    counts[()], chance = HUBS - counts.total(), 2 / len(eligible)
    law = {
        kept: chance**size * (1 - chance) ** (len(eligible) - size)
        for size in range(6)
        for kept in itertools.combinations(eligible, size)
    }
    assert_follows(counts, law)


def test_seeds_with_the_same_neighbours_choose_the_same():
    sample, _ = stars(50, 40, shared=True).sample_labors(range(50), 10)
    assert list(subsets(sample.edata[EID], 40).values()) == [50]


def copies(count):
    """Return a small graph, and many copies of it, which draw independently."""
    g = random_graph(12, 120)
    return g, khop.batch([g] * count)


def weighted_means(g, weights, values):
    dst, zeros = g.edges()[1], torch.zeros(g.num_nodes(), dtype=torch.float64)
    sums = [zeros.index_add(0, dst, terms.double()) for terms in (weights * values, weights)]
    return sums[0] / sums[1]


def assert_unbiased(estimates, truth):
    trials = (~estimates.isnan()).sum(0)
    errors = ((estimates - estimates.nanmean(0)).square().nanmean(0) / trials).sqrt()
    assert ((estimates.nanmean(0) - truth).abs() <= 4 * errors + 1e-6).all()


def test_the_mean_over_a_block_is_unbiased():
    g, many = copies(2000)
    many = many.to_simple(copy_ndata=True)
    _, _, (block,) = LaborSampler([3]).sample(many, many.nodes())
    estimates = weighted_means(
        block, torch.ones(block.num_edges()), block.srcdata["x"][block.edges()[0], 0]
    )[: many.num_nodes()]
    g = g.to_simple(copy_ndata=True)
    truth = weighted_means(g, torch.ones(g.num_edges()), g.ndata["x"][g.edges()[0], 0])
    assert_unbiased(estimates.view(2000, 12), truth)


@pytest.mark.parametrize(("weighted", "rounds"), [(True, 0), (False, 1), (False, -1), (True, -1)])
def test_weights_over_chances_estimate_the_weighted_mean_without_bias(weighted, rounds):
    g, many = copies(2000)
    weights = many.edata["w"].double() if weighted else torch.ones(many.num_edges()).double()
    weights /= weights.max()
    request = Request(0, many.nodes(), 3, khop.rng.derive_key(5, 0), labor=True)
    (eligible,) = source_of(many).eligible_edges([request])
    picks, ratios = answered(pick_labor(eligible, weights[eligible.edge_ids()], request, rounds))
    src, dst = many.find_edges(picks.edge_ids().long())
    zeros = torch.zeros(many.num_nodes(), dtype=torch.float64)
    sums = zeros.index_add(0, dst, ratios * many.ndata["x"][src, 0])
    estimates = sums / zeros.index_add(0, many.edges()[1], weights)
    truth = weighted_means(g, weights[:120], g.ndata["x"][g.edges()[0], 0])
    assert_unbiased(estimates.view(2000, 12), truth)

    # Users get those ratios, scaled to average 1 for each node.
    many.edata["w"] = weights
    sample, (factors,) = many.sample_labors(many.nodes(), 3, "in", "w", rounds, random_seed=5)
    assert torch.equal(sample.edata[EID], picks.edge_ids())
    means = weighted_means(sample, torch.ones_like(ratios), ratios)
    torch.testing.assert_close(factors, ratios / means[dst])


@pytest.mark.parametrize("fanout", [0, 3, -1])
def test_blocks_carry_their_edge_weights(fanout):
    g = random_graph()
    g.edata["w"][::2] = 0
    for block in LaborSampler([fanout] * 2, prob="w", importance_sampling=1).sample(g, [1, 2])[2]:
        assert_edges_are_the_parents(block, g)
        assert bool(block.num_edges()) == bool(fanout)
        assert (block.edata["w"] > 0).all()
        assert not fanout or block.edata["edge_weights"].mean() == pytest.approx(1)


@pytest.mark.parametrize("dependent", [False, True])
def test_dependent_layers_repeat_their_picks(dependent):
    blocks = LaborSampler([2, 2], layer_dependency=dependent).sample(stars(50, 9), range(50))[2]
    assert torch.equal(blocks[0].edata[EID], blocks[1].edata[EID]) == dependent


@pytest.mark.parametrize("period", [0, 1, 4])
@pytest.mark.parametrize("in_loader", [False, True])
def test_dependent_batches_redraw_a_share_of_the_variates(in_loader, period):
    g, sampler = stars(1, 40000), LaborSampler([10000], batch_dependency=period)
    if in_loader:
        loader = DataLoader(g, [0] * 3, sampler)
        batches = [batch for _ in range(3) for batch in loader]
    else:
        batches = [sampler.sample(g, [0]) for _ in range(9)]
    picked = [set(blocks[0].edata[EID].tolist()) for *_, blocks in batches]
    # A neighbour that was redrawn is still picked again a quarter of the time.
    kept = 1 - 0.75 / period if period else 1
    for before, after in itertools.pairwise(picked):
        assert len(after) == pytest.approx(10000, rel=0.04)
        assert len(before & after) / len(before) == pytest.approx(kept, abs=0.02)
    assert len(picked[0] & picked[4]) / 10000 == pytest.approx(0.25 if period else 1, abs=0.04)


def test_samplers_with_one_seed_share_their_variates():
    g, samplers = stars(2, 400, shared=True), [LaborSampler([40]), LaborSampler([40])]
    for sampler in samplers:
        sampler.set_seed(7)
    reached = collections.Counter(
        tuple(sampler.sample(g, [hub])[0][1:].tolist())
        for _ in range(3)
        for hub, sampler in enumerate(samplers)
    )
    assert list(reached.values()) == [2, 2, 2]


@pytest.mark.parametrize(
    ("sampler", "as_in_dgl"),
    [
        (NeighborSampler([10] * 3), 8700),
        (LaborSampler([10] * 3), 5000),
        (LaborSampler([10] * 3, importance_sampling=-1), 3000),
    ],
)
def test_input_nodes_on_tolokers(real_data, sampler, as_in_dgl):
    edges = np.load(real_data / "tolokers" / "tolokers.npz")["edges"]
    g = khop.to_bidirected(khop.graph(tuple(edges.T)))
    counts = [len(sampler.sample(g, torch.randperm(g.num_nodes())[:256])[0]) for _ in range(10)]
    assert math.isclose(np.mean(counts), as_in_dgl, rel_tol=0.05)
