import pytest
import torch

import khop
from khop import EID, sampling
from sampled import assert_follows, random_graph, stars, subset_law, subsets

HUBS = 3000


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_top_k_keeps_each_nodes_extreme_edges(edge_dir, ascending):
    g = random_graph()
    near, weights, expected = g.edges()[edge_dir == "in"], g.edata["w"].tolist(), []
    for node in g.nodes():
        own = (near == node).nonzero()[:, 0].tolist()
        expected += sorted(own, key=weights.__getitem__, reverse=not ascending)[:3]
    assert g.select_topk(3, "w", None, edge_dir, ascending).edata[EID].tolist() == expected


def test_top_k_tells_apart_integers_that_floats_cannot():
    g = stars(1, 3, t=[2**60, 2**60 + 2, 2**60 + 1])
    assert g.select_topk(2, "t").edata[EID].tolist() == [1, 2]


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_biased_picks_weigh_each_edge_by_its_tag(edge_dir, replace):
    tags, bias = [2, 0, 1, 2, 0], [1.0, 0.0, 3.0]
    g = stars(HUBS, 5, shared=True, outgoing=edge_dir == "out")
    sort = khop.sort_csr_by_tag if edge_dir == "out" else khop.sort_csc_by_tag
    g = sort(g, torch.tensor([0] * HUBS + tags))
    sample = g.sample_neighbors_biased(range(HUBS), 2, bias, edge_dir, replace=replace)
    assert_follows(subsets(sample.edata[EID], 5), subset_law([bias[t] for t in tags], 2, replace))


def test_each_former_relation_has_its_own_fanout_and_weights():
    first, second = stars(HUBS, 4), stars(HUBS, 3, w=[1.0, 2.0, 5.0])
    g = khop.graph(tuple(map(torch.cat, zip(first.edges(), second.edges(), strict=True))))
    offsets, prob = [0, 4 * HUBS], [None, second.edata["w"]]
    eids = sampling.sample_etype_neighbors(g, range(HUBS), offsets, [2, 1], prob=prob).edata[EID]
    assert len(eids) == 3 * HUBS
    assert_follows(subsets(eids[eids < 4 * HUBS], 4), subset_law([1] * 4, 2))
    assert_follows(subsets(eids[eids >= 4 * HUBS] - 4 * HUBS, 3), subset_law([1, 2, 5], 1))
