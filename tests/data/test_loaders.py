import argparse
import json
import pickle
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.io
import torch

import dgl
from datasets_against_dgl import cases, contents, raw_files
from khop import DGLError, data

RECORDED = json.loads(Path(cases.__file__).with_name("recorded.json").read_text())


def prepared(call, root):
    cases.CASES[call].prepare(root)
    return root / cases.CASES[call].folder


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no edges, and is left out", "error:The cache of")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")
@pytest.mark.parametrize("call", cases.CASES)
def test_fresh_and_cached_data_sets_are_what_dgl_gave(call, root, request, monkeypatch):
    case, expected = cases.CASES[call], RECORDED[call]
    if "ogb." in call:
        pytest.importorskip("ogb")
        monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    case.prepare(root, request.getfixturevalue("real_data") if case.real else None)

    def record():
        arrays = contents.flatten(contents.load(call, root), expected["facts"].split())
        return contents.record(arrays, case.renumbered)

    fresh = record()
    if "BACommunity" in call:  # Its features are dealt out after a first renumbering.
        expected = {**expected, "sums": fresh["sums"]}
    assert contents.agree(fresh, expected)
    if case.cached:
        monkeypatch.setattr(data.builtin.GraphList, "process", _not_again)
    assert record() == fresh


def _not_again(self):
    pytest.fail("The cache was not used.")


# The name of a function is part of a cache's key.
_not_again.__qualname__ = data.builtin.GraphList.process.__qualname__


@pytest.mark.parametrize("damage", [b"", b"<html>Not found</html>\n"])
@pytest.mark.parametrize(
    ("call", "file"),
    [
        ("PubmedGraphDataset()", "ind.pubmed.allx"),
        ("PubmedGraphDataset()", "ind.pubmed.test.index"),
        ("CoauthorCSDataset()", "coauthor_cs.npz"),
        ("RedditDataset(False)", "reddit_graph.npz"),
        ("QuestionsDataset()", "questions.npz"),
        ("FraudYelpDataset()", "YelpChi.mat"),
        ("PPIDataset()", "train_feats.npy"),
        ("WN18Dataset()", "entities.dict"),
        ("BitcoinOTC()", "bitcoinotc.csv"),
        ("TUDataset('PLAIN')", "PLAIN/PLAIN_A.txt"),
        ("GINDataset('TOY', True)", "dataset/TOY/TOY.txt"),
        ("BGSDataset(insert_reverse=True)", "triples.nt"),
    ],
)
@pytest.mark.filterwarnings("ignore:loadtxt")
def test_a_damaged_raw_file_is_reported_with_its_folder(call, file, damage, root):
    path = prepared(call, root) / file
    path.write_bytes(damage)
    with pytest.raises(DGLError, match=f"Cannot read .* from .*{cases.CASES[call].folder}"):
        contents.load(call, root)


def test_a_matrix_that_points_outside_itself_is_refused(root):
    path = prepared("CoauthorCSDataset()", root) / "coauthor_cs.npz"
    with np.load(path) as file:
        arrays = {name: file[name] for name in file if name != "class_names"}
    arrays["attr_indices"][3] = 10**8
    np.savez(path, **arrays)
    with pytest.raises(DGLError, match="(indices|index values) must be"):
        data.CoauthorCSDataset()


def test_planetoid_pickles_may_hold_only_plain_data(root):
    (prepared("PubmedGraphDataset()", root) / "ind.pubmed.y").write_bytes(pickle.dumps(print))
    with pytest.raises(DGLError, match="ind.pubmed.y: it uses builtins.print"):
        data.PubmedGraphDataset()


def test_fraud_has_one_graph_with_flat_labels_and_needs_all_three_relations(root):
    folder = prepared("FraudAmazonDataset()", root)
    (g,) = data.FraudAmazonDataset()
    assert g.ndata["label"].shape == (3360,)
    uses = sum(g.ndata[f"{part}_mask"].int() for part in ("train", "val", "test"))
    assert uses.tolist() == [0] * 3305 + [1] * 55
    scipy.io.savemat(folder / "Amazon.mat", {"features": np.eye(2), "label": np.ones(2)})
    with pytest.raises(DGLError, match="Amazon.mat lacks .'net_upu'"):
        data.FraudAmazonDataset(force_reload=True)


def test_a_folder_of_an_older_dgl_is_used_and_no_other_is_made(root):
    shutil.move(prepared("WN18Dataset()", root), root / "wn18")
    assert data.WN18Dataset().num_rels == 4
    assert [path.name for path in root.iterdir()] == ["wn18"]


def test_gin_reads_attributes(root):
    (folder := root / "GINDataset/dataset/A").mkdir(parents=True)
    (folder / "A.txt").write_text("1\n2 5\n0 1 1 0.5 1.5\n0 0 2.5 3.5\n")
    g, _ = data.GINDataset("A", False)[0]
    assert g.ndata["attr"].tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert torch.stack(g.edges()).tolist() == [[0], [1]]


def test_cycles_have_the_size_that_is_asked_for():
    g = data.TreeCycleDataset(3, 2, cycle_size=4, perturb_ratio=0, seed=0)[0]
    rings = g.subgraph(g.ndata["label"] == 1).to_networkx()
    assert [len(ring) for ring in nx.simple_cycles(rings)] == [4, 4]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("FraudDataset('ebay')", "name"),
        ("FraudYelpDataset(train_size=0.8, val_size=0.3)", "train_size"),
        ("PPIDataset('all')", "mode"),
        ("MiniGCDataset(8, 10, 10)", "max_num_v"),
        ("BAShapeDataset(perturb_ratio=1e6)", "perturb_ratio"),
        ("AmazonCoBuy('books')", "name"),
    ],
)
def test_wrong_options_are_named(call, named, root):
    with pytest.raises(DGLError, match=f'"{named}"'):
        contents.load(call, root)


@pytest.mark.parametrize(
    ("name", "folder", "write"),
    [
        ("pubmed", "pubmed", raw_files.planetoid),
        ("reddit-self-loop", "reddit_self_loop", raw_files.reddit),
    ],
)
def test_a_program_of_2020_gets_its_data(name, folder, write, root):
    (root / folder).mkdir()
    write(root / folder, np.random.RandomState(0), folder)
    parser = argparse.ArgumentParser()
    dgl.data.register_data_args(parser)
    old = dgl.data.load_data(parser.parse_args(["--dataset", name]))
    g = old[0]
    assert torch.equal(torch.FloatTensor(old.features), g.ndata["feat"])
    assert torch.equal(torch.LongTensor(old.labels), g.ndata["label"])
    assert torch.equal(torch.BoolTensor(old.val_mask), g.ndata["val_mask"])
    assert (old.graph.number_of_edges(), old.num_labels) == (g.num_edges(), old.num_classes)
    assert isinstance(old.graph, nx.DiGraph if name == "pubmed" else dgl.DGLGraph)
