import csv
import datetime
import gzip
import pathlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from khop import DGLError, DGLWarning
from khop.tables import EdgeTable, GraphFolder, NodeTable, import_tables, records

CLEAN = "src,dst,weight\n1,2,0.5\n2,30,1.25\n30,1,2\n"


@pytest.fixture
def load(tmp_path):
    def load(edges, nodes=None, **options):
        (tmp_path / "edges.csv").write_bytes(edges.encode() if isinstance(edges, str) else edges)
        (tmp_path / "nodes.csv").write_text(nodes or "")
        table = EdgeTable(tmp_path / "edges.csv", **options)
        return import_tables(tmp_path / "out", table, tmp_path / "nodes.csv" if nodes else ())

    return load


def named_edges(stored, etype=None):
    g = stored.graph()
    ends = zip(g.edges(etype=etype), g.to_canonical_etype(etype)[::2], strict=True)
    return list(
        zip(*(stored.node_ids(t).take(i.numpy()).to_pylist() for i, t in ends), strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", " \t "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.upper().strip(),
        "\ufeff" + CLEAN,
        "Links of 2024\n\n" + CLEAN,
        "Links, exported,today\n,,\n" + CLEAN,
        "\ufeffOur links;;\r\n\r\nFrom_ID;To_ID;Weight\r\n1;2;0,5\r\n;;\r\n2;30;1,25\r\n30;1;2\r\n",
        "Links,,\na,b,weight\n1,2,0.5\n# later, more, rows\n2,30,1.25\n30,1,2\n",
        ",weight,target,source\n0,0.5,2,1\n1,1.25,30,2\n2,2,1,30\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_graph(load, text):
    stored = load(text)
    assert named_edges(stored) == [(1, 2), (2, 30), (30, 1)]
    assert stored.graph().edata["weight"].tolist() == [0.5, 1.25, 2]


def test_a_gzipped_edge_list_with_comments(tmp_path):
    text = b"# From\tTo\r\n% more\r\n5\t1\r\n# midway\r\n\r\n 1   5 \r\n"
    (tmp_path / "edges.txt.gz").write_bytes(gzip.compress(text))
    assert named_edges(import_tables(tmp_path, tmp_path / "edges.txt.gz")) == [(5, 1), (1, 5)]


def test_ids_that_only_look_alike_stay_distinct(load):
    ids = ["007", "7", str(2**53), str(2**53 + 1), str(2**70), "NA", "#tag"]
    stored = load("src,dst\n" + "".join(f"{name},7\n" for name in ids))
    assert named_edges(stored) == [(name, "7") for name in ids]
    assert stored.node_indices(ids).tolist() == stored.graph().edges()[0].tolist()
    with pytest.raises(DGLError, match="no node '8'"):
        stored.node_indices([8])


def test_a_column_of_ids_saved_as_floats_is_pointed_out(load):
    with pytest.warns(DGLWarning, match="'2.0' and '2'"):
        load("src,dst\n1,2.0\n2,3.0\n")


names = st.text(st.sampled_from('ab0 ,;"\né'), min_size=1).filter(lambda s: s == s.strip())


@given(st.lists(st.tuples(names, names), min_size=1, max_size=30))
def test_any_ids_survive_small_batches(tmp_path_factory, edges):
    folder = tmp_path_factory.mktemp("table")
    with open(folder / "edges.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("src", "dst"), *edges])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "ROW_BYTES", 128)
        stored = import_tables(folder, EdgeTable(folder / "edges.csv", separator=",", quotes=True))
    assert [(str(u), str(v)) for u, v in named_edges(stored)] == edges


def test_each_kind_of_column(load):
    nodes = (
        "ID,Age,Score,Town,Seen,Active,Emb,Zip,Empty\n"
        'b,30,,Oslo,2024-01-02,true,"[1, 2]",007,\n'
        "a,41,1e-1,,2024-01-02T01:00:00+01:00,False,3 4.5,120,\n"
    )
    stored = load("src,dst\na,b\n", nodes)
    midnight = int(datetime.datetime(2024, 1, 2, tzinfo=datetime.timezone.utc).timestamp()) * 10**6
    expected = {
        "age": [30, 41],
        "score": [torch.nan, 0.1],
        "town": [0, -1],
        "seen": [midnight, midnight],
        "active": [True, False],
        "emb": [[1, 2], [3, 4.5]],
        "zip": [0, 1],
    }
    tensors = {key: torch.tensor(values) for key, values in expected.items()}
    torch.testing.assert_close(dict(stored.graph().ndata), tensors, equal_nan=True)
    assert stored.node_ids().to_pylist() == ["b", "a"]
    assert stored.node_categories("zip").to_pylist() == ["007", "120"]


def test_options_decide_what_the_file_leaves_open(load):
    stored = load(
        "a|b|01/02/2024|3|x\nb|b|02/02/2024|4|y\n",
        header=False,
        columns={3: "category", 4: "ignore"},
        time_format="%d/%m/%Y",
        undirected=True,
    )
    assert named_edges(stored) == [("a", "b"), ("b", "b"), ("b", "a")]
    features = stored.graph().edata
    assert list(features) == ["column_2", "column_3"]
    assert (features["column_2"].diff() // (86400 * 10**6)).tolist() == [1, -1]
    assert stored.edge_categories("column_3").to_pylist() == [3, 4]


def test_a_column_may_start_empty_and_turn_fractional_late(load, monkeypatch):
    monkeypatch.setattr(records, "ROW_BYTES", 64)
    stored = load("src,dst,w\n" + "1,2,\n" * 40 + "1,2,3\n" * 40 + "1,2,1289241911.5\n")
    assert stored.graph().edata["w"].nan_to_num(-1).tolist() == [-1] * 40 + [3] * 40 + [
        1289241911.5
    ]


def test_several_types_from_parquet_and_npy(tmp_path):
    users = {"Id": [2**60 + 1, 5], "emb": [[1.0], [2.0]], "day": [datetime.date(1970, 1, 2)] * 2}
    pa.parquet.write_table(pa.table(users), tmp_path / "users.parquet")
    np.save(tmp_path / "items.npy", np.eye(3))
    (tmp_path / "buys.tsv").write_text(f"item\tuser\n2\t5\n0\t{2**60 + 1}\n")
    (tmp_path / "tags.txt").write_text("2 red\n")
    edges = [
        EdgeTable(tmp_path / "buys.tsv", etype=("user", "buys", "item"), src="User", dst="item"),
        EdgeTable(tmp_path / "tags.txt", etype=("item", "has", "tag")),
    ]
    nodes = [
        NodeTable(tmp_path / "users.parquet", ntype="user"),
        NodeTable(None, ntype="item", features=tmp_path / "items.npy"),
    ]
    stored = import_tables(tmp_path / "out", edges, nodes)
    assert named_edges(stored, "buys") == [(5, 2), (2**60 + 1, 0)]
    assert named_edges(stored, "has") == [(2, "red")]
    features = stored.graph().ndata
    torch.testing.assert_close(features["feat"]["item"], torch.eye(3))
    assert features["emb"]["user"].tolist() == [[1], [2]]
    assert features["day"]["user"].tolist() == [86400 * 10**6] * 2


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("Title\n\nsrc,dst\n1,2\n\n,\n1,9\n", "id\n1\n2\n", "edges.csv, row 7, column 'dst'.*'9'"),
        ("src,dst\n1,2\n", "id\n1\n2\n\n1\n", "nodes.csv, row 5, column 'id'.*repeats row 2"),
        ("src,dst,w\n1,2,3\n# c\n1,2,3x\n1,2,4\n", None, "edges.csv, row 4, column 'w'.*'3x'"),
        ("src;dst;w\n1;2;1,234\n", None, "row 2, column 'w'.*decimal"),
        ("src,dst,t\n1,2,01/02/2024\n", None, "row 2, column 't'.*time_format"),
        ("src,dst,v\n1,2,1 2\n1,2,1 2 3\n", None, "row 3, column 'v'.*2 numbers"),
        ("src,dst\n1,\n", None, "row 2, column 'dst'.*missing"),
        ("src,dst\n1,2\n1,2\n1,2,3\n", None, "row 4: expected 2 cells"),
        ("1 2\n# c\n3 4\n5\n6 7\n", None, "row 4: expected 2 cells"),
        ("7\n1,2\n3,4\n", None, "row 1: expected 2 cells"),
        ("ann,bob\ncy,di\n", None, "header=True or header=False"),
        ("src,dst,W,w\n1,2,3,4\n", None, "two columns are named 'w'"),
        ("src\n1\n", None, "one of destinations"),
        ("src,dst\né,a\n".encode("cp1252"), None, "encoding"),
        ("", None, "no rows"),
    ],
)
def test_a_mistake_is_reported_where_it_stands(load, tmp_path, edges, nodes, message):
    with pytest.raises(DGLError, match=message):
        load(edges, nodes)
    assert not (tmp_path / "out").exists()


def test_another_encoding_can_be_named(load):
    assert named_edges(load("src,dst\né,a\n".encode("utf-16"), encoding="utf-16")) == [("é", "a")]


def test_nothing_is_overwritten_unasked(load, tmp_path):
    load(CLEAN)
    with pytest.raises(DGLError, match="overwrite=True"):
        load("1,2\n")
    assert GraphFolder(tmp_path / "out").graph().num_edges() == 3
    assert named_edges(import_tables(tmp_path / "out", tmp_path / "edges.csv", overwrite=True)) == [
        (1, 2)
    ]


def test_a_folder_of_format_1_still_opens():
    stored = GraphFolder(pathlib.Path(__file__).parent / "folder_v1")
    assert named_edges(stored) == [("a", "b"), ("b", "b")]
    assert stored.edge_categories("kind").take(
        stored.graph().edata["kind"].numpy()
    ).to_pylist() == ["y", "x"]


@pytest.mark.parametrize(
    ("edges", "nodes", "counts"),
    [
        ("slashdot/soc-Slashdot0902.txt.gz", None, (82168, 948464)),
        ("collegemsg/CollegeMsg.txt", None, (1899, 59835)),
        ("bitcoinotc/soc-sign-bitcoinotc.csv.gz", None, (5881, 35592)),
        (
            "musae_facebook/facebook_edges.csv",
            "musae_facebook/facebook_target.csv",
            (22470, 171002),
        ),
    ],
)
def test_real_tables(real_data, tmp_path, edges, nodes, counts):
    g = import_tables(tmp_path, real_data / edges, real_data / nodes if nodes else ()).graph()
    assert (g.num_nodes(), g.num_edges()) == counts


def test_node_features_can_be_cached(load):
    stored = load("src,dst\n1,2\n", "id,x\n1,0.5\n2,4\n")
    g = stored.graph(cache_bytes=1000)
    assert [g.subgraph([1]).ndata["x"].item() for _ in range(2)] == [4, 4]
    assert stored.caches["_N", "x"].hit_rate == 0.5
