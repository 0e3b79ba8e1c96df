"""Write small raw files for the loaders of molecules, images, trees and other collections."""

import gzip
import pickle

import numpy as np
import scipy.io
import scipy.sparse
import torch

from .raw_files import _adjacency, _lines, _pairs


def _pickle(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(value, 4))


def graph_files(folder, random, name):
    import dgl

    stem = {"zinc": "ZincDGL", "pattern": "SBM_PATTERN", "cluster": "CLUSTER"}[name]
    for mode, count in (("train", 4), ("valid", 2), ("test", 3)):
        graphs = [dgl.graph(tuple(_pairs(random, 7, 9).T)) for _ in range(count)]
        for g in graphs:
            g.ndata["feat"], g.ndata["label"] = torch.from_numpy(random.randint(6, size=(2, 7)))
            g.edata["feat"] = torch.from_numpy(random.randint(4, size=12))
        labels = {"g_label": torch.from_numpy(random.rand(count)).float()}
        dgl.save_graphs(str(folder / f"{stem}_{mode}.bin"), graphs, labels)


def news(folder, random, name):
    story = np.arange(4).repeat([3, 5, 2, 4])
    roots = np.searchsorted(story, story)
    _lines(folder / "A.txt", [f"{root}, {n}" for n, root in enumerate(roots) if n != root][::-1])
    arrays = {"node_graph_id": story, "graph_labels": random.randint(2, size=4)}
    for stem, values in {**arrays, "train_idx": [3, 0], "val_idx": [1], "test_idx": [2]}.items():
        np.save(folder / f"{stem}.npy", values)
    for kind in ("bert", "profile"):
        features = scipy.sparse.csr_matrix(random.rand(14, len(kind)))
        scipy.sparse.save_npz(folder / f"new_{kind}_feature.npz", features)


def qm7b(folder, random, name):
    matrices = random.rand(3, 6, 6).astype(np.float32)
    matrices[1, 4:], matrices[1, :, 4:] = 0, 0
    scipy.io.savemat(folder / "qm7b.mat", {"X": matrices, "T": random.rand(3, 14)})


def qm9(folder, random, name):
    sizes = np.array([5, 3, 7], np.int32)
    places = random.rand(15, 3).astype(np.float32)
    places[1] += 9
    targets = {key: random.rand(3) for key in ("mu", "gap", "U0")}
    np.savez(folder / "qm9_eV.npz", N=sizes, R=places, Z=random.randint(1, 9, 15), **targets)
    src, dst = np.vstack([_pairs(random, size, size) for size in sizes]).T
    np.savez(
        folder / "qm9_edge.npz",
        n_node=sizes,
        node_pos=places,
        node_attr=random.rand(15, 11),
        n_edge=sizes + 3,
        src=src,
        dst=dst,
        edge_attr=random.rand(24, 4),
        targets=random.rand(3, 19),
    )


def treebank(folder, random, name):
    words = ["a", "film", "café", "-lrb-", "8", "."]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", "utf-8")
    trees = [
        "(3 (2 A) (4 (3 (2 fine) (2 film)) (2 .)))",
        "(1 (2 (2 -LRB-) (0 Café)) (2 8\xa01\\/2))",
        "(2 (2 (2 a) (2 a)) (1 (2 film) (3 (2 .) (4 a))))",
    ]
    for mode, count in (("train", 3), ("dev", 2), ("tiny", 1)):
        (folder / f"{mode}.txt").write_text("\n".join(trees[:count]) + "\n", "utf-8")


def superpixels(folder, random, name, sizes=(9, 2, 7)):
    """The edges of more than nine nodes would depend on NumPy's build."""
    for stem, colours in (("mnist_75sp_train", 1), ("cifar10_150sp_test", 3)):
        images = [
            (random.rand(n, colours).astype(np.float32), random.rand(n, 2) * 28, np.arange(n))
            for n in sizes
        ]
        labels = random.randint(10, size=len(sizes)).astype(np.int32)
        _pickle(folder / f"superpixels/{stem}.pkl", (labels, images))


def chain_molecule(smiles):
    """Stand for a converter of SMILES strings, and need no chemistry."""
    atoms, ends = np.array([[ord(letter), 1] for letter in smiles]), np.arange(len(smiles) - 1)
    bonds = {"edge_index": np.stack([ends, ends + 1]), "edge_feat": ends[:, None] % 3}
    return {"num_nodes": len(smiles), "node_feat": atoms, **bonds}


def peptides(folder, random, name):
    measures = [
        f"{x}_{axis}" for x in ("length", "Inertia_mass", "Inertia_valence") for axis in "abc"
    ]
    lines = [",".join(["smiles,labels,Plane_best_fit,Spherocity", *measures])]
    for smiles in ("NCC(=O)O", "C[C@H](N)C(=O)O", "NC(CS)C(=O)NCC(=O)O"):
        numbers = map(str, random.rand(11) * 50)
        lines.append(",".join([smiles, f'"{random.randint(2, size=10).tolist()}"', *numbers]))
    table, split = ("structure", "_structure") if "struc" in name else ("multi_class", "")
    (folder / f"peptide_{table}_dataset.csv.gz").write_bytes(
        gzip.compress("\n".join(lines).encode())
    )
    parts = {"train": np.array([2, 0]), "val": np.array([1]), "test": np.array([1])}
    _pickle(folder / f"splits_random_stratified_peptide{split}.pickle", parts)


def segments(folder, random, name):
    classes = [0, 11, 13, 90, 27, 84] if "COCO" in name else range(21)
    for place in ("30/edge_wt_region_boundary/train", "10/edge_wt_coord_feat/val"):
        images = [
            [
                random.rand(n, 14),
                random.rand(n + 3, 2),
                _pairs(random, n, n).T,
                random.choice(classes, n),
            ]
            for n in (6, 9)
        ]
        tensors = [tuple(torch.tensor(part) for part in image) for image in images]
        _pickle(folder / f"slic_compactness_{place}.pickle", tensors)


def motifs(folder, random, name):
    matrices = np.stack([_adjacency(random, 8, 12).toarray() for _ in range(4)])
    arrays = matrices, random.rand(4, 8, 10).astype(np.float32), np.eye(2)[[0, 1, 1, 0]]
    _pickle(folder / "BA-2motifs.pkl", arrays)


def cora_binary(folder, random, name):
    edges, labels, matrices = [], [], []
    for index, count in enumerate((5, 8, 4)):
        pairs = _pairs(random, count, count)
        edges += [f"graph {index}", *(f"{u} {v}" for u, v in pairs)]
        labels += [f"graph {index}", *random.randint(2, size=count)]
        matrices.append(scipy.sparse.coo_matrix(np.eye(count)[pairs[:, 0]].T))
    _lines(folder / "graphs.txt", edges)
    _lines(folder / "labels.txt", labels)
    _pickle(folder / "pmpds.pkl", matrices)
