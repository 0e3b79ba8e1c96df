"""Formats, compression, folders of parts and data frames."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest

from khop import DGLError, DGLWarning
from khop.tables import import_tables, json_lines, typed

TEXT = b"src,dst,w\na,b,1\nb,c,2\n"
COLUMNS = {"src": ["a", "b"], "dst": ["b", "c"], "w": [1, 2]}
EDGES = [("a", "b"), ("b", "c")]
BANNER = "%%MatrixMarket matrix coordinate"


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pa.parquet.write_table(pa.table(table), file, **options)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def written(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    return folder


FILES = {
    "e.csv.gz": gzip.compress(TEXT),
    "E.CSV.GZ": gzip.compress(TEXT[:13]) + gzip.compress(TEXT[13:]),
    "e.csv.bz2": bz2.compress(TEXT),
    "e.csv.xz": lzma.compress(TEXT),
    "e.csv.zst": pa.compress(TEXT, "zstd", asbytes=True),
    "e.zip": zipped({"data/e.csv": TEXT, "__MACOSX/data/._e.csv": b"\0\5"}),
    "p.zip": zipped({"e.parquet": parquet(COLUMNS)}),
    "e.parquet.gz": parquet(COLUMNS, compression="gzip"),
    "e.xlsx": workbook(links=[["Our links"], [], list(COLUMNS), ["a", "b", 1], ["b", "c", 2.0]]),
    "e.jsonl.gz": gzip.compress(b'{"src":"a","dst":"b","w":1}\n{"w":2,"dst":"c","src":"b"}'),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_graph_and_is_refused_when_cut(read, name):
    found = read(FILES[name], name=name)
    assert (found.edges, found.columns) == (EDGES, {"w": [1, 2]})
    with pytest.raises(DGLError, match=f"Cannot read .*{name}"):
        read(FILES[name][:-9], name=name)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("e.xlsx", zipped({"a.txt": b""}), "not a sound Excel workbook"),
        ("e.tar.gz", gzip.compress(TEXT), "Unpack it"),
        ("e.graphml", '<?xml version="1.0"?>\n<graphml a="1">\n', "no table"),
        ("e.net", "*Vertices 2\n*Edges\n1 2\n", "no table"),
        ("e.csv", TEXT.decode().encode("utf-16-le"), "encoding"),
        ("e.json", '[{"src": 1, "dst": 2}]', "row 1: JSON Lines has one whole object"),
        ("e.jsonl", '{"src": 1, "dst": 2}\n\n{"src": 1,\n', "row 3: JSON Lines"),
        ("e.jsonl", '{"src": 1, "dst": 2}\n\n{"src": 1}\n', "row 3, column 'dst'.*missing"),
        ("e.json", '{"nodes": [{"id": 1}], "links": [{"source": 1}]}', "no columns"),
        ("e.jsonl", json.dumps({f"c{n}": 1 for n in range(20_001)}), "row 1:.* limit of 20,000"),
        ("e.mtx", "%%MatrixMarket matrix array real general\n1 1\n5\n", "not a list of entries"),
        ("e.mtx", f"{BANNER} pattern general\n2 2 2\n1 2\n", "declares 2 entries, but has 1"),
        ("e.mtx", f"{BANNER} pattern general\n1 2\n", "row 2: the numbers of rows"),
        ("e.mtx", f"{BANNER} pattern general\n2 3 2\n1 2\n2 3\n", "two types"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_table_of_edges_is_refused(read, name, contents, message):
    with pytest.raises(DGLError, match=message):
        read(contents, name=name)


@pytest.mark.parametrize(
    ("kind", "entries", "options", "edges", "weights"),
    [
        ("real general", "1 2 .5\n3 3 2", {}, [(1, 2), (3, 3)], [0.5, 2]),
        ("pattern general", "1 2\n3 3", {}, [(1, 2), (3, 3)], None),
        ("integer symmetric", "2 1 5\n3 3 2", {}, [(2, 1), (3, 3), (1, 2)], [5, 2, 5]),
        ("pattern symmetric", "2 1\n3 3", {"undirected": True}, [(2, 1), (3, 3), (1, 2)], None),
        (
            "real skew-symmetric",
            "2 1 5\n3 1 -2",
            {},
            [(2, 1), (3, 1), (1, 2), (1, 3)],
            [5, -2, -5, 2],
        ),
    ],
)
def test_matrix_market(read, kind, entries, options, edges, weights):
    found = read(f"{BANNER} {kind}\n% a comment\n\n4 4 2\n{entries}\n", name="m.mtx", **options)
    assert (found.edges, found.columns.get("weight")) == (edges, weights)


@pytest.mark.parametrize("at_once", [1, 100])
def test_json_values_stay_as_written_and_keys_may_come_late(read, monkeypatch, at_once):
    monkeypatch.setattr(json_lines, "_LINES_AT_ONCE", at_once)
    lines = [
        {"source": 2**70, "target": "007", "v": [1, 2.5], "ok": True, "w": None},
        {"source": "a1", "target": 7, "v": [3, 4], "ok": False, "w": 2, "late": "x", "o": {}},
    ]
    with pytest.warns(DGLWarning, match=r"\['o'\] hold objects"):
        found = read("\n".join(map(json.dumps, lines)), name="e.txt")
    assert found.edges == [(str(2**70), "007"), ("a1", "7")]
    wanted = {"v": [[1, 2.5], [3, 4]], "ok": [True, False], "w": [None, 2], "late": [None, "x"]}
    assert found.columns == wanted


def test_sheets_are_chosen_and_their_rows_counted(read):
    day = datetime.datetime(1970, 1, 2)
    book = workbook(a=[["src", "dst", "t"], [1, 2, day], [2, 1]], b=[["src", "dst"], [], [1]])
    with pytest.warns(DGLWarning, match="only the first is read"):
        assert read(book, name="e.xlsx").columns == {"t": [86400 * 10**6, -(2**63)]}
    with pytest.raises(DGLError, match="e.xlsx, row 3, column 'dst'"):
        read(book, name="e.xlsx", sheet="b")
    with pytest.raises(DGLError, match="no sheet 'c'"):
        read(book, name="e.xlsx", sheet="c")
    with pytest.raises(DGLError, match="only for an Excel"):
        read(TEXT, sheet="a")


def test_sparks_times_keep_their_year(read):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    contents = parquet({**COLUMNS, "t": days}, use_deprecated_int96_timestamps=True)
    micros = read(contents, name="e.parquet").columns["t"]
    assert pa.array(micros, pa.timestamp("us")).to_pylist() == days


@pytest.mark.parametrize("form", ["parquet", "frame", "csv", "twice", "r"])
def test_a_saved_index_is_left_out_and_that_is_said(read, form):
    frame = pandas.DataFrame(COLUMNS, index=[7, 3])
    contents = {
        "parquet": frame.to_parquet(),
        "frame": frame,
        "csv": frame.to_csv(),
        "twice": pandas.read_csv(io.StringIO(frame.to_csv())).to_csv(),
        "r": '"src" "dst" "w"\n"7" "a" "b" 1\n"3" "b" "c" 2\n',
    }[form]
    with pytest.warns(DGLWarning, match="is a saved index, and is left out"):
        found = read(contents)
    assert (found.edges, found.columns) == (EDGES, {"w": [1, 2]})


@pytest.mark.parametrize("index", [pandas.RangeIndex(5, 9, 2), pandas.Index([5, 7])])
def test_an_index_with_a_name_holds_the_nodes_ids(read, monkeypatch, index):
    monkeypatch.setattr(typed, "_BATCH_CELLS", 2)
    nodes = pandas.DataFrame({"age": [30, 41]}, index.rename("user"))
    for table in (nodes, nodes.to_parquet()):
        found = read("src,dst\n7,5\n", table)
        assert (found.edges, found.nodes) == ([(7, 5)], {"age": [30, 41]})


@pytest.mark.parametrize(
    "make",
    [
        pandas.DataFrame,
        lambda columns: pandas.DataFrame(columns).astype({"src": "category"}),
        polars.DataFrame,
        lambda columns: polars.DataFrame(columns, schema_overrides={"src": polars.Categorical}),
        pa.table,
        pa.record_batch,
    ],
)
def test_a_data_frame_stands_for_a_path(read, tmp_path, make):
    found = read(make(COLUMNS))
    assert (found.edges, found.columns) == (EDGES, {"w": [1, 2]})
    assert import_tables(tmp_path / "direct", make(COLUMNS)).graph().num_edges() == 2
    with pytest.raises(DGLError, match="row 2, column 'dst': the id is missing"):
        read(make({**COLUMNS, "dst": ["b", None]}))


@pytest.mark.parametrize("thing", [5, pandas.DataFrame({"src": [1, "a"], "dst": [1, 2]})])
def test_what_arrow_does_not_take_is_refused(read, thing):
    with pytest.raises(DGLError, match="no table that Arrow takes"):
        read(thing)


def test_a_typed_table_with_too_many_columns(read):
    table = pa.table(dict.fromkeys(map(str, range(20_001)), pa.array([1])))
    for given in (table, parquet(table, store_schema=False, write_statistics=False)):
        with pytest.raises(DGLError, match="limit of 20,000"):
            read(given)


@pytest.mark.parametrize("pattern", ["", "*", "**/part-*", "*/*.*"])
def test_a_folder_of_parts_is_one_table(read, tmp_path, pattern):
    files = {
        "_SUCCESS": b"",
        "_temporary/0/part-0.csv": TEXT,
        "town=New%20York/.part-2.csv.crc": b"\xff",
        "town=New%20York/part-2.csv": TEXT,
        "town=New%20York/part-3.csv": b"",
        "town=New%20York/part-10.parquet": parquet({"w": [3], "DST": ["d"], "src": ["c"]}),
        "town=__HIVE_DEFAULT_PARTITION__/part-0.csv": b"d,a,4\n",
    }
    found = read(written(tmp_path / "parts[1]", files) / pattern)
    assert found.edges == [*EDGES, ("c", "d"), ("d", "a")]
    assert found.columns == {"w": [1, 2, 3, 4], "town": ["New York"] * 3 + [None]}


def test_parts_of_json_may_lack_keys(read, tmp_path):
    files = {"k=1/0.json": b'{"src":1,"dst":2}', "k=2/1.json": b'{"src":2,"dst":1,"w":5}'}
    assert read(written(tmp_path / "parts", files)).columns == {"k": [1, 2], "w": [None, 5]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.csv": b"src,dst,w\n\nc,,3\n"}, "1.csv, row 3, column 'dst'"),
        ({"1.csv": b"src,dst,v\nc,d,3\n"}, "1.csv: its columns are"),
        ({"1.csv": b"src,dst\nc,d\n"}, "1.csv: its columns are"),
        ({"_delta_log/0.json": b"{}"}, "deleted rows"),
    ],
)
def test_a_fault_in_a_part_names_it(read, tmp_path, files, message):
    with pytest.raises(DGLError, match=message):
        read(written(tmp_path / "parts", {"0.csv": TEXT, **files}))


def test_a_list_of_paths_is_joined(tmp_path):
    written(tmp_path, {"a.csv": TEXT, "b.csv": b"id\na\nb\n", "c.csv": b"id\nc\nb\n"})
    assert import_tables(tmp_path / "g", [tmp_path / "a.csv"] * 2).graph().num_edges() == 4
    with pytest.raises(DGLError, match="c.csv, row 3, .* repeats .*b.csv, row 3"):
        import_tables(tmp_path / "h", tmp_path / "a.csv", [tmp_path / "b.csv", tmp_path / "c.csv"])
    with pytest.raises(DGLError, match="no such file"):
        import_tables(tmp_path / "h", tmp_path / "*.tsv")
