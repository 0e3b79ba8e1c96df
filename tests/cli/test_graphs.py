"""The flags of ``khop import``."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest

from chunked_graphs import write_chunked
from khop.distributed import DistGraph, exit_client
from khop.tables import GraphFolder


def test_repeated_tables_are_joined(khop):
    for name, text in {
        "a": "src,dst\n1,2",
        "b": "dst,src\n1,3",
        "m": "id\n1",
        "n": "id\n2\n3",
    }.items():
        Path(name).write_text(text)
    khop("import --edges a --edges b --nodes m --nodes n --out g")
    assert [ends.tolist() for ends in GraphFolder("g").graph().edges()] == [[0, 2], [1, 0]]
    assert "one file" in khop("import --edges a --features x --features y --out h", 1).err


def test_two_types(khop):
    Path("ratings.csv").write_text("userId,movieId\n1,1\n2,1\n")
    Path("films.csv").write_text("movieId,year\n1,1999\n5,2003\n6,2010\n")
    command = "import --edges ratings.csv --out g --overwrite"
    assert "--src-type and --dst-type" in khop(command, 1).err
    assert "--dst-type" in khop(f"{command} --src-type user", 1).err
    assert khop(f"{command} --src-type a --dst-type a").out.splitlines()[1] == "2 nodes"
    command += " --src-type user --dst-type film"
    assert "1 nodes of film\n2 nodes of user" in khop(command).out
    assert "--nodes" in khop(f"{command} --node-type film", 1).err
    assert "--node-type" in khop(f"{command} --nodes films.csv", 1).err
    assert "3 nodes of film with year" in khop(f"{command} --nodes films.csv --node-type film").out


@pytest.mark.parametrize(
    ("row", "flag", "printed"),
    [
        ("1,2", "--short-rows", "w (number)"),
        ('1,2,"x', "--no-quotes", "3 edges"),
        ('1,2,"3\n1,2,3"', "--quotes", "3 edges"),
    ],
)
def test_an_error_names_the_flag_that_reads_the_file(khop, row, flag, printed):
    last = "3" if flag == "--short-rows" else "y"
    Path("e.csv").write_text(f"src,dst,w\n1,2,{last}\n{row}\n1,2,{last}\n")
    error = khop("import --edges e.csv --out g", 1).err
    assert "row 3" in error and flag in error
    assert printed in khop(f"import --edges e.csv --out g {flag}").out


def test_positions_and_gaps(khop):
    Path("e.csv").write_text("?,0,1\n?,2,0\n7,1,2\n")
    assert (
        "column_0 (number)" in khop("import --edges e.csv --src 2 --dst 1 --missing ? --out g").out
    )
    assert [ends.tolist() for ends in GraphFolder("g").graph().edges()] == [[1, 0, 2], [0, 2, 1]]


def test_two_sheets_of_one_workbook(khop):
    book = openpyxl.Workbook()
    for title, rows in {
        "people": [["id"], [1], [2], [3]],
        "links": [["src", "dst"], [1, 2]],
    }.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("b.xlsx")
    sheets = "--edge-sheet links --node-sheet people"
    assert "3 nodes\n1 edges" in khop(f"import --edges b.xlsx --nodes b.xlsx {sheets} --out g").out


def test_a_node_table_for_each_type(khop):
    Path("ratings.csv").write_text("userId,movieId\n1,1\n2,1\n")
    Path("films.csv").write_text("movieId,year\n1,1999\n5,2003\n6,2010\n")
    Path("users.csv").write_text("age,userId\n30,1\n30,2\n")
    command = "import --edges ratings.csv --src-type user --dst-type film --out g --overwrite"
    assert "3 nodes of film with year" in khop(f"{command} --nodes film=films.csv").out
    assert "names the type flim" in khop(f"{command} --nodes flim=films.csv", 1).err
    command += " --nodes film=films.csv --nodes user=users.csv --id userId"
    assert "--node-type" in khop(command, 1).err
    out = khop(f"{command} --node-type user --column year=category").out
    assert "film with year (category, 3 values)\n2 nodes of user with age" in out


DRAWN = """\
2 table(s) with 5 rows and 1 link(s)
orders: 3 rows, no key, time day from 2024-01-02 to 2024-03-04 (1 rows without)
  |-- user_id --> users (1 rows without)
  `-- no other columns
users: 2 rows, key id, no time
  `-- age (number)
"""


def test_a_database_from_its_folder_and_from_its_schema(khop):
    Path("shop").mkdir()
    Path("shop/users.csv").write_text("id,age\n1,30\n2,40\n")
    Path("shop/orders.csv").write_text("user_id,day\n1,01/02/2024\n1,03/04/2024\n9,\n")
    assert "--time-format" in khop("import shop --out db", 1).err
    result = khop("import shop --out db --time-format %m/%d/%Y")
    assert "orders: no key; time day; links user_id -> users (67% of its" in result.out
    assert result.out.endswith(DRAWN) and "1 not in 'users', such as '9'" in result.err
    assert "--overwrite" in khop("import --schema db/schema.yaml --out db", 1).err
    assert khop("import --schema db/schema.yaml --out db --overwrite").out == f"Wrote db\n{DRAWN}"
    khop("partition db --parts 2 --out parts")
    assert khop("info db").out.endswith(DRAWN) and khop("info parts").out.endswith(DRAWN)
    assert "Guessed" in khop("import --schema shop --out other --time-format %d/%m/%Y").out


def test_flags_that_do_not_go_together(khop):
    for sources in ("", "shop --edges e.csv", "shop --schema s.yaml"):
        assert "one of" in khop(f"import {sources} --out db", 2).err
    assert "--label goes with --edges" in khop("import shop --label x --out db", 1).err


@pytest.fixture
def chunks(khop):
    """Write 90 nodes of three classes, each of which is a ring, into the folder "chunks"."""
    ids = np.arange(90)
    data = {"feat": np.eye(3)[ids % 3], "label": ids % 3, "train_mask": ids < 60}
    data |= {"val_mask": ids >= 75, "test_mask": (ids >= 60) & (ids < 75), "Extra": ids % 7}
    edges = {"paper:cites:paper": np.stack([ids, (ids + 3) % 90], 1)}
    write_chunked(Path("chunks"), {"paper": 90}, edges, {"paper": data})


def test_a_chunked_graph_is_partitioned_and_opened(khop, chunks):
    khop("import chunks/metadata.json --out g")
    assert "90 nodes with feat (vector [3]), label (number), train_mask" in khop("info g").out
    khop("partition g --parts 2 --out parts")
    try:
        g, original = DistGraph("graph", part_config="parts/graph.json"), GraphFolder("parts")
        assert g.ndata["label"][:].equal(original.original_nodes() % 3)
    finally:
        exit_client()


def test_a_chunked_graph_is_trained_on_by_its_masks(khop, chunks):
    khop("import chunks --label label --out g")
    printed = khop("train g --model sage --epochs 1 --ignore Extra --out run").out
    assert "Extra (ignored)" in printed
    assert "predict label (3 classes)" in printed and "column split: 60 / 15 / 15" in printed


@pytest.mark.parametrize("flag", ["--undirected", "--no-header", "--separator ,", "--nodes n.csv"])
def test_flags_for_tables_are_refused_for_a_chunked_graph(khop, chunks, flag):
    assert f"{flag.split()[0]} is for tables" in khop(f"import chunks {flag} --out g", 1).err
