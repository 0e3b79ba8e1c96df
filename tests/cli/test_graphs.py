"""The flags of ``khop import``."""

from pathlib import Path

import openpyxl
import pytest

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
