"""Importing a database whose schema is given."""

import datetime
import json
import sqlite3
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from khop import DGLError, DGLWarning
from khop.tables import GraphFolder, import_database, linked_rows, partition_folder, typed
from khop.tables.cells import MISSING_TIME, parse_time
from khop.tables.kinds import read_kinds

FILES = {
    "drivers.csv": "driverId,name\n7,Al\n3,Bo\n",
    "races.csv": "raceId,date\na,2020-03-01\nb,2021-04-02\n",
    "results.csv": "raceId,driverId,points\nb,3,10\na,3,8\nb,7,6\n",
    "schema.yaml": """tables:
  drivers: {file: drivers.csv, key: driverId}
  races: {file: races.csv, key: raceId, time: date}
  results: {file: results.csv, time: raceId.date, links: {raceId: races, driverId: drivers}}
""",
}
EARLY, LATE = parse_time("2020-03-01"), parse_time("2021-04-02")

pytestmark = pytest.mark.filterwarnings("error::khop.DGLWarning")


@pytest.fixture
def schema(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "schema.yaml"


@pytest.fixture
def load(tmp_path):
    """Import tables that are given as (columns, options)."""

    def load(**tables):
        entries = {name: {"file": pa.table(rows), **said} for name, (rows, said) in tables.items()}
        return import_database(tmp_path / "db", {"tables": entries}, overwrite=True)

    return load


def edges(stored, etype):
    return list(zip(*(ends.tolist() for ends in stored.graph().edges(etype=etype)), strict=True))


def times(stored, table):
    return stored.graph().nodes[table].data[read_kinds(stored._folder).times[table]].tolist()


def check_races(stored):
    kinds = read_kinds(stored._folder)
    assert kinds.is_database and kinds.keys == {"drivers": "driverid", "races": "raceid"}
    assert kinds.times == {"races": "date", "results": "raceid.date"}
    assert kinds.nodes == [
        {"name": "category"},
        {"date": "time"},
        {"points": "number", "raceid.date": "time"},
    ]
    ids = [stored.node_ids(name).to_pylist() for name in ("drivers", "races", "results")]
    assert ids == [[7, 3], ["a", "b"], [0, 1, 2]]
    assert edges(stored, ("results", "driverid", "drivers")) == [(0, 1), (1, 1), (2, 0)]
    assert edges(stored, ("results", "raceid", "races")) == [(0, 1), (1, 0), (2, 1)]
    assert times(stored, "results") == [LATE, EARLY, LATE]


def test_rows_become_nodes_and_links_edges(schema, tmp_path):
    check_races(import_database(tmp_path / "db", schema))
    with pytest.raises(DGLError, match="already holds"):
        import_database(tmp_path / "db", schema)


def test_a_stored_database_of_version_2_opens():
    check_races(GraphFolder(Path(__file__).with_name("database_v2")))


def test_a_partition_keeps_keys_and_times(schema, tmp_path):
    whole = import_database(tmp_path / "db", schema)
    partition_folder(tmp_path / "db", 2, tmp_path / "parts")
    parts = GraphFolder(tmp_path / "parts")
    assert read_kinds(parts._folder) == read_kinds(whole._folder)
    assert sorted(parts.node_ids("races").to_pylist()) == ["a", "b"]


def test_tables_without_links_keys_or_rows(load, tmp_path):
    stored = load(a=({"x": [1, 2, 3]}, {}), b=({"y": pa.array([], pa.int64())}, {}))
    assert read_kinds(stored._folder).is_database and stored.graph().num_nodes("a") == 3
    assert sum(partition_folder(tmp_path / "db", 2, tmp_path / "parts").nodes) == 3
    nothing = {"id": pa.array([], pa.string()), "t": pa.array([], pa.string())}
    with pytest.warns(DGLWarning):
        stored = load(
            a=({"b": ["x"]}, {"links": {"b": "b"}, "time": "b.t"}),
            b=(nothing, {"key": "id", "time": "t", "links": {"id": "b"}}),
        )
    assert times(stored, "a") == [MISSING_TIME] and times(stored, "b") == []


def test_the_digest_covers_which_column_is_the_time(load):
    rows, kinds = {"a": ["2020-01-01"], "b": ["2021-01-01"]}, {"a": "time", "b": "time"}
    digests = [
        read_kinds(load(t=(rows, {"time": time, "columns": kinds}))._folder).digest
        for time in "aba"
    ]
    assert digests[0] == digests[2] != digests[1]


def test_kinds_that_name_no_time_are_refused(schema, tmp_path):
    stored = import_database(tmp_path / "db", schema)
    (path,) = tmp_path.glob("db/*/*/*/kinds.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "times": {"drivers": "name"}}))
    with pytest.raises(DGLError, match="no times named 'name'"):
        read_kinds(stored._folder)


def test_links_to_the_own_table_twice_to_another_and_from_a_key(load):
    with pytest.warns(DGLWarning, match=r"people.boss: 1 of 2 rows make no edge: 1 empty\."):
        stored = load(
            people=({"id": [5, 6], "boss": [None, 5]}, {"key": "id", "links": {"boss": "people"}}),
            mails=({"a": [5], "b": [6]}, {"links": {"a": "people", "b": "people"}}),
            bios=({"who": [6]}, {"key": "who", "links": {"who": "people"}}),
        )
    found = {name: edges(stored, name) for name in ("boss", "a", "b", "who")}
    assert found == {"boss": [(1, 0)], "a": [(0, 0)], "b": [(0, 1)], "who": [(0, 1)]}
    assert stored.node_ids("bios").to_pylist() == [6]


def test_empty_and_dangling_links_are_counted(load):
    links = {"to": ["NA", "", "NULL", "\\N", "?", "XX", "XX", "DE"]}
    told = r"6 of 8 rows make no edge: 4 empty; 2 not in 'lands', such as 'XX'"
    with pytest.warns(DGLWarning, match=told):
        stored = load(
            lands=({"code": ["DE", "NA"]}, {"key": "code"}),
            trips=(links, {"links": {"to": "lands"}, "missing": "?"}),
        )
    assert edges(stored, "to") == [(0, 1), (7, 0)]


ONE, TWO = uuid.UUID(int=2**127 + 1).bytes, uuid.UUID(int=2**127 + 2).bytes


@pytest.mark.parametrize(
    ("key", "link"),
    [
        ([1, 100000], [100000.0, 1.0]),
        ([1, 100000], ["100000.0", " 1"]),
        ([1, 100000], ["1e+05", "001"]),
        (["1.0", "2.0"], [2, 1]),
        ([1.0, 1e15], ["1000000000000000", "1"]),
        (["007", "008"], [8, 7]),
        (["07", "7"], ["7", "07"]),
        (["1.1", "1.10"], ["1.10", "1.1"]),
        (["1", "x"], ["x", "1.0"]),
        ([2**63 - 2, 2**63 - 1], [str(2**63 - 1), str(2**63 - 2)]),
        (pa.array([1, 2**64 - 1], pa.uint64()), [str(2**64 - 1), "1"]),
        ([ONE, TWO], [TWO, ONE]),
        (["2020-01-01", "2020-01-02"], [datetime.datetime(2020, 1, day) for day in (2, 1)]),
    ],
)
def test_keys_match_however_they_were_saved(load, key, link):
    stored = load(a=({"k": key}, {"key": "k"}), b=({"k": link}, {"links": {"k": "a"}}))
    assert edges(stored, "k") == [(0, 1), (1, 0)]


def test_a_link_that_pandas_made_floats(tmp_path):
    posts = pd.DataFrame({"user": [2, None, 1], "likes": [0, 1, 2]})
    posts.to_csv(tmp_path / "posts.csv", index=False)
    users = {"file": pd.DataFrame({"id": [1, 2]}), "key": "id"}
    for file in (posts, tmp_path / "posts.csv"):
        tables = {"users": users, "posts": {"file": file, "links": {"user": "users"}}}
        with pytest.warns(DGLWarning, match="1 empty"):
            stored = import_database(tmp_path / "db", {"tables": tables}, overwrite=True)
        assert edges(stored, "user") == [(0, 1), (2, 0)]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([4, 5, 6, 5, 4], "row 4, column 'k': the key 5 repeats row 2"),
        (["b", "a", "b"], "row 3, column 'k': the key 'b' repeats row 1"),
        (["1", "1.0"], "the key 1 repeats row 1"),
        (["a", ""], "row 2, column 'k': the key is missing"),
        ([1.0, 2.0**60], "row 2, .* has lost digits"),
    ],
)
def test_bad_keys(load, tmp_path, key, message):
    with pytest.raises(DGLError, match=f"In the table 'a': .*{message}"):
        load(a=({"k": key}, {"key": "k"}))
    assert not (tmp_path / "db").exists()


NOON = parse_time("2020-03-01 12:00")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2020-03-01T14:00:00+02:00", "2020-03-01 07:00:00-05:00", "2020-03-01T12:00Z"], {}),
        ([datetime.datetime(2020, 3, 1, 12)], {}),
        (pa.array([NOON], pa.timestamp("us", "Asia/Tokyo")), {}),
        (["01/03/2020 12:00"], {"time_format": "%d/%m/%Y %H:%M"}),
        ([2020030112], {"time_format": "%Y%m%d%H"}),
        ([NOON // 10**6], {}),
        ([NOON / 10**6], {}),
        ([str(NOON // 1000)], {}),
        ([NOON * 1000], {}),
    ],
)
def test_spellings_of_a_time(load, cells, options):
    assert times(load(a=({"t": cells}, {"time": "t", **options})), "a") == [NOON] * len(cells)


@pytest.mark.parametrize(("cell", "time"), [(2020, "2020-01-01"), (20200301, "2020-03-01")])
def test_numbers_that_spell_dates(load, cell, time):
    with pytest.warns(DGLWarning, match="read as dates in %Y"):
        assert times(load(a=({"t": [cell]}, {"time": "t"})), "a") == [parse_time(time)]


def test_small_numbers_as_times_and_a_row_of_totals_are_pointed_out(load):
    with pytest.warns(DGLWarning, match="read as seconds since 1970"):
        assert times(load(a=({"t": [45000]}, {"time": "t"})), "a") == [45000 * 10**6]
    with pytest.warns(DGLWarning, match="row 2: 'Total' is read as a node"):
        load(a=({"k": ["1", "Total"]}, {"key": "k"}))


def test_times_that_cannot_be_read(load):
    with pytest.raises(DGLError, match="row 1, column 't'.*pass time_format"):
        load(a=({"t": ["01/03/2020"]}, {"time": "t"}))
    with pytest.raises(DGLError, match="'t' dates rows"):
        load(a=({"t": [1]}, {"time": "t", "columns": {"t": "number"}}))
    for text in ("", "2020", "soon", "2020-02-31", "01/03/2020"):
        with pytest.raises(DGLError, match="is not a time such as"):
            parse_time(text)


def test_times_with_a_zone_beside_times_without(load):
    zoned, naive = "2020-03-01T14:00+02:00", "2020-03-01 12:00"
    with pytest.warns(DGLWarning, match="in a.t have a time zone, but times in b.t have none"):
        load(a=({"t": [zoned]}, {"time": "t"}), b=({"t": [naive]}, {"time": "t"}))
    with pytest.warns(DGLWarning, match="read as UTC"):
        assert times(load(a=({"t": [zoned, naive]}, {"time": "t"})), "a") == [NOON, NOON]


@pytest.mark.parametrize("time", ["result.race.date", "result.time", "result.race.time"])
def test_a_time_through_two_links(load, time):
    with pytest.warns(DGLWarning) as told:
        stored = load(
            races=({"id": [1, 2], "date": ["", "2020-03-01"]}, {"key": "id", "time": "date"}),
            results=(
                {"id": [1, 2], "race": [2, 1]},
                {"key": "id", "time": "race.date", "links": {"race": "races"}},
            ),
            laps=({"result": [2, 1, 9]}, {"time": time, "links": {"result": "results"}}),
        )
    assert times(stored, "laps") == [MISSING_TIME, EARLY, MISSING_TIME]
    assert "laps.result.race.date: 2 of 3 rows have no time." in [str(w.message) for w in told]


def test_a_circle_of_times_is_refused(load):
    a, b = (
        ({"id": [1], "to": [1]}, {"key": "id", "time": "to.time", "links": {"to": other}})
        for other in "ba"
    )
    with pytest.raises(DGLError, match="in a circle: a -> b -> a"):
        load(a=a, b=b)


def test_a_key_or_a_link_may_be_the_time(load):
    stored = load(
        days=({"day": ["2020-03-01", "2021-04-02"]}, {"key": "day", "time": "day"}),
        sales=({"day": ["2021-04-02"]}, {"time": "day", "links": {"day": "days"}}),
    )
    assert edges(stored, "day") == [(0, 1)]
    assert (times(stored, "days"), times(stored, "sales")) == ([EARLY, LATE], [LATE])


def test_a_guessed_kind_gives_way_to_a_later_batch(load, monkeypatch):
    monkeypatch.setattr(typed, "_BATCH_CELLS", 4)
    rows = {"place": ["1", "2", "3", "2", "R"], "tags": [{"a": 1}] * 5}
    with pytest.warns(DGLWarning) as told:
        stored = load(a=(rows, {}))
    assert "row 5, column 'place'" in str(told[0].message) and "left out" in str(told[1].message)
    words = stored.node_categories("place").take(stored.graph().ndata["place"].numpy())
    assert words.to_pylist() == rows["place"] and "tags" not in stored.graph().ndata
    with pytest.raises(DGLError, match="row 5, column 'place'"):
        load(a=(rows, {"columns": {"place": "number"}}))


def test_too_much_text_is_left_out_unless_it_is_asked_for(load, monkeypatch):
    monkeypatch.setattr(linked_rows, "_MOST_TEXT_BYTES", 1000)
    rows = {"text": [f"review {row}" * 20 for row in range(20)], "shop": ["long name" * 20] * 20}
    with pytest.warns(DGLWarning, match="'text': it has over .* left out"):
        assert list(load(a=(rows, {})).graph().ndata) == ["shop"]
    assert len(load(a=(rows, {"columns": {"text": "category"}})).node_categories("text")) == 20


def test_options_of_a_table(tmp_path):
    (tmp_path / "a.csv").write_bytes("Bericht\n\nno;größe;on\n1;1,5;x\n2;-9\n".encode("latin-1"))
    np.save(tmp_path / "a.npy", np.eye(2))
    options = "file: a.csv, key: no, encoding: latin-1, missing: [-9], features: a.npy, time: "
    (tmp_path / "s.yaml").write_text(f"tables:\n  2020: {{columns: {{on: ignore}}, {options}}}")
    with pytest.warns(DGLWarning, match="row 5, .* too few cells"):
        data = import_database(tmp_path / "db", tmp_path / "s.yaml").graph().nodes["2020"].data
    assert list(data) == ["größe", "feat"] and str(data["größe"].tolist()) == "[1.5, nan]"
    (tmp_path / "s.yaml").write_text(f"tables:\n  a: {{short_rows: no, {options}}}")
    with pytest.raises(DGLError, match="row 5: expected 3 cells"):
        import_database(tmp_path / "other", tmp_path / "s.yaml")


def test_a_table_of_a_sqlite_file(tmp_path):
    database = sqlite3.connect(path := tmp_path / "a #1?.db")
    database.executescript(
        'create table "a ""b" (id text primary key, size); create table other (x);'
        "insert into \"a \"\"b\" values ('z', 1), ('y', ''), ('x', 2.5);"
    )
    database.close()
    entry = {"file": path, "key": "id"}
    stored = import_database(tmp_path / "db", {"tables": {"a": {**entry, "table": 'a "b'}}})
    assert stored.node_ids().to_pylist() == ["z", "y", "x"]
    assert str(stored.graph().ndata["size"].tolist()) == "[1.0, nan, 2.5]"
    for options, message in (({}, 'Choose one with "table"'), ({"table": "otter"}, "mean 'other'")):
        with pytest.raises(DGLError, match=message):
            import_database(tmp_path / "bad", {"tables": {"a": {**entry, **options}}})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "driverId: drivers}",
            "driverId: driver}",
            "results.driverId links to 'driver'.*'drivers'",
        ),
        (", key: driverId", "", "links to 'drivers', so that table needs a \"key\""),
        ("key: driverId", "key: driver_id", "no column 'driver_id'.*Did you mean 'driverid'"),
        ("key: driverId", "primary_key: driverId", "'drivers', 'primary_key'.*mean 'key'"),
        ("key: driverId", "key: [driverId, name]", "must be one column"),
        ("key: driverId", "key: driverId, columns: {name: catgory}", "mean 'category'"),
        ("key: driverId", "key: driverId, columns: {driverId: number}", "is a key or a link"),
        ("key: driverId", "key: driverId, header: perhaps", "true or false"),
        ("key: driverId", "key: driverId, table: x", "only for a SQLite file"),
        ("time: date", "time: date, time_format: '%H %Z'", "names of zones"),
        ("links:", "link:", "Did you mean 'links'"),
        ("{raceId: races, driverId: drivers}", "[raceId]", r"must read \{column: table"),
        ("tables:", "table:", "Did you mean 'tables'"),
        ("  races:", "  drivers:", "line 3 repeats 'drivers'"),
        ("raceId.date", "raceId.dat", "time of 'results' needs 'dat' in 'races'.*mean 'date'"),
        ("raceId.date", "races.date", "neither one of its columns"),
        ("file: races.csv, ", "", '"file" must say'),
        ("races.csv", "race.csv", "'races'.*race.csv: there is no such file"),
        ("date}", "date", "Cannot read the schema"),
    ],
)
def test_mistakes_in_a_schema(schema, tmp_path, old, new, message):
    schema.write_text(schema.read_text().replace(old, new))
    with pytest.raises(DGLError, match=message):
        import_database(tmp_path / "db", schema)
