"""What programs on DistDGL rely on beyond its manual."""

import inspect

import numpy as np
import pytest
import torch
from dgl.dataloading import NeighborSampler
from dgl.distributed import DistDataLoader, EdgeCollator
from dgl.distributed.dist_dataloader import _remove_kwargs_dist
from dgl.distributed.id_map import IdMap

import dgl
from distributed.launching import PATIENT, run_ranks
from distributed.own_requests import check_requests, on_two_ranks
from partitioned import assert_same, typed_graph, write_parts

KNOWS, LIKES = ("user", "likes", "user"), ("user", "likes", "item")


@pytest.fixture
def written(tmp_path):
    yield write_parts(typed_graph(), "typed", 2, tmp_path, part_method="random")
    dgl.distributed.exit_client()


@pytest.fixture
def g(written):
    return dgl.distributed.DistGraph("typed", part_config=written[0])


def test_a_loader_is_its_own_iterator_and_iter_restarts_it(g):
    seeds, sampler = {"user": torch.arange(10)}, NeighborSampler([2])
    loader = dgl.dataloading.DistNodeDataLoader(g, seeds, sampler, batch_size=4)
    assert (loader.expected_idxs, loader.collator.nids) == (3, seeds)
    assert next(loader)[1]["user"].tolist() == [0, 1, 2, 3]
    assert next(loader)[1]["user"].tolist() == [4, 5, 6, 7]
    assert iter(loader) is loader
    assert [len(batch[1]["user"]) for batch in loader] == [4, 4, 2]
    assert next(loader, None) is None
    assert loader.collator.collate([("item", 3)])[1]["item"].tolist() == [3]


@pytest.mark.parametrize("kind", ["nodes", "items"])
def test_a_loader_resumes_however_often_iter_is_called(g, kind):
    def make():
        if kind == "items":
            return DistDataLoader(torch.arange(20), 4, shuffle=True)
        seeds, options = {"user": torch.arange(20)}, {"batch_size": 4, "shuffle": True}
        return dgl.distributed.DistNodeDataLoader(g, seeds, NeighborSampler([1]), **options)

    def ids(batch):
        return batch if kind == "items" else batch[1]["user"].tolist()

    first, second = make(), make()
    next(first)
    second.load_state_dict(first.state_dict())
    rest = [ids(next(first)) for _ in range(4)]
    assert [ids(batch) for batch in iter(iter(second))] == rest


@pytest.mark.parametrize("has_negatives", [False, True])
def test_a_pair_graph_has_only_the_relations_of_its_seeds(g, written, has_negatives):
    eids = {LIKES: torch.tensor([7, 3, 9]), KNOWS: torch.tensor([5])}
    negatives = dgl.dataloading.negative_sampler.Uniform(2) if has_negatives else None
    loader = dgl.dataloading.DistEdgeDataLoader(
        g, eids, NeighborSampler([2]), batch_size=2, negative_sampler=negatives, exclude="self"
    )
    first, second = loader
    assert loader.collator.eids is eids
    assert second[1].canonical_etypes == [LIKES, KNOWS]
    for _, pairs, *others, blocks in (first, loader.collator.collate([(LIKES, 7), (LIKES, 3)])):
        assert (pairs.canonical_etypes, pairs.ntypes) == ([LIKES], g.ntypes)
        assert pairs.edata[dgl.EID].tolist() == [7, 3]
        nodes, (src, dst) = pairs.ndata[dgl.NID], pairs.edges()
        ends = written[1].find_edges([7, 3], LIKES)
        assert_same((nodes["user"][src], nodes["item"][dst]), ends)
        assert_same(nodes, blocks[-1].dstdata[dgl.NID])
        assert [one.canonical_etypes for one in others] == [g.canonical_etypes] * has_negatives


def test_a_frontier_lacks_the_relations_whose_fanout_is_zero(g, written):
    seeds, none = {"item": torch.arange(5)}, dict.fromkeys(g.canonical_etypes, 0)
    frontier = g.sample_neighbors(seeds, {**none, LIKES: -1})
    assert (frontier.canonical_etypes, frontier.ntypes) == ([LIKES], g.ntypes)
    expected = written[1].in_edges(seeds["item"], "eid", LIKES).tolist()
    assert sorted(frontier.edata[dgl.EID].tolist()) == sorted(expected) != []
    assert dgl.to_block(frontier, seeds).canonical_etypes == [LIKES]
    for fanout in (none, 2):
        assert g.sample_neighbors(seeds, fanout).canonical_etypes == g.canonical_etypes


class OneOfEach(DistDataLoader):
    """Each batch has one edge of every relation."""

    def __init__(self, g, eids, **options):
        own = inspect.getfullargspec(EdgeCollator).args
        of_collator = {name: options.pop(name) for name in own if name in options}
        collator = EdgeCollator(g, eids, NeighborSampler([1]), **of_collator)
        super().__init__(eids, collate_fn=collator.collate, **_remove_kwargs_dist(options))
        self.expected_idxs = 3

    def _next_data(self):
        return [(etype, int(ids[self.recv_idxs % 2])) for etype, ids in self.dataset.items()]


def test_a_subclass_chooses_the_items_of_a_dict(g):
    eids = {LIKES: torch.tensor([4, 6]), KNOWS: torch.tensor([1, 2])}
    loader = OneOfEach(g, eids, batch_size=2, exclude="self", num_workers=2, pin_memory=True)
    for _ in range(2):
        found = [[int(pairs.edata[dgl.EID][etype]) for etype in eids] for _, pairs, _ in loader]
        assert found == [[4, 1], [6, 2], [4, 1]]
    assert len(loader) == 3
    with pytest.raises(dgl.DGLError, match="dataset"):
        DistDataLoader(eids, 2)


def test_a_subclass_builds_on_the_usual_items():
    class UpToFive(DistDataLoader):
        def _next_data(self):
            items = super()._next_data()
            return items if items[0] < 5 else None

    assert list(UpToFive(range(9), 3, collate_fn=sum)) == [3, 12]


def test_closing_the_store_forgets_names_but_not_rows(g):
    tensor = dgl.distributed.DistTensor((25,), torch.int64, "count", persistent=True)
    dgl.distributed.kvstore.close_kvstore()
    tensor[[2]] = 7
    assert tensor[[1, 2]].tolist() == [0, 7]
    with pytest.raises(dgl.DGLError, match="open DistGraph"):
        dgl.distributed.DistTensor((25,), torch.int64, "count")


def test_every_process_is_a_trainer(monkeypatch):
    role = dgl.distributed.role
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "2")
    role.init_role(role.get_role())
    assert (role.get_trainer_rank(), role.get_rank("default"), role.get_num_trainers()) == (2, 2, 3)
    with pytest.raises(dgl.DGLError, match="sampler"):
        role.init_role("sampler")


def test_an_id_map_finds_types():
    ranges = {"b": np.array([[2, 5], [6, 8]]), "a": np.array([[0, 2], [5, 6]])}
    types, ids = IdMap(ranges)(torch.tensor([7, 0, 5, 4]))
    assert (types.tolist(), ids.tolist()) == ([1, 0, 0, 1], [4, 0, 2, 2])
    for wrong in ({}, {"a": np.array([[0, 2], [3, 4]])}, {"a": np.array([0, 2])}):
        with pytest.raises(dgl.DGLError, match="id_ranges"):
            IdMap(wrong)


def test_requests_in_one_process(g):
    check_requests(g)


@PATIENT
@pytest.mark.slow
def test_requests_between_ranks(written):
    run_ranks(2, on_two_ranks, written[0])


def test_cooperating_ranks_get_the_same_pair_graphs(g):
    options = {"batch_size": 2, "cooperative": True}
    eids, sampler = {LIKES: torch.tensor([7, 3])}, NeighborSampler([2])
    ((_, pairs, _),) = dgl.dataloading.DistEdgeDataLoader(g, eids, sampler, **options)
    assert (pairs.canonical_etypes, pairs.edata[dgl.EID].tolist()) == ([LIKES], [7, 3])
