import concurrent.futures
import json
import shutil

import numpy as np
import pytest
import torch

import khop
from khop import graphbolt as gb
from sampled import plain, random_graph

BUYS = "user:buys:item"


def load(folder, **options):
    return gb.OnDiskDataset(folder, include_original_edge_id=True, **options).load()


def assert_is_the_shop(data):
    (task,) = data.tasks
    assert (data.dataset_name, task.metadata) == ("shop", {"name": "kinds", "num_classes": 2})
    assert (len(data.all_nodes_set), task.test_set) == (5, None)
    assert data.graph.num_edges == {BUYS: 5, "user:knows:user": 2}
    assert data.feature.metadata("node", "user", "x") == {"unit": "metres"}
    assert isinstance(data.feature["node", "user", "x"], gb.DiskBasedFeature)
    stages = gb.ItemSampler(task.train_set, 2).sample_neighbor(data.graph, [-1])
    (batch,) = stages.fetch_feature(data.feature, {"user": ["x"]}, {BUYS: ["price"]})
    assert plain([batch.labels, batch.input_nodes["user"]]) == [{"item": [0, 1]}, [0, 1, 2]]
    assert plain(batch.blocks[0].edges(etype="buys")) == [[0, 1, 2, 2, 0], [0, 0, 0, 1, 1]]
    assert plain(batch.node_features["user", "x"]) == [[0, 1], [2, 3], [4, 5]]
    assert plain(batch.edge_features[0][BUYS, "price"]) == [[0], [20], [30], [10], [40]]


@pytest.mark.parametrize("narrow", [False, True])
def test_a_folder_is_preprocessed_and_sampled(shop, narrow):
    data = load(shop, auto_cast_to_optimal_dtype=narrow)
    assert_is_the_shop(data)
    seeds, _ = data.tasks[0].train_set[:]["item"]
    assert data.graph.indices.dtype == seeds.dtype == (torch.int32 if narrow else torch.int64)


@pytest.mark.parametrize("writer", ["version-1", "dgl-2.1.0"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_stored_folders_are_read(stored, writer, in_memory):
    data = gb.OnDiskDataset(stored(writer))
    data.yaml_data["graph_topology"]["in_memory"] = in_memory
    assert_is_the_shop(data.load())


def test_a_later_version_is_refused_or_made_again_from_its_sources(shop):
    load(shop)
    path = shop / "preprocessed" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(khop.DGLError, match="version 2"):
        load(shop, force_preprocess=False)
    assert_is_the_shop(load(shop))
    assert json.loads(path.read_text())["version"] == 1


def test_only_a_change_to_a_source_or_an_option_preprocesses_again(shop, capsys):
    def is_redone(**options):
        capsys.readouterr()
        load(shop, **options)
        return "Start" in capsys.readouterr().out

    assert [is_redone(), is_redone(), is_redone(force_preprocess=True)] == [True, False, True]
    (shop / "buys.csv").write_text("0,0\n")
    assert [is_redone(force_preprocess=False), is_redone(), is_redone()] == [False, True, False]
    assert load(shop).graph.num_edges[BUYS] == 1
    assert is_redone(auto_cast_to_optimal_dtype=False)


def test_a_failed_run_keeps_the_last_result_and_leaves_nothing_else(shop):
    load(shop)
    (shop / "labels.npy").write_bytes(b"")
    before = sorted(shop.rglob("*"))
    with pytest.raises(khop.DGLError, match="labels.npy"):
        load(shop)
    assert sorted(shop.rglob("*")) == before
    assert_is_the_shop(load(shop, force_preprocess=False))


def test_of_several_that_open_a_folder_at_once_one_preprocesses(shop, capsys):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(gb.preprocess_ondisk_dataset, [shop] * 3, [True] * 3))
    assert capsys.readouterr().out.count("Start") == 1


def test_attributes_for_sampling_follow_their_edges(tmp_path):
    g = random_graph()
    np.save(tmp_path / "edges.npy", torch.stack(g.edges()).numpy().astype(np.uint32))
    torch.save(g.edata["w"], tmp_path / "w.pt")
    (tmp_path / "metadata.yaml").write_text(
        """graph:
          nodes: [{num: 60}]
          edges: [{format: numpy, path: edges.npy}]
          feature_data: [{domain: edge, name: w, format: torch, path: w.pt}]"""
    )
    graph = load(tmp_path).graph
    eids = graph.edge_attribute(gb.ORIGINAL_EDGE_ID)
    assert plain(graph.indices) == plain(g.edges()[0][eids])
    assert torch.equal(graph.edge_attribute("w"), g.edata["w"][eids])


def test_loading_comes_first_and_can_choose_tasks(shop):
    with pytest.warns(gb.GBWarning, match="include_original_edge_id"):
        data = gb.OnDiskDataset(shop)
    with pytest.raises(khop.DGLError, match=r"load\(\)"):
        _ = data.graph
    with pytest.warns(gb.GBWarning, match="other"):
        assert data.load("other").tasks == []
    assert len(data.load(["kinds"]).tasks) == 1


def test_a_builtin_data_set_is_downloaded_once(stored, tmp_path, monkeypatch):
    stored("dgl-2.1.0").rename(tmp_path / "cora-seeds")
    archive, urls = shutil.make_archive(tmp_path / "cora", "zip", tmp_path, "cora-seeds"), []
    monkeypatch.setattr(
        "khop.data.downloads.download", lambda url, path: urls.append(url) or archive
    )
    for _ in range(2):
        assert_is_the_shop(gb.BuiltinDataset("cora", tmp_path / "root").load())
    assert [url.rpartition("/")[2] for url in urls] == ["cora-seeds.zip"]
    assert [path.name for path in (tmp_path / "root").iterdir()] == ["cora-seeds"]
    with pytest.raises(khop.DGLError, match="ogbn-arxiv"):
        gb.BuiltinDataset("unknown", tmp_path / "root")


@pytest.mark.parametrize(
    ("name", "mirror", "server"),
    [
        ("ogbn-products", "", "https://data.dgl.ai"),
        ("ogbn-papers100M", "", "https://dgl-data.s3-accelerate.amazonaws.com"),
        ("ogb-lsc-mag240m", "", "https://dgl-data.s3-accelerate.amazonaws.com"),
        ("igb-hom-medium", "", "https://dgl-data.s3-accelerate.amazonaws.com"),
        ("igb-hom-medium", "https://mirror.example/", "https://mirror.example"),
    ],
)
def test_the_largest_data_sets_come_from_another_server(
    name, mirror, server, tmp_path, monkeypatch
):
    def refuse(url, path):
        raise khop.DGLError(url)

    monkeypatch.setenv("DGL_REPO", mirror)
    monkeypatch.setattr("khop.data.downloads.download", refuse)
    with pytest.raises(khop.DGLError, match=f"^{server}/dataset/graphbolt/{name}-seeds.zip$"):
        gb.BuiltinDataset(name, tmp_path)


def test_a_classic_data_set_keeps_its_splits_and_features(tmp_path):
    g = random_graph()
    g.ndata["label"] = g.ndata.pop("y")
    for number, split in enumerate(["train", "val", "test"]):
        g.ndata[f"{split}_mask"] = g.nodes() % 3 == number

    class Classic(khop.data.DGLDataset):
        num_classes = 4

        def process(self):
            self.graphs = [g]

        def __getitem__(self, index):
            return self.graphs[index]

        def __len__(self):
            return 1

    data = gb.LegacyDataset(Classic("classic", raw_dir=tmp_path))
    seeds, labels = data.tasks[0].validation_set[:]
    assert plain([seeds, labels]) == plain([g.nodes()[1::3], g.ndata["label"][1::3]])
    eids = data.graph.in_subgraph(seeds).original_edge_ids
    weights = g.edata["w"][g.in_edges(seeds, "eid")]
    assert torch.equal(data.feature.read("edge", None, "w", eids)[:, 0], weights)
