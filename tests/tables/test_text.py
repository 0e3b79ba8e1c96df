"""Quotes, widths, headers and limits of separated text."""

import csv
import io
import itertools
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from khop import DGLError, DGLWarning
from khop.tables import EdgeTable, NodeTable, part, records, text
from khop.tables.rows import Rows

reused = settings(suppress_health_check=list(HealthCheck), max_examples=40)
cells = st.text(st.sampled_from('ab ""\',;\t\n\r\\é'), max_size=6)
tables = st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=12)


def people(count=4000, **changed):
    names = (changed.get(f"row{row + 2}", f"name {row}") for row in range(count))
    return "src,dst,name\n" + "".join(f"{n},{n + 1},{name}\n" for n, name in enumerate(names))


def as_csv(rows, **dialect):
    file = io.StringIO()
    for row in rows:
        # With this line end the module quotes both CR and LF.
        line = io.StringIO()
        csv.writer(line, **{**dialect, "lineterminator": "\r\n"}).writerow(row)
        file.write(line.getvalue()[:-2] + dialect.get("lineterminator", "\n"))
    return file.getvalue()


def rows_of(path, contents, kind=EdgeTable, **options):
    path.write_bytes(contents.encode())
    batches = (
        zip(*(c.to_pylist() for c in batch), strict=True)
        for _, batch in Rows(kind(path, **options))
    )
    return list(itertools.chain(*batches))


@reused
@given(
    tables,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([64, 97, records.ROW_BYTES]),
)
def test_the_import_has_the_rows_written_or_names_one(read, rows, separator, end, quoting, block):
    dialect = {"delimiter": separator, "lineterminator": end, "quoting": quoting}
    numbered = [(*row, number) for number, row in enumerate(rows, 2)]
    contents = as_csv([("src", "dst", "note", "n"), *numbered], **dialect)
    wanted = [tuple(cell.strip() for cell in row) for row in rows]
    gaps = [number for number, row in enumerate(wanted, 2) if not all(row[:2])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "ROW_BYTES", block)
        if gaps:
            with pytest.raises(DGLError, match="the id is missing") as error:
                read(contents, quotes=True)
            assert int(re.search(r"row (\d+)", str(error.value))[1]) in gaps
        whole = [row for row in numbered if row[3] not in gaps] or [("a", "b", "", 2)]
        contents = as_csv([("src", "dst", "note", "n"), *whole], **dialect)
        try:
            found = read(contents)
        except DGLError as error:
            assert re.search(r"row \d+: a quote opens a cell that takes in", str(error))
            found = read(contents, quotes=True)
    assert found.edges == [(u.strip(), v.strip()) for u, v, *_ in whole]
    assert found.columns["n"] == [row[3] for row in whole]
    notes = found.columns.get("note", [None] * len(whole))
    assert notes == [row[2].strip() or None for row in whole]


@reused
@given(st.lists(st.tuples(*[st.text(st.sampled_from('ab ""\n'), max_size=4)] * 2), min_size=1))
def test_cells_written_with_no_escapes_lose_no_row(tmp_path, rows):
    lines = [f"{n},{n},{first},{second}\n" for n, (first, second) in enumerate(rows)]
    try:
        found = rows_of(tmp_path / "t.csv", "src,dst,a,b\n" + "".join(lines))
    except DGLError as error:
        assert re.search(r"t.csv, row \d+", str(error))
    else:
        assert [row[0] for row in found] == [str(n) for n in range(len(rows))]


@pytest.mark.parametrize("row", [2, 3, 2001, 4001])
@pytest.mark.parametrize("later", ["plain", '"Little Jo', '"Jo"', '6 ft 2"', '""'])
def test_a_stray_quote_is_refused_at_its_row_or_read_as_text(read, row, later):
    contents = people(**{f"row{row + 5}": later, f"row{row}": '"Big Al'})
    with pytest.raises(DGLError, match=rf"edges.csv, row {row}: a quote.*quotes=False"):
        read(contents)
    if row == 2001:
        found = read(contents, quotes=False)
        assert len(found.edges) == 4000 and found.columns["name"][row - 2] == '"Big Al'


@pytest.mark.parametrize(
    ("contents", "row"),
    [
        ('id,name\n1,"Al\n2,Bo\n', 2),
        ('id\n1\n"2\n3\n', 3),
        ('id,"name\n1,Al\n2,Bo"\n3,Cy\n', 1),
        ('id,name\n1,"two\nlines"\n2,"Bo', 3),
        ('id name\n1 Al\n2 "Bo\n3 Cy\n', 3),
    ],
)
def test_stray_quotes_in_node_tables(tmp_path, contents, row):
    with pytest.raises(DGLError, match=f"row {row}: a quote"):
        rows_of(tmp_path / "t.csv", contents, NodeTable)


@pytest.mark.parametrize(
    ("line", "options", "cells"),
    [
        ('a,5" disk', {}, ("a", '5" disk')),
        ('"a", "b, c"', {}, ("a", "b, c")),
        ('a,  """b"""', {}, ("a", '"b"')),
        ('ann,"12 Main St\nSpringfield, IL"', {}, ("ann", "12 Main St\nSpringfield, IL")),
        ('a,"b\nc,d"', {"quotes": True}, ("a", "b\nc,d")),
        ('"# a",b', {}, ("# a", "b")),
        (
            '  "New York" \t "Los Angeles" ',
            {"separator": "whitespace"},
            ("New York", "Los Angeles"),
        ),
    ],
)
def test_quotes_that_are_in_order(tmp_path, line, options, cells):
    header = "src dst" if "separator" in options else "src,dst"
    assert rows_of(tmp_path / "t.csv", f"{header}\n{line}\n", **options) == [cells]


def test_among_many_cells_of_several_lines_it_takes_more_to_be_suspect(read):
    contents = "src,dst,note\n" + '1,2,"two\nlines"\n' * 20
    assert len(read(contents + '1,2,"we had\n1,000,000"\n').edges) == 21
    with pytest.raises(DGLError, match="row 22: a quote"):
        read(contents + '1,2,"Al\n1,2,Bo\n1,2,Cy\n1,2,Di"\n')


@pytest.mark.parametrize("header", ["src,dst,w,t", "p,q,w,t", "user_id,friend_id,w,t"])
@pytest.mark.parametrize("short", [1, 5])
def test_short_rows_are_refused_or_read_as_gaps(read, monkeypatch, header, short):
    monkeypatch.setattr(text, "BATCH_CELLS", 8)
    contents = f"{header}\n" + "1,2,3,4\n" * 2 + "2,1,5\r\n" * short
    with pytest.raises(DGLError, match="row 4: expected 4 cells.*short_rows=True"):
        read(contents)
    found = read(contents, short_rows=True)
    assert found.columns == {"w": [3, 3] + [5] * short, "t": [4, 4] + [None] * short}
    with pytest.raises(DGLError, match=f"row {4 + short}: expected 4 cells.*found 5"):
        read(contents + "1,2,3,4,5\n", short_rows=True)


def test_the_races_of_formula_one(real_data):
    with pytest.raises(DGLError, match="row 1127: expected 18 cells"):
        list(Rows(NodeTable(real_data / "f1/races.csv")))
    rows = Rows(NodeTable(real_data / "f1/races.csv", short_rows=True))
    assert sum(len(batch[0]) for _, batch in rows) == 1149


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        ("user_id,item_id\na,b\nc,d\n", {}),
        ("userId,movieId\na,b\nc,d\n", {}),
        ("customer,product\na,b\nc,d\n", {}),
        ("node1,node2\na,b\nc,d\n", {}),
        ("0,1\na,b\nc,d\n", {"src": "0", "dst": "1"}),
        ("2019,2020\nb,a\nd,c\n", {"src": "2020", "dst": "2019"}),
        ("a,b,\\N\nc,d,2\n", {"header": False}),
        ("a,b,5\nc,d,2\n", {}),
        ("b,5,a\nd,2,c\n", {"src": "2", "dst": "0"}),
        ("src,dst\na,b,\nc,d,\n", {}),
        ("x,y,day\na,b,2024-01-01\nc,d,2024-01-02\n", {}),
    ],
)
def test_the_header_is_told_from_the_data(read, contents, options):
    assert read(contents, **options).edges == [("a", "b"), ("c", "d")]


def test_a_gap_above_numbers_makes_no_header(read):
    assert read("a,b,NULL\nb,a,2\nb,c,3\n").columns == {"column_2": [None, 2, 3]}


def test_a_value_that_is_a_usual_name_makes_no_header(read):
    found = read("src,dst\nann,bob\n", "name,type\nann,id\nbob,en\n")
    assert found.nodes == {"type": ["id", "en"]}


def test_a_first_node_with_only_gaps_is_no_title(tmp_path):
    found = rows_of(tmp_path / "t.csv", "ann,,\nbob,1,2\ncy,3,4\n", NodeTable, header=False)
    assert [row[0] for row in found] == ["ann", "bob", "cy"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("src,dst\n1,2\n# 5,6\n3,4\n", "row 3.*left out as a comment"),
        ("1 2\n#5 6\n3 4\n", "row 2.*left out as a comment"),
        ("src,dst\n1,2\nsrc,dst\n3,4\n", "row 3.*repeats the header"),
        ("Our links\n1,2\n3,4\n", "row 1 is left out as a title"),
        ("made,today\nsrc,dst\n1,2\n3,4\n", "row 1 is left out as a title"),
    ],
)
def test_a_row_that_might_be_data_is_not_left_out_in_silence(read, contents, message):
    with pytest.warns(DGLWarning, match=message):
        assert read(contents).edges == [(1, 2), (3, 4)]


def test_text_that_starts_like_a_comment_is_data_outside_the_ids(read):
    assert read("note,src,dst\n# 1 hit,1,2\n% off,2,1\n").columns == {"note": ["# 1 hit", "% off"]}


@pytest.mark.parametrize("place", [0, 1, 300_000])
@pytest.mark.parametrize("is_quoted", [False, True])
def test_a_row_past_the_limit_is_named(tmp_path, place, is_quoted):
    huge = '"' + "one two\n" * 2_500_000 + '"' if is_quoted else "x" * 20_000_000
    contents = "src,dst\n" + "1,2\n" * place + f"1,{huge}\n1,2\n"
    with pytest.raises(DGLError, match=f"row {place + 2}: it is longer than the limit of 16 MB"):
        rows_of(tmp_path / "t.csv", contents)


@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_both_sides_of_the_limit_on_a_row(tmp_path, monkeypatch, end):
    monkeypatch.setattr(records, "ROW_BYTES", 100)
    start = "src,dst\n1,2\n1,"
    assert rows_of(tmp_path / "t.csv", start + "x" * 97 + end)[1] == ("1", "x" * 97)
    with pytest.raises(DGLError, match="row 3: it is longer"):
        rows_of(tmp_path / "t.csv", start + "x" * 99 + end)


@pytest.mark.parametrize("form", ["c{},", '"c{}",', "{} ", "{}\t"])
@pytest.mark.parametrize("above", ["", "src,dst\n1,2\n1,2\n"])
def test_too_many_columns_are_refused(tmp_path, form, above):
    line = "".join(map(form.format, range(100_000))) + "\n"
    if above and "," not in form:
        above = above.replace(",", form[-1])
    with pytest.raises(DGLError, match=f"row {above.count(chr(10)) + 1}: .* limit of 20,000"):
        rows_of(tmp_path / "t.csv", above + line * (1 if above else 3))


def test_both_sides_of_the_limit_on_columns(tmp_path):
    line = ",".join(["1"] * part.MOST_COLUMNS)
    assert len(rows_of(tmp_path / "t.csv", line)[0]) == part.MOST_COLUMNS
    with pytest.raises(DGLError, match="row 1: there are more columns"):
        rows_of(tmp_path / "t.csv", line + ",1")


def test_a_late_byte_of_another_encoding_is_named(read, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 20)
    with pytest.raises(DGLError, match="row 12: it is not UTF-8"):
        read(b"src,dst\n" + b"1,2\n" * 10 + b"\xe9,2\n")
