"""Partitions of graph folders, in pieces so small that every step takes several."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import khop
from khop.cutting.assign import method_in_memory
from khop.partition import dealing, partition_graph, pieces, streaming, write
from khop.partition.adjacency import sort_neighbors
from khop.partition.folder import Folder, FolderWriter
from khop.tables import GraphFolder, import_tables, partition_folder
from partitioned import assert_same, plain_graph, real_graph, typed_graph


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ITEMS", 90)
    monkeypatch.setattr(dealing, "_PIECE_BYTES", 2000)
    monkeypatch.setattr(streaming, "_MOST_CLUSTERS", 120)
    monkeypatch.setattr(streaming, "_MOST_SAMPLED_EDGES", 2000)


def split(g, folder, k, **options):
    """Return the summary, and by node type the part (N,) of each node of ``g``."""
    partition_graph(g, "graph", 1, folder / "whole")
    summary = partition_folder(folder / "whole", k, folder / "parts", overwrite=True, **options)
    stored, parts = GraphFolder(folder / "parts"), {}
    for ntype in g.ntypes:
        parts[ntype] = torch.full((g.num_nodes(ntype),), -1)
        for part in range(k):
            parts[ntype][stored.original_nodes(ntype, part)] = part
    return summary, parts


def assert_as_written_from_memory(g, folder, k, method):
    summary, parts = split(g, folder, k, method=method)
    with pytest.MonkeyPatch.context() as patch:
        assigned = torch.cat([*parts.values()])
        patch.setattr(write, "metis_partition_assignment", lambda *_, **__: assigned)
        partition_graph(g, "graph", k, folder / "expected")
    found, expected = Folder(summary.part_config), Folder(folder / "expected" / "graph.json")
    assert found.layout.nodes == expected.layout.nodes
    for part in range(k):
        for type_id in range(len(g.etypes)):
            (owned, halo), wanted = found.edges(part, type_id), expected.edges(part, type_id)
            assert_same(owned.csc()[:2], wanted.owned.csc()[:2])
            assert_same(halo[:, halo[2].argsort()], wanted.halo[:, wanted.halo[2].argsort()])
        for of_edges, types in ((False, g.ntypes), (True, g.etypes)):
            for place in ((part, of_edges, type_id) for type_id in range(len(types))):
                assert_same(found.features(*place), expected.features(*place))
    ends = [(etype, *g.edges(etype=etype)) for etype in g.canonical_etypes]
    assert summary.cut_edges == sum((parts[t[0]][u] != parts[t[2]][v]).sum() for t, u, v in ends)
    assert (sum(summary.nodes), sum(summary.edges)) == (g.num_nodes(), g.num_edges())


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("make", [plain_graph, typed_graph])
@pytest.mark.parametrize(("k", "method"), [(3, "stream"), (2, "metis")])
def test_the_folder_equals_one_written_from_memory(tmp_path, make, k, method):
    assert_as_written_from_memory(make(), tmp_path, k, method)


def test_more_parts_than_a_byte_counts(tmp_path):
    g = khop.rand_graph(400, 900)
    assert set(split(g, tmp_path, 130, method="stream")[0].nodes) <= {2, 3, 4}


def test_any_small_typed_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ITEMS", 2)
    edges = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=12)

    @settings(max_examples=8, deadline=None)
    @given(edges, edges, st.sampled_from([2, 3]))
    def check(across, within, k):
        pairs = {("b", "r", "a"): across, ("b", "s", "b"): within}
        ends = {t: tuple(torch.tensor(p).long().view(-1, 2).T) for t, p in pairs.items()}
        g = khop.heterograph(ends, {"a": 4, "b": 5, "none": 0})
        g.edges["s"].data["w"] = torch.arange(len(within))
        assert_as_written_from_memory(g, tmp_path, k, "stream")

    check()


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("make", [plain_graph, typed_graph])
def test_neighbours_are_sorted_on_disk(tmp_path, make):
    g = make()
    partition_graph(g, "g", 1, tmp_path)
    with (tmp_path / "scratch").open("w+b") as scratch:
        layout = Folder(tmp_path / "g.json").layout
        (indptr, neighbors, _), degrees = sort_neighbors(
            layout, g._contents.relations, scratch, print
        )
    flat = khop.to_homogeneous(g)
    edges = torch.stack(flat.edges(), 1)
    found = torch.stack([torch.repeat_interleave(indptr.diff()), neighbors], 1)
    assert sorted(found.tolist()) == sorted(edges.tolist() + edges.flip(1).tolist())
    assert degrees.tolist() == flat.in_degrees().tolist()


@pytest.mark.usefixtures("small_pieces")
def test_communities_are_found_and_progress_is_heard(tmp_path):
    heard, g = [], plain_graph()
    summary, parts = split(g, tmp_path, 3, method="stream", progress=lambda *s: heard.append(s))
    assert summary.cut_edges < 0.15 * g.num_edges()
    assert_same(split(g, tmp_path, 3, method="stream")[1], parts)
    for step in ("Sorting neighbours", "Refining", "Writing edges", "Writing edge features"):
        shares = [done for name, done in heard if name == step]
        assert len(shares) > 1
        assert shares == sorted(shares)
        assert 0 <= shares[0] <= shares[-1] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["musae_facebook", "tolokers", "slashdot"])
def test_real_graphs_are_cut_a_quarter_less_than_at_random(tmp_path, real_data, name):
    g = real_graph(real_data, name)
    summary, parts = split(g, tmp_path, 4, method="stream", balance="train_mask")
    src, dst = g.edges()
    assert summary.cut_edges <= 0.75 * 0.75 * (src != dst).sum()
    training = parts["_N"][g.ndata["train_mask"]].bincount().tolist()
    for loads in (summary.nodes, summary.edges, training):
        assert np.abs(np.divide(loads, np.mean(loads)) - 1).max() <= 0.05


@pytest.fixture
def people(tmp_path):
    rows = [f"p{n},{['cat', 'dog', 'emu'][n % 3]},{n}.5\n" for n in range(40, 0, -1)]
    (tmp_path / "nodes.csv").write_text("id,label,age\n" + "".join(rows))
    links = [f"p{n},p{(n + 4) % 40 + 1},{'ab'[n % 2]}\n" for n in range(1, 41)]
    (tmp_path / "edges.csv").write_text("src,dst,kind\n" + "".join(links))
    return import_tables(tmp_path / "graph", tmp_path / "edges.csv", tmp_path / "nodes.csv")


def test_the_parts_alone_lead_back_to_the_tables(tmp_path, people):
    summary = partition_folder(tmp_path / "graph", 3, tmp_path / "parts", balance="label")
    assert summary.method == method_in_memory()
    shutil.rmtree(tmp_path / "graph")
    stored = GraphFolder(tmp_path / "parts")
    g = khop.distributed.DistGraph("graph", part_config=stored.part_config)
    numbers = torch.tensor([int(name[1:]) for name in stored.node_ids().to_pylist()])
    assert_same(g.ndata["age"][:].flatten().long(), numbers)
    assert_same(stored.original_nodes(), 40 - numbers)
    assert stored.node_indices(["p7"]).tolist() == [numbers.tolist().index(7)]
    labels = stored.node_categories("label").take(g.ndata["label"][:].numpy())
    assert labels.to_pylist() == [["cat", "dog", "emu"][n % 3] for n in numbers]
    khop.distributed.exit_client()
    last = stored.node_ids(part=2)
    shutil.rmtree(tmp_path / "parts" / "graph.parts0" / "part0")
    assert (stored.node_ids(part=2), stored.edge_categories("kind").to_pylist()) == (last, [*"ab"])
    for call, message in ((stored.node_ids, "Part 0 is not"), (stored.graph, "holds 3 parts")):
        with pytest.raises(khop.DGLError, match=message):
            call()


def test_a_graph_too_large_for_metis_is_streamed(tmp_path, people, monkeypatch):
    monkeypatch.setattr("khop.runtime.limits._PHYSICAL_BYTES", 30_000)
    assert partition_folder(tmp_path / "graph", 2, tmp_path / "parts").method == "stream"


def test_bad_arguments_and_failures_write_nothing(tmp_path, people, monkeypatch):
    partition_folder(tmp_path / "graph", 2, tmp_path / "parts")
    before = set(tmp_path.rglob("*"))
    monkeypatch.setattr(FolderWriter, "feature_file", lambda *_: tmp_path.read_bytes())
    for options, error, message in [
        ({"num_parts": 0}, khop.DGLError, "num_parts"),
        ({"num_parts": 10**9}, khop.DGLError, "at most"),
        ({"method": "best"}, khop.DGLError, "method"),
        ({"balance": "colour"}, khop.DGLError, "one of"),
        ({"balance": "age"}, khop.DGLError, "boolean or integer"),
        ({"overwrite": False}, khop.DGLError, "overwrite"),
        ({"out": tmp_path / "graph"}, khop.DGLError, "replace their graph"),
        ({"graph": tmp_path / "parts"}, khop.DGLError, "holds 2 parts"),
        ({"method": "stream"}, OSError, None),
    ]:
        usual = {"graph": tmp_path / "graph", "num_parts": 2, "out": tmp_path / "parts"}
        with pytest.raises(error, match=message):
            partition_folder(**usual | {"overwrite": True} | options)
    assert set(tmp_path.rglob("*")) == before
