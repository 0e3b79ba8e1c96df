"""Write small raw files in the layout that each loader reads."""

import collections
import json
import pickle

import numpy as np
import scipy.io
import scipy.sparse
import torch


def _pairs(random, nodes, count):
    """Return edges with loops and repeats, in which the last node has a part."""
    return np.vstack([random.randint(nodes, size=(count, 2)), [[nodes - 1, 0], [1, 1], [1, 1]]])


def _adjacency(random, nodes, count):
    src, dst = _pairs(random, nodes, count).T
    return scipy.sparse.coo_matrix((np.ones(len(src)), (src, dst)), (nodes, nodes)).tocsr()


def _lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def planetoid(folder, random, name):
    nodes, known = 540, 520
    words = (random.rand(nodes, 6) * (random.rand(nodes, 6) < 0.6)).astype(np.float32)
    words, classes = scipy.sparse.csr_matrix(words), np.eye(3, dtype=np.int32)[words.argmax(1) % 3]
    test = [
        node
        for node in random.permutation(range(known, nodes))
        if name != "citeseer" or node % 7 != 3
    ]
    cited = collections.defaultdict(list, {node: [] for node in range(nodes)})
    for u, v in _pairs(random, nodes, 900).tolist():
        cited[u].append(v)
        cited[v].append(u)
    parts = {"graph": cited}
    for prefix, rows in (("", range(12)), ("all", range(known)), ("t", test)):
        parts.update({f"{prefix}x": words[list(rows)], f"{prefix}y": classes[list(rows)]})
    for part, value in parts.items():
        (folder / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, 2))
    _lines(folder / f"ind.{name}.test.index", test)


def benchmark(folder, random, name):
    matrices = {
        "adj": _adjacency(random, 30, 70),
        "attr": scipy.sparse.csr_matrix(random.rand(30, 4)),
    }
    arrays = {"labels": random.randint(5, size=30), "class_names": np.array(["a", None], object)}
    if name == "cora_full":
        arrays["attr_matrix"] = matrices.pop("attr").toarray()
    for stem, matrix in matrices.items():
        for part in ("data", "indices", "indptr", "shape"):
            arrays[f"{stem}_{part}"] = getattr(matrix, part)
    np.savez(folder / f"{name}.npz", **arrays)


def heterophilous(folder, random, name):
    part = random.randint(3, size=(10, 30))
    np.savez(
        folder / f"{name}.npz",
        edges=_pairs(random, 30, 60),
        node_features=random.rand(30, 4).astype(np.float32),
        node_labels=random.randint(4, size=30),
        **{f"{split}_masks": part == code for code, split in enumerate(("train", "val", "test"))},
    )


def reddit(folder, random, name):
    scipy.sparse.save_npz(folder / f"{name}_graph.npz", _adjacency(random, 30, 90).tocoo())
    label, part = random.randint(41, size=30), random.randint(1, 4, 30)
    np.savez(folder / "reddit_data.npz", feature=random.rand(30, 5), label=label, node_types=part)


def fraud(folder, random, name):
    file, relations, nodes = {
        "yelp": ("YelpChi.mat", ("rur", "rtr", "rsr"), 50),
        "amazon": ("Amazon.mat", ("upu", "usu", "uvu"), 3360),
    }[name]
    arrays = {f"net_{relation}": _adjacency(random, nodes, 80) for relation in relations}
    arrays["features"] = scipy.sparse.csc_matrix(random.rand(nodes, 3))
    arrays["label"] = random.randint(2, size=(1, nodes)).astype(float)
    scipy.io.savemat(folder / file, arrays)


def ppi(folder, random, name):
    for mode, ids in (("train", range(1, 21)), ("valid", (21, 22)), ("test", (23, 24))):
        member = np.repeat(ids, 5)
        pairs = np.vstack([_pairs(random, 5, 6) + start for start in range(0, len(member), 5)])
        links = [{"source": u, "target": v} for u, v in random.permutation(pairs).tolist()]
        nodes = [{"id": node} for node in range(len(member))]
        # DGL goes through NetworkX, whose later versions call the links "edges".
        layout = {"directed": mode != "test", "multigraph": False, "graph": {}, "nodes": nodes}
        _lines(
            folder / f"{mode}_graph.json", [json.dumps({**layout, "links": links, "edges": links})]
        )
        np.save(folder / f"{mode}_graph_id.npy", member)
        np.save(folder / f"{mode}_feats.npy", random.rand(len(member), 4))
        np.save(folder / f"{mode}_labels.npy", random.randint(2, size=(len(member), 3)))


def knowledge(folder, random, name):
    _lines(folder / "entities.dict", (f"{n}\t/m/{n}" for n in random.permutation(12)))
    _lines(folder / "relations.dict", (f"{n}\t/r/{n}" for n in range(4)))
    for split, count in (("train", 40), ("valid", 6), ("test", 7)):
        triples = ((u, random.randint(4), v) for u, v in _pairs(random, 12, count))
        _lines(folder / f"{split}.txt", (f"/m/{u}\t/r/{r}\t/m/{v}" for u, r, v in triples))


def bitcoin(folder, random, name):
    rows = (
        (u + 1, v + 1, random.randint(-10, 11), 1.3e9 + random.rand() * 6e6)
        for u, v in _pairs(random, 20, 50)
    )
    _lines(folder / "bitcoinotc.csv", (",".join(map(str, row)) for row in rows))


def tu(folder, random, name):
    sizes = [3, 6, 4, 5]
    starts = np.cumsum([1, *sizes])
    pairs = np.vstack([_pairs(random, size, 6) + starts[g] for g, size in enumerate(sizes)])
    tables = {"A": pairs, "graph_indicator": np.repeat([1, 2, 3, 4], sizes)}
    if name == "REGRESSION":
        tables.update(graph_attributes=random.rand(4), node_attributes=random.rand(18, 2))
        tables.update(edge_attributes=random.rand(len(pairs), 2))
    else:
        tables.update(graph_labels=np.array([1, -1, -1, 1]))
    if name == "LABELLED":
        tables.update(
            node_labels=random.randint(2, 6, 18), edge_labels=random.randint(1, 3, len(pairs))
        )
    for part, table in tables.items():
        rows = table.reshape(len(table), -1).tolist()
        _lines(folder / name / f"{name}_{part}.txt", (", ".join(map(str, row)) for row in rows))


def gin(folder, random, name):
    lines = [5]
    for size in (4, 12, 6, 3, 11):
        lines.append(f"{size} {random.choice([7, -1, 2])}")
        for _ in range(size):
            neighbours = random.permutation(size)[: random.randint(1, size)]
            lines.append(" ".join(map(str, [random.randint(3), len(neighbours), *neighbours])))
    _lines(folder / "dataset" / name / f"{name}.txt", lines)


_AM, _BGS = "http://purl.org/collections/nl/am/", "http://data.bgs.ac.uk/"
_AIFB, _SWRC = "http://www.aifb.uni-karlsruhe.de/", "http://swrc.ontoware.org/ontology#"
_MUTAG = "http://dl-learner.org/carcinogenesis#"
# The labelled nodes, other nodes, and the predicates, of which the first gives the label away.
_RDF = {
    "aifb-hetero": (
        f"{_AIFB}Personen/view/id{{}}",
        [f"{_AIFB}Publikationen/view/id1", f"{_AIFB}Projekte/view/id1"],
        [f"{_SWRC}affiliation", f"{_SWRC}author", f"{_SWRC}employs"],
    ),
    "mutag-hetero": (
        f"{_MUTAG}d{{}}",
        [f"{_MUTAG}bond1", f"{_MUTAG}bond2", f"{_MUTAG}Carbon"],
        [f"{_MUTAG}isMutagenic", f"{_MUTAG}hasBond", f"{_MUTAG}hasAtom"],
    ),
    "bgs-hetero": (
        f"{_BGS}id/Lexicon/NamedRockUnit/R{{}}",
        [f"{_BGS}id/Geo/Division/A", f"{_BGS}ref/CurrentStatus/a/b", f"{_BGS}id/Short"],
        [f"{_BGS}ref/Lexicon/hasLithogenesis", f"{_BGS}ref/Lexicon/hasAge", f"{_BGS}ref/short"],
    ),
    "am-hetero": (
        f"{_AM}proxy-{{}}",
        [f"{_AM}t-1", f"{_AM}t-2", f"{_AM}Exhibition", f"{_AM}a-b-c"],
        [f"{_AM}objectCategory", f"{_AM}maker", f"{_AM}material"],
    ),
}


def rdf(folder, random, name):
    pattern, others, predicates = _RDF[name]
    labelled = [pattern.format(number) for number in range(8)]
    predicates = [
        *predicates,
        "http://www.w3.org/1999/02/22-rdf-syntax-ns#type",
        "http://a.example/type",
    ]
    targets = [*(f"<{uri}>" for uri in (*labelled, *others, "http://a.example/x")), '"text"', "_:b"]
    triples = [f"<{uri}> <{predicates[1]}> <{others[0]}> ." for uri in labelled[:-1]]
    for _ in range(60):
        subject, predicate = random.choice(labelled[:-1]), random.choice(predicates)
        triples.append(f"<{subject}> <{predicate}> {random.choice(targets[:7] + targets[8:])} .")
    _lines(folder / "triples.nt", triples)
    for file, uris in (("trainingSet.tsv", labelled[:4]), ("testSet.tsv", labelled[5:])):
        rows = ([uri, "1"] if name != "bgs-hetero" else ["1", uri] for uri in uris)
        _lines(
            folder / file,
            ["a\tb\tlabel", *("\t".join([*row, random.choice(list("xyz"))]) for row in rows)],
        )


def csv_files(folder, random, name):
    """Write one graph with text ids, or several typed graphs with features of their own."""

    def vector():
        return '"' + ", ".join(f"{value:.3f}" for value in random.rand(3)) + '"'

    if name == "single":
        ids = ["n10", "n9", "b", "A", "New York"]
        _lines(
            folder / "nodes.csv",
            [
                "node_id,Feat,train_mask,label",
                *(f"{n},{vector()},{len(n) > 2},{len(n)}" for n in ids),
            ],
        )
        _lines(
            folder / "edges.csv",
            ["src_id,dst_id,w", *(f"{ids[u]},{ids[v]},{u / 4}" for u, v in _pairs(random, 5, 6))],
        )
        meta = {
            "node_data": [{"file_name": "nodes.csv"}],
            "edge_data": [{"file_name": "edges.csv"}],
        }
    else:
        rows = [(g, n) for n in (10, 9, 2) for g in (5, 3)]
        _lines(
            folder / "users.csv", ["g|id|m", *(f"{g}|{n}|[[{g}, {n}], [0, 1]]" for g, n in rows)]
        )
        _lines(
            folder / "items.csv", ["graph_id|node_id|p", *(f"{g}|{n + 1}|{n / g}" for g, n in rows)]
        )
        _lines(folder / "buys.csv", ["graph_id|u|i|h", *(f"{g}|{n}|3|{vector()}" for g, n in rows)])
        _lines(folder / "graphs.csv", ["graph_id|label|feat", f"5|1|{vector()}", f"3|0|{vector()}"])
        users = {
            "file_name": "users.csv",
            "ntype": "user",
            "graph_id_field": "g",
            "node_id_field": "id",
        }
        buys = {"file_name": "buys.csv", "etype": ["user", "buys", "item"]}
        meta = {
            "separator": "|",
            "node_data": [users, {"file_name": "items.csv", "ntype": "item"}],
            "edge_data": [{**buys, "src_id_field": "u", "dst_id_field": "i"}],
            "graph_data": {"file_name": "graphs.csv"},
        }
    _lines(folder / "meta.yaml", [json.dumps({"dataset_name": name, **meta})])


def ogb(folder, random, name):
    """Write the raw files and splits that the ``ogb`` package reads."""
    graphs = 6 if name == "ogbg_molhiv" else 1
    pairs = np.vstack([_pairs(random, 8, 9) for _ in range(graphs)])
    counts = {"num-node-list": [8] * graphs, "num-edge-list": [12] * graphs}
    raw = {"edge": pairs, "node-feat": random.rand(8 * graphs, 3), **counts}
    splits = {"train": [0, 2, 4], "valid": [1], "test": [5, 3]}
    where = {"ogbg_molhiv": "split/scaffold", "ogbn_mag": "split/time/paper"}.get(
        name, "split/time"
    )
    (folder / where).mkdir(parents=True)
    tables = {f"{where}/{part}": ids for part, ids in splits.items()}
    if name == "ogbg_molhiv":
        raw.update({"graph-label": random.randint(2, size=6), "edge-feat": pairs % 3})
    elif name == "ogbn_arxiv":
        raw.update({"node-label": random.randint(40, size=8), "node_year": range(2010, 2018)})
    elif name == "ogbl_collab":
        raw.update(edge_weight=pairs[:, 0], edge_year=pairs[:, 1] + 2000)
        for part in splits:
            edges = {"edge": _pairs(random, 8, 2), "edge_neg": _pairs(random, 8, 4)}
            torch.save(edges, folder / where / f"{part}.pt")
    else:
        relation, has_label = (
            "relations/author___writes___paper",
            [["author", "paper"], [False, True]],
        )
        raw = {
            "triplet-type-list": [["author", "writes", "paper"]],
            "num-node-dict": [["author", "paper"], [8, 8]],
            "nodetype-has-label": has_label,
            "node-feat/paper/node-feat": raw["node-feat"],
            "node-feat/paper/node_year": range(2010, 2018),
            "node-label/paper/node-label": random.randint(9, size=8),
            f"{relation}/edge": pairs,
            f"{relation}/num-edge-list": [12],
            f"{relation}/edge_reltype": [0] * 12,
        }
        tables["split/time/nodetype-has-split"] = has_label
    for stem, rows in {**tables, **{f"raw/{stem}": rows for stem, rows in raw.items()}}.items():
        (folder / stem).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{stem}.csv.gz", np.array(rows, object), "%s", ",")
    _lines(folder / "RELEASE_v1.txt", [])
    _lines(folder / "RELEASE_v2.txt", [])


def geom_gcn(folder, random, name):
    words = [",".join(map(str, row)) for row in random.randint(2, size=(12, 5))]
    nodes = [f"{node}\t{row}\t{node % 4}" for node, row in enumerate(words)]
    _lines(folder / "out1_node_feature_label.txt", ["node_id\tfeature\tlabel", *nodes])
    edges = [f"{u}\t{v}" for u, v in _pairs(random, 11, 20)]
    _lines(folder / "out1_graph_edges.txt", ["node_id\tnode_id", *edges])
    for index, part in enumerate(random.randint(3, size=(10, 12))):
        masks = {f"{x}_mask": np.uint8(part == i) for i, x in enumerate(("train", "val", "test"))}
        np.savez(folder / f"{name}_split_0.6_0.2_{index}.npz", **masks)


def graphsaint(folder, random, name):
    scipy.sparse.save_npz(folder / "adj_full.npz", _adjacency(random, 30, 70).astype(bool))
    np.save(folder / "feats.npy", random.rand(30, 4))
    order = random.permutation(30).tolist()
    classes = random.randint(2, size=(30, 5)) if name == "yelp" else random.randint(7, size=29)
    roles = {"tr": order[:15], "va": order[15:22], "te": order[22:]}
    (folder / "class_map.json").write_text(
        json.dumps(dict(zip(order, classes.tolist(), strict=False)))
    )
    (folder / "role.json").write_text(json.dumps(roles))


def wikics(folder, random, name):
    parts = {
        **{f"{x}_masks": random.rand(20, 30) < 0.3 for x in ("train", "val", "stopping")},
        "test_mask": random.rand(30) < 0.5,
        "features": random.rand(30, 4),
        "labels": random.randint(10, size=30),
    }
    links = _adjacency(random, 30, 70).tolil().rows
    (folder / "data.json").write_text(
        json.dumps({**parts, "links": links}, default=np.ndarray.tolist)
    )


def events(folder, random, name):
    step = 15 if name == "GDELT" else 24
    for mode, start in (("train", 0), ("valid", 7)):
        times = np.sort(random.choice([0, 1, 3, 4], 20) + start) * step
        times[0] = -1 if name == "ICEWS18" else times[0]
        rows = np.column_stack([random.randint(9, size=(20, 3)), times, np.zeros(20)])
        np.savetxt(folder / f"{mode}.txt", rows, "%d", "\t")


def movielens(folder, random, name):
    """User 4 and film 6 have no rating. DGL puts occupations with names in any order: one only."""
    users, films = [3, 1, 2, 4, 7, 9], [1, 2, 5, 6, 8, 30]
    pairs = random.permutation([(u, f) for u in users for f in films if u != 4 and f != 6])
    stars = random.randint(2, 11, 25) / 2 if name == "ml-10m" else random.randint(1, 6, 25)
    ratings = [f"{u}::{f}::{x}::97830{u}" for (u, f), x in zip(pairs, stars, strict=True)]
    (folder / "movie_feat.pkl").write_bytes(pickle.dumps(torch.from_numpy(random.rand(5, 3))))
    if name == "ml-100k":
        ratings = [row.replace("::", "\t") for row in ratings]
        _lines(folder / "u1.base", ratings[:19])
        _lines(folder / "u1.test", ratings[19:])
        _lines(folder / "u.user", [f"{u}|{20 + u}|{'MF'[u % 2]}|writer|T8H1N" for u in users])
        file, rows = "u.item", [f"{f}|Misérables|01-Jan-1995||url{'|0' * 19}" for f in films]
    else:
        _lines(folder / "ratings.dat", ratings)
        _lines(
            folder / "users.dat", [f"{u}::{'MF'[u % 2]}::{20 + u}::{u % 4}::48067" for u in users]
        )
        file, rows = "movies.dat", [f"{f}::Misérables: II (1995)::Drama|War" for f in films]
    (folder / file).write_text("\n".join(rows) + "\n", "latin-1")
