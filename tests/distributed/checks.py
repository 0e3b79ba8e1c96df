"""What must hold on every rank, however many there are. ``twin`` is the graph in one process."""

import copy
import functools
import os
import types

import pytest
import torch

import khop
from khop import EID, NID, DGLError, distributed
from khop.dataloading import NeighborSampler
from khop.distributed import DistDataLoader, DistEmbedding, DistNodeDataLoader, DistTensor
from khop.loading.prefetcher import on_loader_thread
from partitioned import assert_same, plain_graph, typed_graph, write_parts

NAMES = ("tiny", "typed", "plain")


def write_graphs(folder, parts=(4, 5, 2)):
    """Partition three graphs and save their twins. The tiny one leaves all parts but one empty."""
    graphs = [khop.graph(([0], [0])), typed_graph(), plain_graph()]
    graphs[0].edata["weight"] = torch.ones(1)
    for name, g, num_parts in zip(NAMES, graphs, parts, strict=True):
        torch.save(write_parts(g, name, num_parts, folder)[1], folder / f"{name}.twin")


def load_graphs(folder):
    """Return the JSON file and the twin of each graph, by name."""
    return {
        name: types.SimpleNamespace(
            config=folder / f"{name}.json",
            twin=torch.load(folder / f"{name}.twin", weights_only=False),
        )
        for name in NAMES
    }


def open_graph(graphs, name):
    return distributed.DistGraph(name, part_config=graphs[name].config)


def check_reads(g, twin):
    assert (g.ntypes, g.canonical_etypes) == (twin.ntypes, twin.canonical_etypes)
    assert (g.num_nodes(), g.num_edges()) == (twin.num_nodes(), twin.num_edges())
    spaces = [(g.nodes[kind], twin.nodes[kind]) for kind in g.ntypes]
    for ours, theirs in spaces + [(g.edges[kind], twin.edges[kind]) for kind in g.canonical_etypes]:
        assert set(ours.data) == set(theirs.data)
        for key, values in theirs.data.items():
            tensor, ids = ours.data[key], torch.randint(len(values), (50,))
            assert (tensor.shape, tensor.dtype) == (values.shape, values.dtype)
            for index in (ids, ids.int().numpy(), ids[:0], slice(None), slice(1, 10**6, 3)):
                assert_same(tensor[index], values[index])
            for bad in ([len(values)], [0, -1], [10**12], [0.5], torch.ones(len(values)).bool()):
                with pytest.raises(DGLError, match="ids"):
                    tensor[bad]
    for etype in g.canonical_etypes:
        assert_same(g.in_degrees(etype=etype), twin.in_degrees(etype=etype))
        assert_same(g.out_degrees(etype=etype), twin.out_degrees(etype=etype))
        assert g.in_degrees(0, etype) == twin.in_degrees(0, etype)
        eids = torch.randperm(g.num_edges(etype))
        assert_same(g.find_edges(eids, etype), twin.find_edges(eids, etype))


def assert_same_edges(found, expected):
    for etype in expected.canonical_etypes:
        assert_same(found.edges(etype=etype), expected.edges(etype=etype))
        assert_same(found.edges[etype].data[EID], expected.edges[etype].data[EID])


def check_samples(g, twin):
    seeds = {ntype: torch.randint(g.num_nodes(ntype), (30,)) for ntype in g.ntypes}
    excluded = {etype: torch.arange(g.num_edges(etype))[::2] for etype in g.canonical_etypes}
    cases = [{}, {"replace": True}, {"edge_dir": "out"}, {"exclude_edges": excluded}]
    cases.append({"edge_dir": "out", "exclude_edges": excluded})
    if g.is_homogeneous:
        cases.append({"prob": "weight"})
    for options in cases:
        for fanout in (-1, 0, 3):
            khop.seed(fanout)
            found = distributed.sample_neighbors(g, seeds, fanout, **options)
            khop.seed(fanout)
            assert_same_edges(found, khop.sampling.sample_neighbors(twin, seeds, fanout, **options))
    with pytest.raises(DGLError, match=str(g.num_nodes())):
        g.sample_neighbors({g.ntypes[0]: [0, g.num_nodes()]}, 2)


def check_batches(g, twin):
    seeds = {ntype: torch.arange(g.num_nodes(ntype))[:50] for ntype in g.ntypes}
    seeds, sampler = seeds.get("_N", seeds), NeighborSampler([3, 2])
    khop.seed(1)
    expected = list(khop.dataloading.DataLoader(twin, seeds, sampler, batch_size=20, shuffle=True))
    for workers in (0, 2):
        khop.seed(1)
        options = {"batch_size": 20, "shuffle": True, "num_workers": workers}
        loader = DistNodeDataLoader(g, seeds, sampler, **options)
        for ours, theirs in zip(loader, expected, strict=True):
            assert_same(ours[:2], theirs[:2])
            for block, other in zip(ours[2], theirs[2], strict=True):
                assert_same_edges(block, other)
                assert_same(dict(block.srcdata), dict(other.srcdata))


def check_edge_batches(g, twin):
    eids = {etype: torch.arange(g.num_edges(etype))[:30] for etype in g.canonical_etypes}
    negatives = khop.dataloading.negative_sampler.Uniform(2)
    options = {"exclude": "self", "negative_sampler": negatives}
    for sampler in (NeighborSampler([3]), khop.dataloading.LaborSampler([3])):
        khop.seed(2)
        found = list(distributed.DistEdgeDataLoader(g, eids, sampler, batch_size=50, **options))
        khop.seed(2)
        linked = khop.dataloading.as_edge_prediction_sampler(sampler, **options)
        expected = khop.dataloading.DataLoader(twin, eids, linked, batch_size=50)
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours[0], theirs[0])
            assert_same_edges(ours[1], theirs[1])
            assert_same_edges(ours[3][0], theirs[3][0])


def check_edge_subgraphs(g, twin):
    etype = max(twin.canonical_etypes, key=twin.num_edges)
    eids = torch.arange(twin.num_edges(etype)).flip(0)[::3]
    for relabel in (True, False):
        found = g.edge_subgraph(eids if g.is_homogeneous else {etype: eids}, relabel)
        expected = twin.edge_subgraph({etype: eids}, relabel_nodes=relabel)
        assert (found.canonical_etypes, found.ntypes) == ([etype], twin.ntypes)
        assert_same((found.edges(), dict(found.edata)), (expected.edges(etype=etype), {EID: eids}))
        for ntype in twin.ntypes:
            assert found.num_nodes(ntype) == expected.num_nodes(ntype)
            assert_same(found.nodes[ntype].data.get(NID), expected.nodes[ntype].data.get(NID))
    bare = g.edge_subgraph({etype: eids}, store_ids=False)
    assert not bare.edata
    assert not bare.nodes[etype[0]].data


def check_plain_features(g, twin):
    g = copy.deepcopy(g)
    own, mask = torch.rand(300, 2), torch.arange(2400) % 3 == 0
    g.ndata["own"], g.edata["own"] = own, mask
    assert g.ndata["own"] is own
    inputs, _, (block,) = NeighborSampler([2]).sample(g, torch.arange(9))
    assert_same(block.srcdata["own"], own[inputs])
    if distributed.get_num_client() > 1:
        with pytest.raises(DGLError, match="plain tensor"):
            g.sample_neighbors([0], 1, prob="own")
        return
    for _ in range(2):
        picked = g.sample_neighbors(twin.nodes(), -1, prob="own").edata[EID]
        assert_same(picked.sort().values, mask.nonzero()[:, 0])
        mask.logical_not_()


def check_deep_copies(g, twin):
    model = torch.nn.Linear(1, 1)
    model.graphs = [g, g]
    first, second = copy.deepcopy(model).graphs
    assert first is second is not g
    assert_same(first.ndata["features"][:], twin.ndata["features"])
    del first.ndata["features"]
    assert "features" in g.ndata
    table = DistEmbedding(300, 2, init_func=lambda shape, dtype: torch.ones(shape))
    if distributed.get_num_client() > 1:
        with pytest.raises(DGLError, match="several ranks"):
            copy.deepcopy(table)
        return
    copied = copy.deepcopy(table)
    optimizer = distributed.optim.SparseAdagrad([copied], lr=0.25)
    copied([299]).sum().backward()
    optimizer.step()
    assert_same(copied.weight[[0, 299]][:, 0], torch.tensor([1, 0.75]))
    assert_same(table.weight[:], torch.ones(300, 2))


def check_splits(g, twin):
    size, book, mask = distributed.get_num_client(), g.get_partition_book(), g.ndata["train_mask"]
    wanted = twin.ndata["train_mask"].nonzero()[:, 0]
    for even in (True, False):
        shares = [distributed.node_split(mask, rank=r, force_even=even) for r in range(size)]
        assert_same(torch.cat(shares).sort().values, wanted)
        own = distributed.node_split(twin.ndata["train_mask"].numpy(), book, force_even=even)
        assert_same(own, shares[g.rank()])
        if even:
            assert max(map(len, shares)) - min(map(len, shares)) <= 1
        elif size >= book.num_partitions():
            assert set(book.nid2partid(own).tolist()) <= {book.partid}
        nothing = distributed.node_split(torch.zeros(g.num_nodes()), book, force_even=even)
        assert list(DistNodeDataLoader(g, nothing, NeighborSampler([1]))) == []
    edges = [distributed.edge_split(g.edata["weight"], rank=rank) for rank in range(size)]
    assert_same(torch.cat(edges).sort().values, twin.edata["weight"].nonzero()[:, 0])


def check_batch_counts(g, _):
    """Shares of 151 nodes differ by one, and these batch sizes make that a whole batch."""
    size, own = distributed.get_num_client(), distributed.node_split(g.ndata["train_mask"])
    least, most = 151 // size, -(-151 // size)
    for step, drop, count in (
        (least, False, 1 + (most > least)),
        (most, True, least // most),
        (1, False, most),
    ):
        options = {"batch_size": step, "drop_last": drop, "shuffle": True}
        loader = DistNodeDataLoader(g, own, NeighborSampler([1]), **options)
        seen = [blocks[0].dstdata[NID].tolist() for _, _, blocks in loader]
        for batches in (seen, list(DistDataLoader(own.numpy(), **options))):
            assert len(batches) == len(loader) == count
            assert drop or sorted(node for batch in batches for node in batch) == own.tolist()


def check_shares_cut_to_the_shortest(g, _):
    own, least = distributed.node_split(g.ndata["train_mask"]), 151 // distributed.get_num_client()
    cut = own[:least] if len(own) > least else own
    loader = DistNodeDataLoader(g, cut, NeighborSampler([1]), batch_size=least)
    assert len(set(g._partition.job.all_gather("test", len(list(loader))))) == 1


def check_uneven_shares(g, _):
    """One rank gets all of these nodes, or shares them with its neighbours in part 0."""
    book, job = g.get_partition_book(), g._partition.job
    own = distributed.node_split(torch.arange(300) < 40, book, force_even=False)
    distributed.node_split(torch.zeros(300), book)
    for drop in (False, True):
        loader = DistNodeDataLoader(g, own, NeighborSampler([1]), batch_size=7, drop_last=drop)
        seen = job.all_gather("test", [seeds.tolist() for _, seeds, _ in loader])
        assert {len(batches) for batches in seen} == {len(loader)}
        nodes = {node for batches in seen for batch in batches for node in batch}
        assert len(nodes) >= 12 if drop else nodes == set(range(40))


def check_traffic(g, twin):
    """Only parts that another host serves are asked for, once a hop, and their rows only once."""
    job, owners = g._partition.job, g._partition.placement.owners
    near = {g.rank()} if os.environ.get("KHOP_SHARE_PARTS") == "0" else job.neighbors
    far = len(set(owners) - near)
    counts = [job.traffic()]
    for _ in range(2):
        NeighborSampler([2, 2]).sample(g, twin.nodes())
        assert_same(g.ndata["features"][:], twin.ndata["features"])
        counts.append(job.traffic())
    assert [count["pick", "calls"] - counts[0]["pick", "calls"] for count in counts[1:]] == [
        2 * far,
        4 * far,
    ]
    assert [count["read", "calls"] - counts[0]["read", "calls"] for count in counts[1:]] == [
        far,
        far,
    ]


def check_copied_edges(g, twin):
    """After enough hops a rank asks no more, and its samples stay those of one process."""
    job, sampler = g._partition.job, NeighborSampler([2, 2])
    for _ in range(20):
        sampler.sample(g, {ntype: twin.nodes(ntype) for ntype in twin.ntypes})
    before = job.traffic()["pick", "calls"]
    sampler.sample(g, {ntype: twin.nodes(ntype) for ntype in twin.ntypes})
    assert job.traffic()["pick", "calls"] == before
    check_samples(g, twin)
    check_edge_batches(g, twin)


def check_rows_that_are_read_ahead(g, twin):
    """The loop's habits are served by the loader's threads, but never with rows that are stale."""
    rows, own_reads = DistTensor((300, 2), torch.float32), []
    loader = DistNodeDataLoader(g, twin.nodes(), NeighborSampler([2]), batch_size=25)
    shards = g.ndata["features"]._feature.shards
    read = shards.read

    def noted(*args, **kwargs):
        own_reads.append(not on_loader_thread())
        return read(*args, **kwargs)

    shards.read = noted
    for step, (inputs, seeds, _) in enumerate(loader):
        own_reads.clear()
        assert_same(g.ndata["features"][inputs], twin.ndata["features"][inputs])
        assert step < 3 or any(own_reads) == (distributed.get_num_client() == 1)
        assert rows[seeds].unique().tolist() == [max(step - 6, 0)]
        # A second read gets a tensor of its own, and edited ids get their own rows.
        g.ndata["features"][inputs].zero_()
        inputs.copy_(inputs.flip(0))
        assert_same(g.ndata["features"][inputs], twin.ndata["features"][inputs])
        g.barrier()
        if step > 5 and g.rank() == step % distributed.get_num_client():
            rows[:] = step - 5
        g.barrier()


def check_cached_rows_follow_writes(g, _):
    rows, size = DistTensor((300, 8), torch.float32), distributed.get_num_client()
    for turn in range(2 * size + 1):
        for _ in range(6):
            assert rows[:].unique().tolist() == [turn]
        g.barrier()
        if g.rank() == turn % size:
            rows[:] = turn + 1
        g.barrier()
    own = rows.local_partition
    for _ in range(6):
        rows[:]
    g.barrier()
    own.fill_(-1)
    g.barrier()
    homes = g._partition.placement.homes
    edited = torch.isin(g.get_partition_book().nid2partid(torch.arange(300)), torch.tensor(homes))
    assert_same(rows[:][:, 0] == -1, edited)


def check_embeddings(graphs):
    """All ranks' look-ups step the table as they would in one process."""
    g, folder = open_graph(graphs, "plain"), graphs["plain"].config.parent.parent
    size = distributed.get_num_client()
    for kind, options in (("SparseAdam", {}), ("SparseAdagrad", {"eps": 0})):
        khop.seed(3)
        table = DistEmbedding(300, 8, init_func=lambda shape, _: torch.rand(shape) + 1)
        alone = torch.nn.Parameter(table.weight[:])
        assert len(alone.unique(dim=0)) == 300
        ours = getattr(distributed.optim, kind)([table], 0.1, **options)
        theirs = getattr(torch.optim, kind.removeprefix("Sparse"))([alone], 0.1)
        for step in range(3):
            # All rows are read, some twice, and with several ranks the last reads none.
            ids = torch.cat([torch.arange(300), torch.arange(step, 300, 7)])
            scale = torch.arange(len(ids))[:, None] % 5 + 1.0
            own = slice(g.rank(), None, max(size - 1, 1))
            ours.zero_grad()
            if g.rank() < max(size - 1, 1):
                (table(ids[own]).square() * scale[own]).sum().backward()
            ours.step()
            theirs.zero_grad()
            (alone[ids].square() * scale / ids.bincount()[ids, None]).sum().backward()
            theirs.step()
            torch.testing.assert_close(table.weight[:], alone.data)
        saved = [state[:] for state in table.optm_state]
        ours.save(folder / kind)
        (fresh := type(ours)([table], 9.0)).load(folder / kind)
        assert_same([state[:] for state in table.optm_state], saved)
        assert fresh.param_groups == ours.param_groups


def check_inference(g, twin):
    torch.manual_seed(0)
    if g.is_homogeneous:
        layers, kinds = [khop.nn.SAGEConv(3, 3, "mean") for _ in range(2)], ["_N"]
    else:
        convolution = khop.nn.SAGEConv(3, 3, "mean")
        modules = {etype: copy.deepcopy(convolution) for etype in g.canonical_etypes}
        layers, kinds = [khop.nn.HeteroGraphConv(modules)] * 2, g.ntypes
    whole, spread = {kind: torch.rand(g.num_nodes(kind), 3) for kind in kinds}, {}
    for kind, rows in whole.items():
        policy = g.get_node_partition_policy(kind)
        spread[kind] = DistTensor(rows.shape, rows.dtype, part_policy=policy)
        spread[kind][:] = rows
    whole, spread = whole.get("_N", whole), spread.get("_N", spread)
    found = distributed.infer_by_layer(g, layers, spread, batch_edges=200)
    found = found[:] if g.is_homogeneous else {kind: found[kind][:] for kind in found}
    torch.testing.assert_close(found, khop.inference.infer_by_layer(twin, layers, whole))
    with pytest.raises(DGLError, match="results"):
        too_long = torch.ones(1000)
        wrong = too_long if g.is_homogeneous else dict.fromkeys(kinds, too_long)
        distributed.infer_by_layer(g, [lambda block, x: wrong], spread)


def check_writes(g, twin):
    count, size = g.num_nodes(), distributed.get_num_client()
    mine, stamps = torch.arange(count)[g.rank() :: size], torch.arange(count) % size + 1.0
    made = DistTensor((count, 8), torch.float32, "h", init_func=lambda s, d: torch.ones(s, dtype=d))
    for tensor in (made, g.ndata["features"]):
        tensor[mine] = torch.full((len(mine), 8), g.rank() + 1.0, requires_grad=True)
        assert bool((tensor[mine] == g.rank() + 1).all())
        g.barrier()
        assert_same(tensor[:], stamps[:, None].expand(-1, 8))
        assert_same(tensor.local_partition[:, 0], stamps[_home(g)])
    if g.rank() == size - 1:
        g.ndata["labels"][[0, count - 1, 0]] = torch.tensor([5.0, 6, 7])
        assert_same(DistTensor((count, 8), torch.float32, "h")[:], made[:])
    g.barrier()
    assert g.ndata["labels"][[0, count - 1]].tolist() == [7, 6]

    # Weights made at run time are held by owners alone, even where the edges are mapped.
    g.edata["odd"] = DistTensor((g.num_edges(),), torch.float32)
    if g.rank() == 0:
        g.edata["odd"][1::2] = 1
    g.barrier()
    picked = g.sample_neighbors(twin.nodes(), -1, prob="odd").edata[EID]
    assert sorted(picked.tolist()) == [*range(1, g.num_edges(), 2)]

    key = made._feature.shards.key
    del made
    assert DistTensor((count, 2), torch.int8, "h").count_nonzero() == 0
    assert key not in g._partition.job._services
    DistTensor((count,), torch.bool, "kept", persistent=True)[mine] = True
    g.barrier()
    assert DistTensor((count,), torch.bool, "kept").count_nonzero() == count


def _home(g):
    return g.get_partition_book().partid2nids(g.get_partition_book().partid)


def check_that_writes_stay_with_the_open_graph(graphs):
    g = open_graph(graphs, "plain")
    g.ndata["features"][:] = -1
    g.barrier()
    check_reads(open_graph(graphs, "plain"), graphs["plain"].twin)


def _on_graph(check, name, graphs):
    check(open_graph(graphs, name), graphs[name].twin)


_ON_EACH_GRAPH = (
    check_reads,
    check_samples,
    check_batches,
    check_edge_batches,
    check_edge_subgraphs,
    check_inference,
    check_copied_edges,
)
_ON_THE_PLAIN_GRAPH = (
    check_splits,
    check_batch_counts,
    check_shares_cut_to_the_shortest,
    check_uneven_shares,
    check_plain_features,
    check_deep_copies,
    check_cached_rows_follow_writes,
    check_writes,
    check_traffic,
    check_rows_that_are_read_ahead,
)
# Each takes what `load_graphs` gives, and opens its graph anew.
CHECKS = {
    **{
        f"{check.__name__.removeprefix('check_')}-{name}": functools.partial(_on_graph, check, name)
        for name in NAMES
        for check in _ON_EACH_GRAPH + _ON_THE_PLAIN_GRAPH * (name == "plain")
    },
    "embeddings": check_embeddings,
    "opening_again": check_that_writes_stay_with_the_open_graph,
}
