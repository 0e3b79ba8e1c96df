"""What the comparison with DGL's recorded results leaves open."""

import io
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch

from datasets_against_dgl import cases, contents, raw_collections, raw_files
from khop import DGLError, DGLWarning, data

PEPTIDES = "PeptidesFunctionalDataset(smiles2graph=chain_molecule)"
ML_100K = "MovieLensDataset('ml-100k', 0.2)"


def prepared(call, root):
    cases.CASES[call].prepare(root)
    return root / cases.CASES[call].folder


def zipped(write, name, tmp_path, inside=""):
    (folder := tmp_path / f"files of {write.__name__}").mkdir()
    write(folder, np.random.RandomState(0), name)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"{inside}{path.name}")
    return packed.getvalue()


def test_downloads_land_where_dgl_puts_them(server, root, tmp_path):
    raw_collections.qm9(tmp_path, np.random.RandomState(0), "qm9")
    server.files = {
        "/dataset/qm9_eV.npz": (tmp_path / "qm9_eV.npz").read_bytes(),
        "/dataset/ml-1m.zip": zipped(raw_files.movielens, "ml-1m", tmp_path, "ml-1m/"),
    }
    for _ in range(2):
        assert len(data.QM9Dataset(["mu"])) == 3
        assert data.MovieLensDataset("ml-1m", 0.2, 0.2)[0].num_edges("user-movie") == 25
    assert server.requests == list(server.files)
    assert sorted(path.name for path in root.iterdir()) == ["ml-1m", "ml-1m.zip", "qm9_eV.npz"]


def test_both_sets_named_yelp_share_a_folder(server, tmp_path):
    server.files = {
        "/dataset/yelp.zip": zipped(raw_files.graphsaint, "yelp", tmp_path),
        "/dataset/FraudYelp.zip": zipped(raw_files.fraud, "yelp", tmp_path),
    }
    assert data.YelpDataset()[0].ndata["label"].shape == (30, 5)
    assert len(data.FraudYelpDataset()[0].etypes) == 3


def test_segments_are_found_as_their_archive_holds_them(root):
    folder = prepared("VOCSuperpixelsDataset()", root)
    unpacked = folder / "voc_superpixels_edge_wt_region_boundary"
    shutil.move(folder / "slic_compactness_30/edge_wt_region_boundary", unpacked)
    (g,) = data.VOCSuperpixelsDataset()[torch.tensor([1])]
    assert g.num_nodes() == 9


@pytest.mark.parametrize(
    ("call", "file"),
    [
        ("CoraBinary()", "pmpds.pkl"),
        ("BA2MotifDataset()", "../BA-2motifs.pkl"),
        ("MNISTSuperPixelDataset()", "superpixels/mnist_75sp_train.pkl"),
        ("VOCSuperpixelsDataset()", "slic_compactness_30/edge_wt_region_boundary/train.pickle"),
        (ML_100K, "movie_feat.pkl"),
        (f"{PEPTIDES}.get_idx_split()", "splits_random_stratified_peptide.pickle"),
    ],
)
def test_pickles_may_hold_only_plain_data(call, file, root):
    folder = prepared(call.removesuffix(".get_idx_split()"), root)
    (folder / file).write_bytes(pickle.dumps(print))
    with pytest.raises(DGLError, match="it uses builtins.print"):
        contents.load(call, root)


@pytest.mark.parametrize(
    ("call", "file", "text", "problem"),
    [
        ("SST()", "train.txt", "(2 a)\n(2 (2 a) (2 b)\n", "row 2: the tree breaks off"),
        ("SST()", "train.txt", "(2 (2 a) (2 b)))\n", "row 1: .* column 16"),
        ("SST()", "train.txt", "(2 (good a))\n", "row 1: .* column 4"),
        ("SST()", "train.txt", "", "train.txt is empty"),
        ("CornellDataset()", "out1_graph_edges.txt", "a\tb\n0\t1\t2\n", "row 2: expected 2 cells"),
        ("CornellDataset()", "out1_graph_edges.txt", "a\tb\n0\t12\n", "node id 12"),
        ("CornellDataset()", "out1_node_feature_label.txt", "0\t1\t0\n0\t1\t0\n", "each once"),
        ("ICEWS18()", "train.txt", "0\t1\t2\n", "at least 4 whole numbers"),
        ("ICEWS18()", "train.txt", "0\t1\t2.5\t0\n", "at least 4 whole numbers"),
        ("ICEWS18()", "train.txt", "0\t1\t-2\t0\n", "the id -2"),
        ("ICEWS18()", "train.txt", "0\t1\t2\t0\n#N/A\t1\t2\t0\n", "#N/A"),
        ("CoraBinary()", "labels.txt", "graph 0\n1\n", r"are \[3, 3, 1\]"),
        (ML_100K, "u1.test", "5\t1\t3\t0\n", "unknown user 5"),
    ],
)
def test_faults_of_text_files_are_named(call, file, text, problem, root):
    (prepared(call, root) / file).write_text(text)
    with pytest.raises(DGLError, match=problem):
        contents.load(call, root)


@pytest.mark.parametrize("call", ["CornellDataset()", "SST()", "ICEWS18()", "CoraBinary()"])
def test_text_files_may_come_from_windows(call, root):
    def record(folder):
        return contents.record(contents.flatten(contents.load(call, folder)), False)

    for path in prepared(call, root).glob("*.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().strip().replace(b"\n", b"\r\n"))
    resaved = record(root)
    shutil.rmtree(root)
    prepared(call, root)
    assert resaved == record(root)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("ZINCDataset('val')", "mode"),
        ("QM9Edge(['energy'])", "label_keys"),
        ("FakeNewsDataset('gossipcop', 'glove')", "feature_name"),
        ("MovieLensDataset('ml-1m', 0.1)", "test_ratio"),
        ("VOCSuperpixelsDataset(slic_compactness=20)", "slic_compactness"),
        ("SBMMixture(2, 10, 3)", "n_communities"),
        ("SBMMixture(2, 10, 2, pq=[(1, 1)])", "pq"),
    ],
)
def test_wrong_options_are_named(call, named, root):
    with pytest.raises(DGLError, match=f'"{named}"'):
        contents.load(call, root)


def test_words_get_the_vectors_of_the_current_glove_file(root):
    prepared("SST()", root)
    for text, film in (("Film 1 2\nother 7 7\n", [1, 2]), ("film 0.5 -4 8\n", [0.5, -4, 8])):
        (root / "glove.txt").write_text(text)
        trees = data.SSTDataset(glove_embed_file=root / "glove.txt")
        assert trees.pretrained_emb[trees.vocab["film"]].tolist() == film
        assert 0 < trees.pretrained_emb[trees.vocab["a"]].abs().max() <= 0.05
    with pytest.warns(DGLWarning, match="no word has a vector"):
        assert data.SSTDataset(glove_embed_file=root / "absent.txt").pretrained_emb is None


def test_a_superpixel_is_joined_to_eight_of_the_nine_most_like_it(root):
    folder = prepared("MNISTSuperPixelDataset()", root)
    raw_collections.superpixels(folder, np.random.RandomState(0), "", sizes=(30, 1, 8))
    (g, _), (single, _), (small, _) = data.MNISTSuperPixelDataset()
    places = g.ndata["feat"][:, 1:].double()
    distances = torch.cdist(places, places)
    units = distances.sort().values[:, :9].sum(1, keepdim=True) / 8
    likeness = (-(distances / units).square()).exp()
    likeness = ((likeness + likeness.T) / 2).fill_diagonal_(0)
    src, dst = g.edges()
    assert g.out_degrees().tolist() == [8] * 30
    assert (likeness[src, dst] >= likeness.topk(9).values[src, 8]).all()
    assert torch.allclose(g.edata["feat"][:, 0].double(), likeness[src, dst], atol=1e-5)
    assert (single.num_edges(), small.num_edges()) == (1, 56)


def test_occupations_are_in_sorted_order(root):
    users = prepared(ML_100K, root) / "u.user"
    users.write_text(users.read_text().replace("21|F|writer", "21|F|artist"))
    features = contents.load(ML_100K, root)[0].nodes["user"].data["feat"]
    assert features[:3, 2:].tolist() == [[0, 1], [1, 0], [0, 1]]


def test_block_models_have_their_densities_and_follow_the_generator():
    def draw():
        return data.SBMMixtureDataset(2, 400, 2, pq=[(16, 4)] * 2, rng=np.random.RandomState(1))

    models = draw()
    g, lines, degrees, line_degrees, sources = models.collate_fn(list(models))
    src, dst = g.edges()
    within = src // 200 == dst // 200
    assert (~within).sum() == 2 * 800
    assert abs(within.sum() - 2 * 3200) < 300
    assert g.has_edges_between(dst, src).all()
    assert (len(degrees), len(line_degrees)) == (800, lines.num_nodes())
    assert sources.tolist() == src.tolist()
    assert torch.equal(draw()[1][4], models[1][4])
    assert len(data.SBMMixtureDataset(3, 10, 2)) == 3


def test_molecules_are_copies_that_any_index_finds(root):
    prepared("QM9Edge()", root)
    molecules = data.QM9Dataset(["mu"], transform=lambda g: g.ndata["R"].zero_())
    assert (len(molecules[-1][0]), len(molecules[torch.tensor(1)][0])) == (7, 3)
    assert molecules.R.all()
    assert len(list(pickle.loads(pickle.dumps(data.QM9EdgeDataset(verbose=False))))) == 3


def test_a_converter_of_ones_own_is_not_cached(root):
    folder = prepared(PEPTIDES, root)
    peptides = contents.load(PEPTIDES, root)
    assert not list(folder.glob("khop_*"))
    train = peptides[peptides.get_idx_split()["train"]]
    assert [g.num_nodes() for g, _ in train] == [19, 8]


def test_days_keep_their_features_and_cora_collates(root):
    for call in ("ICEWS18()", "CoraBinary()"):
        prepared(call, root)
    days, parts = data.ICEWS18Dataset(), data.CoraBinary()
    days[0].edata["seen"] = days[0].edata["rel_type"]
    assert "seen" in days[0].edata
    g, matrix, labels = parts.collate_fn(list(parts))
    assert (matrix.shape, labels.shape) == ((17, g.num_edges()), (17,))
