import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

from chunked_graphs import CSV, NUMPY, PARQUET, write_chunk, write_chunked
from khop import DGLError
from khop.tables import chunked, columns, typed
from khop.tables.chunked import find_metadata, import_chunked

RANDOM = np.random.default_rng(0)
BUYS = "user:buys:item"
COUNTS = {"user": 6, "item": 4, "shop": 2}
EDGES = {
    "user:knows:user": RANDOM.integers(0, 5, (40, 2)),
    BUYS: np.array([[5, 3], [0, 0], [5, 3], [2, 1]]),
    "item:in:shop": np.empty((0, 2), np.int64),
}
NODE_DATA = {
    "user": {
        "Feat": RANDOM.normal(size=(6, 2, 3)),
        "age": np.arange(6, dtype=np.uint8),
        "is_new": np.arange(6) > 2,
    }
}
EDGE_DATA = {BUYS: {"price": np.array([1.5, np.nan, 3, 4], np.float32)}}


@pytest.fixture
def metadata(tmp_path):
    return write_chunked(tmp_path / "chunks", COUNTS, EDGES, NODE_DATA, EDGE_DATA)


def change(metadata, key, value):
    """Set the entry at a path such as "edges/NAME/data", or with ``None`` remove it."""
    inner = said = json.loads(metadata.read_text())
    *outer, last = key.split("/")
    for step in outer:
        inner = inner[step]
    if value is None:
        del inner[last]
    else:
        inner[last] = value
    metadata.write_text(json.dumps(said))


def imported(metadata, **options):
    return import_chunked(metadata.parents[1] / "graph", metadata, **options)


def refused(metadata, message, **options):
    with pytest.raises(DGLError, match=message):
        imported(metadata, **options)
    assert not (metadata.parents[1] / "graph").exists()


def assert_whole(g):
    assert {ntype: g.num_nodes(ntype) for ntype in g.ntypes} == COUNTS
    for name, pairs in EDGES.items():
        assert torch.stack(g.edges(etype=tuple(name.split(":"))), 1).tolist() == pairs.tolist()
    sides = (g.nodes["user"].data, NODE_DATA["user"]), (g.edges["buys"].data, EDGE_DATA[BUYS])
    for found, given in sides:
        assert list(found) == list(given)
        for key, rows in given.items():
            np.testing.assert_array_equal(found[key].numpy(), rows, strict=True)


@pytest.mark.parametrize(
    ("ends", "data"),
    [
        (CSV, NUMPY),
        ({"name": "csv"}, PARQUET),
        ({"name": "csv", "delimiter": "\t"}, NUMPY),
        (NUMPY, NUMPY),
        (PARQUET, PARQUET),
    ],
)
def test_ids_names_and_dtypes_stay_as_they_are(tmp_path, monkeypatch, ends, data):
    monkeypatch.setattr(chunked, "_CSV_BLOCK_BYTES", 16)
    monkeypatch.setattr(columns, "_PIECE_BYTES", 50)
    monkeypatch.setattr(typed, "_BATCH_CELLS", 7)
    metadata = write_chunked(tmp_path / "chunks", COUNTS, EDGES, NODE_DATA, EDGE_DATA, ends, data)
    steps = []
    stored = imported(metadata, progress=lambda *step: steps.append(step))
    assert_whole(stored.graph())
    assert stored.node_ids("item").to_pylist() == [0, 1, 2, 3]
    assert ("Reading 'age' of 'user'", 0.5) in steps


def test_counts_by_chunk_and_absolute_paths(metadata, tmp_path):
    for side, counts in (("nodes", [[3, 3], [4], [1, 1]]), ("edges", [[0, 20, 20], [4], []])):
        change(metadata, f"num_{side}_per_type", None)
        change(metadata, f"num_{side}_per_chunk", counts)
    elsewhere = shutil.move(metadata.with_name("user-buys-item2"), tmp_path)
    change(metadata, f"edges/{BUYS}/data", ["user-buys-item1", elsewhere])
    assert_whole(imported(metadata).graph())


def test_text_that_windows_saved(metadata):
    metadata.write_text(metadata.read_text(), "utf-16")
    metadata.with_name("user-buys-item1").write_bytes(b"\xef\xbb\xbf5 3\r\n\r\n0 0")
    assert_whole(imported(find_metadata(metadata.parent)).graph())


def with_table(metadata, table):
    pa.parquet.write_table(table, metadata.with_name("table"))
    change(metadata, "node_data/shop", {"x": {"format": PARQUET, "data": ["table"]}})
    return metadata


INDEXED = {"pandas": json.dumps({"index_columns": ["row"]})}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (pa.table({"v": [[1, 2], [3, 4]]}), [[1, 2], [3, 4]]),
        (pa.table({"v": pa.array([[1], [2]], pa.list_(pa.int8(), 1))}), [[1], [2]]),
        (pa.table({"a": [1, 2], "b": [0.5, None]}), [[1, 0.5], [2, np.nan]]),
        (pa.table({"a": [1, 2], "row": [7, 3]}, metadata=INDEXED), [[1], [2]]),
    ],
)
def test_parquet_without_a_shape(metadata, table, expected):
    found = imported(with_table(metadata, table)).graph().nodes["shop"].data["x"]
    np.testing.assert_array_equal(found.numpy(), expected)
    assert found.shape == np.shape(expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table({"v": [[1, 2], [3]]}), "lists have 2 and 1 values"),
        (pa.table({"v": [[1], [3]], "a": [1, 2]}), "must be the only one"),
        (pa.table({"a": [1, None]}), "int64 has empty cells"),
        (pa.table({"a": ["x", "y"]}), "string, not numbers"),
        (pa.table({"a": [1, 2]}, metadata={"shape": "(2, 3)"}), r"notes the shape \(2, 3\)"),
    ],
)
def test_parquet_that_is_no_array(metadata, table, message):
    refused(with_table(metadata, table), f"table as parquet: .*{message}")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("node_type", ["user", "user", "shop"], "each once"),
        ("node_type", ["user", "thing", "shop"], "names 'item', which \"node_type\" does not"),
        ("num_nodes_per_type", None, 'neither "num_nodes_per_type" nor'),
        ("num_nodes_per_type", [6, 4], "a count for each of the 3"),
        ("num_nodes_per_type", [6, -4, 2], "a count for each of the 3"),
        ("num_nodes_per_type", [7, 4, 2], "'Feat' of 'user' have 6 rows, but .* counts 7"),
        (
            "num_nodes_per_type",
            [6, 3, 2],
            "item1, edge 1: there is no node 3 among the 3 of 'item'",
        ),
        ("num_nodes_per_type", [6, 4, 1 << 60], "Make room"),
        ("num_nodes_per_chunk", [[3, 2], [4], [2]], r"adds up to \[5, 4, 2\]"),
        ("num_edges_per_type", [39, 4, 0], "'user:knows:user' have 40 rows, but .* counts 39"),
        ("num_edges_per_type", [41, 4, 0], "'user:knows:user' have 40 rows, but .* counts 41"),
        ("num_edges_per_type", [1 << 60, 4, 0], "Make room"),
        (f"edges/{BUYS}", None, "gives no files for 'user:buys:item'"),
        ("edges/a:b:c", {}, "names 'a:b:c', which \"edge_type\" does not"),
        (f"edges/{BUYS}/data", ["lost.csv"], "'user:buys:item', there is no file .*lost.csv"),
        (f"edges/{BUYS}/format/name", "orc", "one of csv, numpy, parquet, not 'orc'"),
        (f"edges/{BUYS}/format/header", True, "csv has no option 'header'"),
        (f"edges/{BUYS}/format/delimiter", "::", "one ASCII character"),
        (f"edges/{BUYS}/format/delimiter", ",", "item1 as two ids to a line, joined by ','"),
        ("node_data/city", {}, "names 'city'"),
        ("node_data/user/age/format", CSV, "one of numpy, parquet, not 'csv'"),
        ("node_data/user/age/format", PARQUET, "user.age0 as parquet"),
    ],
)
def test_wrong_metadata(metadata, key, value, message):
    change(metadata, key, value)
    refused(metadata, message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5 3\n-1 0\n", "edge 2: there is no node -1"),
        ("src dst\n5 3\n0 0\n", "invalid value 'src'"),
        ("5 3\n0 0.5\n", "invalid value '0.5'"),
        ("5 3 1\n0 0 1\n", "Expected 2 columns, got 3"),
    ],
)
def test_wrong_edges(metadata, text, message):
    metadata.with_name("user-buys-item1").write_text(text)
    refused(metadata, f"user-buys-item1.*{message}")


@pytest.mark.parametrize("pairs", [np.zeros((2, 2)), np.zeros((2, 3), int)])
def test_an_array_that_is_no_pairs_of_ids(tmp_path, pairs):
    metadata = write_chunked(tmp_path / "chunks", {"n": 3}, {"n:e:n": pairs}, ends=NUMPY)
    refused(metadata, "must hold two integers in each row")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.array([{}, {}, {}]), "Python objects"),
        (np.zeros(3, np.int64), "torch.int64 .* began with torch.uint8"),
        (np.zeros((3, 1), np.uint8), r"shape \(1,\), but"),
    ],
)
def test_a_chunk_that_is_unlike_the_first(metadata, rows, message):
    write_chunk(metadata.with_name("user.age2"), rows, NUMPY)
    refused(metadata, f"user.age2.*{message}")


def test_a_failure_leaves_the_earlier_graph(metadata):
    imported(metadata)
    with pytest.raises(DGLError, match="already holds a graph"):
        imported(metadata)
    metadata.with_name("user-buys-item2").write_text("0 0\n")
    with pytest.raises(DGLError, match="have 3 rows"):
        imported(metadata, overwrite=True)
    assert_whole(chunked.GraphFolder(metadata.parents[1] / "graph").graph())


def test_only_a_graphs_metadata_is_taken_for_one(metadata):
    assert find_metadata(metadata.parent) == find_metadata(metadata) == metadata
    metadata.write_text(metadata.read_text()[:-9])
    refused(find_metadata(metadata.parent), r"metadata\.json: .*line 1")
    metadata.write_text('{"title": "Our shop", "node_type": "database"}')
    assert find_metadata(metadata.parent) is None


def labelled(tmp_path, **features):
    data = {"n": {key: np.array(rows) for key, rows in features.items()}}
    return write_chunked(tmp_path / "chunks", {"n": 4}, {"n:e:n": [[0, 1]]}, data)


def test_a_label_keeps_its_numbers_and_the_masks_become_its_split(tmp_path):
    masks = {"train_mask": [1, 0, 0, 0], "val_mask": [0, 0, 0, 1], "test_mask": [0, 1, 0, 0]}
    stored = imported(labelled(tmp_path, y=[[2], [np.nan], [-7], [0]], **masks), label="y")
    found = {key: rows.tolist() for key, rows in stored.graph().ndata.items()}
    assert found == {"y": [2, -1, -1, 0], "split": [1, 0, -1, 2]}
    assert stored.node_categories("y").to_pylist() == [0, 1, 2]
    assert stored.node_categories("split").to_pylist() == ["test", "train", "validation"]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"z": [0, 1, 0, 1]}, r"no feature 'y', only \['z'\]"),
        ({"y": [0, 1, 0.5, 1]}, "holds 0.5"),
        ({"y": [0, 1, np.inf, 1]}, "holds inf"),
        ({"y": np.eye(4)}, r"the shape \(4,\)"),
        ({"y": [0] * 4, "train_mask": [1, 1, 0, 0], "test_mask": [0, 1, 1, 0]}, "node 1 is in"),
    ],
)
def test_a_label_that_is_no_classes(tmp_path, features, message):
    refused(labelled(tmp_path, **features), message, label="y")
