"""The schema that is proposed for tables without one."""

import shutil
import sqlite3

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from khop import DGLError
from khop.tables import import_database, propose_schema
from khop.tables.kinds import read_kinds

IDS = np.arange(1, 41)
USES = np.random.default_rng(0).choice(IDS, 200)
CODES = np.array([f"c{number:x}z" for number in range(41)])


def days(count, first="2020-01-01"):
    return (np.datetime64(first) + np.arange(count)).astype(str)


def guessed(source=None, **tables):
    frames = {name: pa.table(columns) for name, columns in tables.items()}
    entries = propose_schema(source or frames).schema["tables"]
    return {
        name: {option: value for option, value in entry.items() if option != "file"}
        for name, entry in entries.items()
    }


@pytest.mark.parametrize(
    ("table", "key", "link"),
    [
        ("customers", "id", "customer_id"),
        ("customers", "customer_id", "customer_id"),
        ("Customer", "CustomerID", "CustomerID"),
        ("CUSTOMERS", "ID", "CUSTOMERID"),
        ("customers", "id", "cust_id"),
        ("customers", "id", "id_customer"),
        ("customers", "Customer ID", "Customer"),
        ("customer", "c_custkey", "o_custkey"),
        ("dim_customer", "customer_sk", "bill_customer_sk"),
        ("users", "id", "user"),
        ("users", "Id", "OwnerUserId"),
        ("users", "id", "author_id"),
        ("users", "id", "created_by"),
        ("people", "id", "personId"),
        ("categories", "id", "category_id"),
        ("movies", "id", "movieId"),
        ("addresses", "id", "shipping_address_id"),
        ("statuses", "id", "status_id"),
        ("OrderLines", "id", "orderlineid"),
        ("product_categories", "id", "category_id"),
        ("Kunden", "KundenNr", "KundenNr"),
        ("seasons", "year", "year"),
    ],
)
def test_names_of_links(table, key, link):
    tables = {table: {key: IDS, "size": IDS % 3}, "shops": {"id": IDS, "size": IDS % 3}}
    found = guessed(**tables, events={"id": np.arange(200), link: USES, "quantity": USES})
    assert found == {
        table: {"key": key},
        "shops": {"key": "id"},
        "events": {"key": "id", "links": {link: table}},
    }


def test_values_overrule_names():
    visits = {"user_id": USES + 1000, "users": USES, "user": USES % 2, "age": USES}
    frames = {"users": pa.table({"id": IDS}), "visits": pa.table(visits)}
    assert guessed(frames)["visits"] == {}
    assert "no table's key: visits.user_id." in propose_schema(frames).guesses[-1]


def test_values_alone_show_a_link_and_choose_the_key():
    found = guessed(
        airports={"id": IDS, "iata": CODES[IDS]},
        planes={"serial": IDS * 977},
        flights={"origin": CODES[USES], "dest": CODES[USES[::-1]], "craft": USES * 977},
    )
    assert found["airports"] == {"key": "iata"} and found["planes"] == {"key": "serial"}
    assert found["flights"] == {
        "links": {"origin": "airports", "dest": "airports", "craft": "planes"}
    }


def test_own_numbers_are_no_links_but_shared_keys_are():
    found = guessed(
        results={"resultId": IDS, "parent_id": np.where(IDS > 5, IDS % 5 + 1, np.nan)},
        sprint_results={"resultId": IDS[:20], "points": IDS[:20] % 3},
        result_notes={"resultId": IDS[::2], "words": IDS[:20] % 3},
    )
    assert found == {
        "results": {"key": "resultId", "links": {"parent_id": "results"}},
        "sprint_results": {"key": "resultId"},
        "result_notes": {"key": "resultId", "links": {"resultId": "results"}},
    }


def test_a_repeated_key_is_pointed_out(tmp_path):
    users, posts = pa.table({"id": [*IDS, 7]}), pa.table({"user_id": USES})
    assert "users.id is no key" in propose_schema({"users": users}).guesses[-1]
    with pytest.raises(DGLError, match="row 41, column 'id': the key 7 repeats row 7"):
        import_database(tmp_path, {"users": users, "posts": posts})


@pytest.mark.parametrize(
    ("names", "time"),
    [
        ("updated_at closed_at created_at", "created_at"),
        ("dob birthDate date_of_birth due_date", None),
        ("ShippedDate RequiredDate OrderDate", "OrderDate"),
        ("fp1_date date", "date"),
        ("last_login signup_date", "signup_date"),
        ("end_time start_time", "start_time"),
        ("UPDATEDAT CREATEDAT", "CREATEDAT"),
        ("closed_at updated_at", None),
    ],
)
def test_which_time_dates_a_row(names, time):
    orders = {"id": IDS, **dict.fromkeys(names.split(), days(40))}
    assert guessed(orders=orders, lines={"order_id": USES})["orders"].get("time") == time


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("timestamp", IDS + 1_600_000_000, {"time": "timestamp"}),
        ("ts", IDS + 1_600_000_000_000, {"time": "ts"}),
        ("date", IDS % 9 + 20200101, {"time": "date"}),
        ("time", IDS * 1000, {}),
        ("revenue", IDS + 1_600_000_000, {}),
        ("time", ["17:05:23", "1:34:50.616"] * 20, {}),
        ("day", ["01/02/2020", "25/02/2020"] * 20, {"time": "day", "time_format": "%d/%m/%Y"}),
        ("day", ["2/25/20 8:05"] * 40, {"time": "day", "time_format": "%m/%d/%y %H:%M"}),
        ("day", ["01/02/2020"] * 40, {"time": "day"}),
    ],
)
def test_times_are_told_by_their_values(name, cells, expected):
    assert guessed(events={"id": IDS, name: cells})["events"] == {"key": "id", **expected}


def test_a_date_that_is_not_used_is_pointed_out():
    guesses = propose_schema({"orders": pa.table({"created_at": IDS + 45000})}).guesses
    assert "no time" in guesses[0] and "created_at is named like a date" in guesses[1]


def test_times_are_borrowed_from_the_latest_link():
    found = guessed(
        products={"id": IDS, "created": days(40, "2010-01-01")},
        orders={"id": IDS, "placed": days(40)},
        lines={"id": IDS, "product_id": USES[:40], "order_id": USES[40:80], "updated": days(40)},
        gifts={"line_id": USES},
        users={"id": IDS, "last_order_id": USES[:40]},
    )
    times = [entry.get("time") for entry in found.values()]
    assert times == ["created", "placed", "order_id.placed", "line_id.order_id.placed", None]


def test_a_time_that_is_borrowed_from_a_person_is_doubted():
    users, likes = pa.table({"id": IDS, "joined": days(40)}), pa.table({"user": USES})
    guesses = propose_schema({"users": users, "likes": likes}).guesses
    assert "likes is dated by user.joined, though" in guesses[-1]


def test_columns_of_any_type_are_passed_over():
    odd = {"half": IDS.astype("float16"), "nested": [{"a": 1}] * 40, "none": pa.nulls(40)}
    assert guessed(things={"id": IDS, **odd, "huge": IDS * 1e30}) == {"things": {"key": "id"}}


def test_what_sqlite_declares_comes_first(tmp_path):
    database = sqlite3.connect(tmp_path / "shop")
    database.executescript(
        """
        create table People (name text, nr integer primary key autoincrement);
        create table shops (id integer primary key);
        create table sales (
            shop_id references people, x references Shops (id), y references gone (id),
            primary key (shop_id, x)
        );
        create view recent as select * from sales;
        insert into people values ('al', 1), ('bo', 2);
        insert into shops values (1), (2);
        insert into sales values (1, 1, 5), (2, 1, 5);
        """
    )
    database.close()
    assert guessed(tmp_path / "shop") == {
        "People": {"table": "People", "key": "nr"},
        "sales": {"table": "sales", "links": {"shop_id": "People", "x": "shops"}},
        "shops": {"table": "shops", "key": "id"},
    }
    assert "'gone', which is not there" in propose_schema(tmp_path / "shop").guesses[-1]
    assert import_database(tmp_path / "db", tmp_path / "shop").graph().num_edges() == 4


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "tables"
    folder.mkdir()
    pd.DataFrame({"id": IDS, "joined": days(40)}).to_csv(folder / "Users.CSV", sep=";", index=False)
    pd.DataFrame({"user": USES, "stars": USES % 5}).to_parquet(folder / "posts.parquet")
    return folder


def test_which_files_of_a_folder_are_tables(folder):
    for name in (
        *("likes_2020.csv", "likes_2021.csv", "views/day=1/part-0.csv", "views/day=2/part-0.csv"),
        *("tasks/churn.csv", "tasks/spend.csv", "README.txt", ".hidden.csv", "views/_SUCCESS"),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("user,n\n1,2\n40,2\n")
    (folder / "notes.txt").write_text("Exported on Monday.\n")
    (folder / "meta.json").write_text('{\n  "version": 1,\n  "by": "me"\n}\n')
    book = openpyxl.Workbook()
    for title in ("shops", "towns"):
        sheet = book.create_sheet(title)
        for row in (["id"], [1], [2]):
            sheet.append(row)
    book.save(folder / "places.xlsx")
    counts = {"Users": 40, "likes": 4, "posts": 200, "shops": 2, "towns": 2, "views": 4}
    # The second time, the folder holds the result of the first.
    for _ in range(2):
        g = import_database(folder / "db", folder, overwrite=True).graph()
        assert {name: g.num_nodes(name) for name in g.ntypes} == counts
    assert "README.txt, db, tasks, meta.json, notes.txt" in str(propose_schema(folder).guesses)


def test_the_written_schema_imports_alike_after_a_move(folder, tmp_path):
    first = read_kinds(import_database(tmp_path / "out" / "db", folder)._folder)
    for name in ("out", "tables"):
        shutil.move(tmp_path / name, tmp_path / "moved" / name)
    out = tmp_path / "moved" / "out" / "db"
    assert read_kinds(import_database(out, out / "schema.yaml", overwrite=True)._folder) == first
    assert first.times == {"Users": "joined", "posts": "user.joined"}


def test_an_edited_schema_is_never_replaced(folder, tmp_path):
    import_database(tmp_path / "db", folder)
    path = tmp_path / "db" / "schema.yaml"
    path.write_text(edited := path.read_text().replace("    time: user.joined\n", ""))
    with pytest.raises(DGLError, match="has been edited"):
        import_database(tmp_path / "db", folder, overwrite=True)
    stored = import_database(tmp_path / "db", path, overwrite=True)
    assert path.read_text() == edited and list(read_kinds(stored._folder).times) == ["Users"]


def test_a_failed_import_leaves_a_schema_to_correct(folder, tmp_path):
    (folder / "towns.csv").write_bytes("id,name\n1,Köln\n".encode("latin-1"))
    with pytest.raises(DGLError, match="'towns'.*encoding"):
        import_database(tmp_path / "db", folder)
    path = tmp_path / "db" / "schema.yaml"
    path.write_text(path.read_text().replace("  towns:\n", "  towns:\n    encoding: latin-1\n"))
    stored = import_database(tmp_path / "db", path)
    assert stored.node_categories("name", "towns").to_pylist() == ["Köln"]


def test_sources_that_are_no_database(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copy(folder / "Users.CSV", folder / "posts.csv")
    for source, message in (
        (tmp_path / "empty", "no table"),
        (tmp_path / "absent", "no such file"),
        (folder / "posts.csv", "is one table"),
        (folder, "both hold a table 'posts'"),
        (pa.table({"a": [1]}), "no mapping of tables"),
    ):
        with pytest.raises(DGLError, match=message):
            import_database(tmp_path / "db", source)
