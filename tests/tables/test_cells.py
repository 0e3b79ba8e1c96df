"""Gaps and times."""

import datetime

import pyarrow as pa
import pytest

from khop import DGLError, DGLWarning
from khop.tables import records

NO_TIME = -(2**63)


def column(read, cells, **options):
    return read("src;dst;c\n" + "".join(f"1;2;{cell}\n" for cell in cells), **options).columns["c"]


def micros(*fields):
    return pa.scalar(datetime.datetime(*fields), pa.timestamp("us")).value


@pytest.mark.parametrize("block", [32, records.ROW_BYTES])
@pytest.mark.parametrize("gap", ["\\N", "NULL", "NA", ""])
def test_a_column_that_is_mostly_gaps_keeps_its_kind(read, monkeypatch, gap, block):
    monkeypatch.setattr(records, "ROW_BYTES", block)
    assert column(read, [gap] * 20 + ["5", gap]) == [None] * 20 + [5, None]
    assert column(read, [gap] * 20 + ["1970-01-01"]) == [NO_TIME] * 20 + [0]


@pytest.mark.parametrize("block", [32, records.ROW_BYTES])
def test_namibia_stays_text(read, monkeypatch, block):
    monkeypatch.setattr(records, "ROW_BYTES", block)
    assert column(read, ["NA"] * 20 + ["DE", "\\N", ""]) == ["NA"] * 20 + ["DE", None, None]
    assert column(read, ["NA"] * 20) == ["NA"] * 20


def test_truth_values_with_gaps_are_a_category(read):
    assert column(read, ["true", "\\N", "false"]) == ["true", None, "false"]
    table = pa.table({"src": [1, 2], "dst": [2, 1], "c": [True, None]})
    assert read(table).columns == {"c": ["true", None]}


def test_other_gaps_can_be_named(read):
    assert column(read, ["?", "?", "3", "-9"], missing=["?", "-9"]) == [None, None, 3, None]
    assert column(read, ["red", "?"], missing=["?"]) == ["red", None]
    found = read(pa.table({"src": [-9, 2], "dst": [2, 1], "c": [-9, 4]}), missing=["?", "-9"])
    assert (found.edges, found.columns) == ([(-9, 2), (2, 1)], {"c": [None, 4]})
    with pytest.raises(DGLError, match="list of strings"):
        column(read, ["1"], missing="NA")


def test_nan_is_no_class(read):
    table = pa.table({"src": [1, 2], "dst": [2, 1], "c": [1.0, float("nan")]})
    assert read(table, columns={"c": "category"}).columns == {"c": [1, None]}


def test_the_spellings_of_a_time(read):
    times = {
        "2024-01-02 03:04:05 UTC": (2024, 1, 2, 3, 4, 5),
        "2024-01-02 03:04:05.25 GMT": (2024, 1, 2, 3, 4, 5, 250000),
        "2024-01-02T03:04:05.123456789Z": (2024, 1, 2, 3, 4, 5, 123456),
        "2024-01-02 03:04:05.123456789": (2024, 1, 2, 3, 4, 5, 123456),
        "2024-01-02 03:04:05 +0100": (2024, 1, 2, 2, 4, 5),
        "2024-01-02 03:04:05 -0700 MST": (2024, 1, 2, 10, 4, 5),
        "2024-01-02 03:04:05,5": (2024, 1, 2, 3, 4, 5, 500000),
        "2021/03/04": (2021, 3, 4),
        "2021/3/4 5:06": (2021, 3, 4, 5, 6),
        "2021.03.04": (2021, 3, 4),
        "9999-12-31": (9999, 12, 31),
    }
    assert column(read, times) == [micros(*fields) for fields in times.values()]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2024-01-02", "2024-01-02 03:04:05 EST"], {}),
        (["2024/02/28", "2024/02/30"], {}),
        (["29/02/2024", "31/02/2024"], {"time_format": "%d/%m/%Y"}),
        (["29/02/2024 10:11", "31/04/2024 10:11"], {"time_format": "%d/%m/%Y %H:%M"}),
        (["1700000000", "1700000000000"], {"columns": {"c": "time"}}),
    ],
)
def test_what_is_no_certain_time_is_refused(read, cells, options):
    with pytest.raises(DGLError, match="row 3, column 'c'"):
        column(read, cells, **options)


@pytest.mark.parametrize("other", ["CAFÉ", "café.", "cafe\u0301", "\uff43afé"])
def test_categories_that_are_spelled_alike_stay_apart_with_a_warning(read, other):
    with pytest.warns(DGLWarning, match="are two values of 'c'"):
        assert column(read, ["café", "bar", other]) == ["café", "bar", other]
