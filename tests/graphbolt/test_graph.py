import collections
import io
import os
import pickle

import pytest
import torch

import khop
from khop import graphbolt as gb
from sampled import assert_follows, plain, random_graph, stars, subset_law, subsets, typed_graph

HUBS = 2000
METHODS = ["sample_neighbors", "sample_layer_neighbors"]


def fused(g):
    return gb.from_dglgraph(g, g.is_homogeneous, include_original_edge_id=True)


def two_relations(**changes):
    """Return a graph whose node 0 has in-edges of both relations, not sorted by relation."""
    fields = {
        "csc_indptr": torch.tensor([0, 4, 5, 5, 5]),
        "indices": torch.tensor([2, 1, 3, 0, 3]),
        "node_type_offset": torch.tensor([0, 2, 4]),
        "type_per_edge": torch.tensor([1, 0, 1, 0, 1]),
        "node_type_to_id": {"a": 0, "b": 1},
        "edge_type_to_id": {"a:near:a": 0, "b:far:a": 1},
    }
    return gb.fused_csc_sampling_graph(**fields | changes)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("fanouts", [[-1], [-1] * 3])
def test_typed_edges_are_those_of_the_original_graph(fanouts, idtype):
    g, seeds = typed_graph(idtype), {"user": torch.tensor([7, 2]), "item": torch.tensor([8])}
    graph = fused(g)
    assert graph.num_nodes == {"item": 9, "user": 20}
    assert list(graph.num_edges.values()) == [120] * 3
    sample = graph.sample_neighbors(seeds, fanouts)
    for etype in g.canonical_etypes:
        key, own = gb.etype_tuple_to_str(etype), seeds[etype[2]].to(idtype)
        matrix, eids = sample.sampled_csc[key], sample.original_edge_ids[key]
        assert plain(eids) == plain(g.in_edges(own, "eid", etype))
        ends = [matrix.indices, gb.expand_indptr(matrix.indptr, node_ids=own)]
        assert plain(ends) == plain(g.find_edges(eids, etype))
        assert matrix.indices.dtype == eids.dtype == idtype


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weights", [None, [1.0, 0.0, 4.0, 2.0], [True, False, True, True]])
def test_subsets_follow_the_weights(method, replace, weights):
    graph = fused(stars(HUBS, 4, w=weights or [1.0] * 4))
    sample = getattr(graph, method)(torch.arange(HUBS), [2], replace, weights and "w")
    assert len(sample.original_edge_ids) == 2 * HUBS
    assert_follows(subsets(sample.original_edge_ids, 4), subset_law(weights or [1] * 4, 2, replace))


@pytest.mark.parametrize("method", METHODS)
def test_one_fanout_is_for_all_relations_together(method):
    ends = stars(HUBS, 4).edges()
    first = torch.arange(4 * HUBS) % 4 == 0
    parts = {("n", "a", "n"): first, ("n", "b", "n"): ~first}
    g = khop.heterograph({etype: (ends[0][own], ends[1][own]) for etype, own in parts.items()})
    sample, seeds = getattr(fused(g), method), {"n": torch.arange(HUBS)}
    a, b = (matrix.indptr.diff() for matrix in sample(seeds, [2]).sampled_csc.values())
    assert_follows(collections.Counter(zip(*plain([a, b]), strict=True)), {(1, 1): 1, (0, 2): 1})
    a, b = (matrix.indptr.diff() for matrix in sample(seeds, [0, 2]).sampled_csc.values())
    assert plain([a.unique(), b.unique()]) == [[0], [2]]


@pytest.mark.parametrize("fanouts", [[9], [9, 9]])
def test_columns_need_not_be_sorted_by_relation(fanouts):
    sample = two_relations().sample_neighbors({"a": torch.tensor([1, 0])}, fanouts)
    assert plain(sample.original_edge_ids) == {"a:near:a": [1, 3], "b:far:a": [4, 0, 2]}
    far = sample.sampled_csc["b:far:a"]
    assert plain([far.indptr, far.indices]) == [[0, 1, 3], [1, 0, 1]]


@pytest.mark.parametrize("options", [{}, {"probs_name": "w"}, {"replace": True}])
def test_layer_sampling_shares_its_choices_between_seeds_and_calls(options):
    graph = fused(stars(20, 40, shared=True, w=torch.rand(40) + 0.5))
    picked = [
        subsets(
            graph.sample_layer_neighbors(
                torch.arange(20), [5], random_seed=[seed], **options
            ).original_edge_ids,
            40,
        )
        for seed in (1, 1, 2)
    ]
    assert list(picked[0].values()) == [20]
    assert picked[0] == picked[1] != picked[2]


@pytest.mark.parametrize("method", METHODS)
def test_temporal_picks_are_uniform_inside_the_window(method):
    g = stars(HUBS, 6, t=[1, 2, 3, 4, 4, 5])
    g.ndata["born"] = torch.cat([torch.zeros(HUBS), torch.tensor([2, 2, 2, 2, 5, 2] * HUBS)]).long()
    g.ndata["born"][:HUBS] = 9
    seeds, times, spans = torch.arange(HUBS), torch.full((HUBS,), 5), torch.full((HUBS,), 4)
    sample = getattr(fused(g), f"temporal_{method}")
    eids = sample(seeds, times, [2], False, spans, None, "born", "t").original_edge_ids
    assert_follows(subsets(eids, 6), subset_law([0, 1, 1, 1, 0, 0], 2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("prob", [None, "w"])
def test_a_window_holds_for_the_edge_and_for_its_neighbor(method, prob):
    g = stars(1, 4, t=[4, 4, 1, 4], w=[1.0, 1, 1, 1])
    g.ndata["born"] = torch.tensor([0, 3, 1, 3, 2])
    sample, asked = getattr(fused(g), f"temporal_{method}"), torch.tensor([[0], [5], [4]])
    for names, seen in (
        (("born", "t"), [0, 3]),
        ((None, "t"), [0, 1, 3]),
        (("born", None), [0, 2, 3]),
    ):
        for fanout in (3, -1):
            picked = sample(*asked[:2], [fanout], False, asked[2], prob, *names)
            assert sorted(picked.original_edge_ids.tolist()) == seen


def test_negative_destinations_are_uniform_within_their_type():
    pairs = torch.tensor([[19, 0], [4, 8]])
    made = fused(typed_graph()).sample_negative_edges_uniform("user:buys:item", pairs, 900)
    assert plain([made[:2], made[2:, 0]]) == [plain(pairs), [19] * 900 + [4] * 900]
    assert_follows(collections.Counter(made[2:, 1].tolist()), dict.fromkeys(range(9), 1))


@pytest.mark.parametrize("wrong", [-1, 60, 2**32, 0.5])
@pytest.mark.parametrize(
    "call",
    [
        lambda graph, ids: graph.in_subgraph(ids),
        lambda graph, ids: graph.sample_neighbors(ids, [1]),
        lambda graph, ids: graph.sample_layer_neighbors(ids, [1]),
        lambda graph, ids: graph.temporal_sample_neighbors(ids, torch.tensor([1, 1]), [1]),
        lambda graph, ids: graph.sample_negative_edges_uniform(None, ids[None], 1),
    ],
)
def test_wrong_ids_are_refused(call, wrong):
    graph = fused(random_graph().int())
    call(graph, torch.tensor([0, 59]))
    with pytest.raises(khop.DGLError, match="seeds"):
        call(graph, torch.tensor([0, wrong]))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("csc_indptr", [0, 4, 3, 5, 5], "indptr"),
        ("csc_indptr", [0, 4, 5, 5, 9], "indptr"),
        ("indices", [2, 1, 3, 0, 4], "below 4"),
        ("indices", [2, 1, 3, 0, -1], "-1"),
        ("indices", [2, 1, 3, 0, 1], "Edge 4"),
        ("type_per_edge", [1, 0, 1, 0, 2], "type_per_edge"),
        ("type_per_edge", [1, 0, 1], "type_per_edge"),
        ("node_type_offset", [0, 5, 4], "node_type_offset"),
    ],
)
def test_a_malformed_structure_is_refused(field, value, cause):
    with pytest.raises(khop.DGLError, match=cause):
        two_relations(**{field: torch.tensor(value)}).in_subgraph({"a": torch.tensor([0])})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({"c": torch.tensor([0])}, [1]), "'c'"),
        ((torch.tensor([0]), [1]), "dict"),
        (({}, [1, 1, 1]), "fanouts"),
        (({}, [-2]), "fanouts"),
        (({}, [1], False, "w"), "w does not exist"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(khop.DGLError, match=cause):
        two_relations().sample_neighbors(*arguments)


def test_arrays_are_checked_again_once_written_to():
    graph, seeds = two_relations(), {"a": torch.tensor([1])}
    for source in (3, 2):
        graph.indices[4] = source
        sample = graph.sample_neighbors(seeds, [1, 1])
        assert plain(sample.sampled_csc["b:far:a"].indices) == [source - 2]
    graph.indices[4] = 10**9
    with pytest.raises(khop.DGLError, match="1000000000"):
        graph.in_subgraph(seeds)


def test_a_graph_survives_pickling_and_safe_loading():
    graph = two_relations(edge_attributes={"w": torch.rand(5)})
    torch.save(graph, file := io.BytesIO())
    file.seek(0)
    for copy in (pickle.loads(pickle.dumps(graph)), torch.load(file, weights_only=True)):
        assert plain(copy._fields()) == plain(graph._fields())
    restore, (state,) = graph.__reduce__()
    with pytest.raises(khop.DGLError, match="version 1, not 2"):
        restore(state | {"fused_version": 2})


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX shared memory")
def test_shared_memory_holds_attributes_of_any_kind_while_its_owner_lives():
    attributes = {"offset": torch.rand(4, 2).half(), "on": torch.rand(4) > 0.5}
    graph = two_relations(node_attributes=attributes, edge_attributes={"none": torch.ones(5, 0)})
    owner = graph.copy_to_shared_memory(name := f"fused-{os.getpid()}")
    opened = gb.load_from_shared_memory(name)
    assert plain(opened._fields()) == plain(graph._fields())
    assert opened.node_attributes["offset"].dtype == torch.float16
    owner.indices[0] = 3
    assert opened.indices[0] == 3
    del owner
    with pytest.raises(khop.DGLError, match=name):
        gb.load_from_shared_memory(name)
