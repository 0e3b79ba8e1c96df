"""Labels in a database: learnt from the past, and from nothing later."""

import numpy as np
import pandas as pd
import pytest

import khop
from gpu.harness import gpu_path
from khop.training.database import Database
from khop.training.relational import derived
from khop.training.run_folder import RunFolder

pytestmark = pytest.mark.slow
START = pd.Timestamp("2020-01-01")
SCHEMA = {
    "customers": {"key": "customer", "time": "joined", "links": {"referrer": "customers"}},
    "products": {"key": "product"},
    "orders": {
        "key": "order",
        "time": "day",
        "links": {"customer": "customers", "product": "products"},
    },
    "refunds": {"time": "order.day", "links": {"order": "orders"}},
}
BRIEF = {"of": "customers", "epochs": 1, "hidden": 8, "verbose": False}


def days(numbers):
    return START + pd.to_timedelta(numbers, "D")


def shop(seed, count=60):
    random = np.random.default_rng(seed)
    joined, rates = random.integers(60, size=count), random.gamma(1, size=count)
    buyers = random.choice(count, 15 * count, p=rates / rates.sum())
    when = joined[buyers] + random.integers(140, size=len(buyers))
    customers = {
        "customer": [f"c{row}" for row in range(count)],
        "joined": days(joined),
        "age": random.normal(40, 9, count),
        "referrer": [f"c{row}" for row in random.integers(count, size=count)],
    }
    orders = {
        "order": range(len(buyers)),
        "customer": [f"c{row}" for row in buyers],
        "product": random.integers(8, size=len(buyers)),
        "day": days(when),
        "shipped": days(when + random.integers(20, size=len(buyers))),
        "amount": random.gamma(2, 10, len(buyers)),
        "paid by": random.choice(["card", "cash"], len(buyers)),
    }
    tables = {"customers": customers, "orders": orders}
    tables["products"] = {"product": range(8), "price": random.random(8)}
    tables["refunds"] = {
        "order": random.integers(len(buyers), size=200),
        "share": random.random(200),
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def schema(tables):
    return {"tables": {name: {"file": tables[name], **SCHEMA[name]} for name in tables}}


def targets_of(tables):
    """Whether a customer's latest order before the day was dear."""
    rows = pd.MultiIndex.from_product([days(range(70, 190, 12)), tables["customers"]["customer"]])
    targets = rows.to_frame(False, ["day", "customer"])
    orders = tables["orders"].sort_values("day").drop_duplicates(["customer", "day"], keep=False)
    last = pd.merge_asof(targets, orders, on="day", by="customer", allow_exact_matches=False)
    return targets.assign(dear=(last["amount"] > 20).astype(int))


def altered(tables, time, seed):
    """Delete some of the rows after ``time``, change all the others, and add new ones."""
    random, tables = np.random.default_rng(seed), {name: x.copy() for name, x in tables.items()}
    orders, refunds, customers = tables["orders"], tables["refunds"], tables["customers"]
    is_late, ahead = orders["day"] > time, orders["shipped"] > time
    orders.loc[ahead, "shipped"] += pd.Timedelta(days=9)
    orders.loc[is_late, ["amount", "paid by"]] = 1e7, "gold"
    orders.loc[is_late, "customer"] = random.permutation(orders["customer"][is_late])
    orders.loc[is_late, "day"] = time + pd.Timedelta(microseconds=1)
    refunds.loc[refunds["order"].isin(orders["order"][is_late]), "share"] = np.nan
    customers.loc[customers["joined"] > time, ["age", "referrer"]] = -5.0, "c0"
    new = orders[is_late].assign(order=lambda x: x["order"] + 10**6)
    tables["orders"] = pd.concat(
        [new, orders[~is_late | (random.random(len(orders)) < seed % 2 / 2)]]
    )
    tables["orders"] = tables["orders"].reset_index(drop=True)
    tables["refunds"] = refunds[refunds["order"].isin(tables["orders"]["order"])].reset_index(
        drop=True
    )
    return tables


@pytest.fixture(scope="module")
def tables():
    return shop(0)


@pytest.fixture(scope="module")
def folder(tables, tmp_path_factory):
    khop.tables.import_database(path := tmp_path_factory.mktemp("shop"), schema(tables))
    return path


@pytest.fixture(scope="module")
def runs(tables, folder):
    options = {"targets": targets_of(tables), "label": "dear", "of": "customers", "verbose": False}
    network = {"epochs": 5, "hidden": 16, "layers": 3, "batch_size": 32, "learning_rate": 0.01}
    return {
        "sage": khop.fit(folder, model="sage", **network, **options),
        "trees": khop.fit(folder, model="trees", **options),
    }


@pytest.mark.parametrize("model", ["sage", "trees"])
def test_each_model_learns_from_the_latest_row_and_explains_by_it(runs, tables, model):
    run, targets = runs[model], targets_of(tables)
    found = run.predict(targets=targets[::-1].reset_index(drop=True)).to_pandas()[::-1]
    assert run.metrics["test_auc"] > 0.8 and found["id"].tolist() == targets["customer"].tolist()
    assert found["split"].tolist() == ["train"] * 420 + ["validation"] * 60 + ["test"] * 120
    assert "orders.amount" in [*run.metrics["importances"]][:2]
    orders = tables["orders"].sort_values("day", ascending=False, kind="stable")
    for surest in found[found["split"] == "test"].nlargest(60, "score_1").itertuples():
        past = orders[(orders["customer"] == surest.id) & (orders["day"] < surest.time)]
        if len(past) > 1 and past["amount"].iloc[1] < 15:
            break
    rows, latest = run.explain(surest.id, at=surest.time).table.to_pandas(), past["order"].iloc[0]
    assert f"orders {latest}" in rows["name"][rows["kind"] == "neighbour"][:2].tolist()
    assert "orders.amount" in rows["name"][:2].tolist()


@pytest.mark.parametrize("seed", range(1, 5))
def test_no_later_row_reaches_a_prediction(runs, seed):
    tables = shop(seed, 30)
    time = days(np.random.default_rng(seed).integers(20, 150))
    targets, later = tables["customers"][["customer"]].assign(day=time), altered(tables, time, seed)
    for run in runs.values():
        expected = run.predict(tables, targets=targets)["score_1"].to_numpy()
        np.testing.assert_allclose(
            run.predict(later, targets=targets)["score_1"], expected, atol=1e-6
        )
        moved = targets.assign(day=days(300))
        frozen = [run.predict(x, targets=moved, until=time)["score_1"] for x in (tables, later)]
        np.testing.assert_allclose(*frozen, atol=1e-6)
        assert len(set(expected)) > 5
        cut = tables | {"orders": tables["orders"][tables["orders"]["day"] <= time]}
        cut["orders"] = cut["orders"].assign(
            shipped=lambda x: x["shipped"].mask(x["shipped"] > time, days(999))
        )
        cut["refunds"] = tables["refunds"][tables["refunds"]["order"].isin(cut["orders"]["order"])]
        if tables["customers"]["joined"].max() <= time:
            np.testing.assert_allclose(
                run.predict(cut, targets=moved)["score_1"], frozen[0], atol=1e-6
            )
        assert not run.predict(later, targets=moved)["score_1"].equals(frozen[0])


def test_training_sees_neither_later_rows_nor_the_labels_of_test_rows(tables):
    targets = targets_of(tables).assign(
        split=lambda x: np.where(x["day"] > days(130), "test", "train")
    )
    changed = targets.assign(dear=targets["dear"].where(targets["split"] == "train", 1))
    options = BRIEF | {"label": "dear", "until": days(130)}
    first, second = (
        khop.fit(schema(own), targets=given, **options)
        for own, given in ((tables, targets), (altered(tables, days(130), 1), changed))
    )
    assert RunFolder(first.path).plan().encoders == RunFolder(second.path).plan().encoders
    scores = [x.predict(targets=targets, until=days(130))["score_1"] for x in (first, second)]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize(
    ("label", "how"),
    [
        ("count(Orders)", "size"),
        ("sum(orders.amount via customer)", "sum"),
        ("mean(orders.amount)", "mean"),
    ],
)
def test_derived_labels_are_those_of_pandas(tables, folder, label, how):
    database = Database(folder)
    question = derived.question_of(database, database.find("customers"), label, 20)
    found = derived.past_examples(database, question, label, 2**62, 0)
    times, orders = pd.to_datetime(found.times.numpy(), unit="us"), tables["orders"]
    expected = [
        orders["amount"][
            (orders["customer"] == f"c{row}")
            & orders["day"].between(time, time + pd.Timedelta(days=19))
        ].agg(how)
        for row, time in zip(found.rows.tolist(), times, strict=True)
    ]
    np.testing.assert_allclose(found.side.columns[label], expected, rtol=1e-5)
    assert times.max() + pd.Timedelta(days=19) == orders["day"].max()
    assert (tables["customers"]["joined"].to_numpy()[found.rows] < times).all()


def test_a_derived_label_is_forecast_from_the_present(tables, folder):
    run = khop.fit(folder, label="exists(orders)", days=20, **BRIEF)
    found = run.predict().to_pandas()
    assert found["time"].eq(tables["orders"]["day"].max() + pd.Timedelta(days=1)).all()
    assert found["id"].tolist() == tables["customers"]["customer"].tolist()
    past = run.predict(targets=pd.DataFrame({"customer": found["id"], "day": days(100)}))
    buyers = tables["orders"]["customer"][tables["orders"]["day"].between(days(100), days(119))]
    assert past["label"].to_pylist() == found["id"].isin(buyers).astype(int).tolist()
    assert found["label"].isna().all()
    assert run.embed(ids="c3").num_columns == 2 + 8 and run.metrics["metric"] == "auc"


def test_a_tables_own_column_is_a_label_and_no_input(tables):
    orders = tables["orders"].assign(
        total=lambda x: tables["products"]["price"].to_numpy()[x["product"]]
    )
    run = khop.fit(schema(tables | {"orders": orders}), label="total", model="trees", verbose=False)
    found = run.predict().to_pandas()
    assert run.metrics["test_mae"] < 0.02 and "orders.total" not in run.metrics["importances"]
    assert found["time"].eq(orders["day"]).all()
    assert (
        found["time"][found["split"] == "test"].min()
        > found["time"][found["split"] == "train"].max()
    )


def test_rows_of_a_targets_own_moment_are_seen_only_if_they_borrow_its_time(tables):
    refunded = tables["orders"]["order"].isin(tables["refunds"]["order"])
    targets = tables["orders"][["order"]].assign(refunded=refunded)
    options = {"of": "orders", "targets": targets, "label": "refunded", "model": "trees"}
    borrowed, dated = schema(tables), schema(tables)
    own = tables["refunds"].assign(
        day=tables["orders"]["day"].to_numpy()[tables["refunds"]["order"]]
    )
    dated["tables"]["refunds"] |= {"file": own, "time": "day"}
    seen, unseen = (khop.fit(x, **options, verbose=False).metrics for x in (borrowed, dated))
    assert seen["test_auc"] == 1 and "all but perfectly" in seen["warnings"][-1]
    assert unseen["test_auc"] < 0.7


def test_parts_ranks_and_a_gpu_give_what_one_folder_gives(tables, folder, tmp_path):
    khop.tables.partition_folder(folder, 2, parts := tmp_path / "parts")
    tags = targets_of(tables).assign(dear=lambda x: np.where(x["dear"], "a;b", "b"))[:-1]
    options = BRIEF | {"targets": tags, "label": "dear", "resume": True, "out": tmp_path / "run"}
    first = khop.fit(parts, **options).predict()
    assert khop.fit(folder, **options | {"out": None}).predict().equals(first)
    run = khop.fit(parts, ranks=2, **options | {"epochs": 2})
    assert (run.metrics["ranks"], run.metrics["epochs"]) == (2, 2)
    with pytest.raises(khop.DGLError, match="does not hold the targets"):
        khop.fit(parts, **options | {"targets": tags[:-1]})
    with gpu_path(interpreted=False):
        more = khop.fit(
            folder, targets=tags, start_from=run, device="cuda", epochs=1, verbose=False
        )
        there = more.predict()["score_a"]
    np.testing.assert_allclose(there, khop.load(more.path, "cpu").predict()["score_a"], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({}, lambda x: x.assign(day=x["day"].mask(x.index == 4)), "'day': the target has no time"),
        ({}, lambda x: x.assign(customer="nobody"), "'nobody' is not in the table 'customers'"),
        ({}, lambda x: x.drop(columns="customer"), "needs a column 'customer'"),
        ({}, lambda x: x.assign(other=x["day"]), 'several times: day, other. Name one with "at"'),
        ({}, lambda x: x[:0], "has no label"),
        ({}, lambda x: x.assign(day=43900), "before the first row"),
        ({"of": "clients"}, lambda x: x, "no table 'clients'"),
        ({"until": "soon"}, lambda x: x, "'soon' is not a time"),
        ({"days": 3}, lambda x: x, '"days" belongs to a derived label'),
        ({"cooperative": True}, lambda x: x, "no two targets share"),
        ({"label": "count(orders)"}, lambda x: None, 'Say with "days"'),
        ({"label": "count(orders)", "days": 90}, lambda x: None, "over three times"),
        ({"label": "count(products)", "days": 9}, lambda x: None, "needs one link"),
        ({"label": "sum(orders.paid by)", "days": 9}, lambda x: None, "is a category"),
    ],
)
def test_a_mistake_is_named(tables, folder, options, change, cause):
    with pytest.raises(khop.DGLError, match=cause):
        khop.fit(folder, targets=change(targets_of(tables)), **BRIEF | {"label": "dear"} | options)


def test_a_table_with_two_links_gives_recommendations(tables, folder):
    options = {"task": "link", "of": "orders", "model": "popularity", "verbose": False}
    with pytest.raises(
        khop.DGLError, match='customer, product. Name that of the sources with "src"'
    ):
        khop.fit(folder, **options)
    run = khop.fit(folder, src="customer", ignore="customers.age", **options)
    found, inputs = run.predict(top=1).to_pandas(), RunFolder(run.path).plan().input_columns()
    assert (
        "price" in inputs and not {"age", "shipped"} & {*inputs} and run.metrics["metric"] == "ndcg"
    )
    pairs = {*zip(found["source"], found["target"], strict=True)}
    assert pairs and not pairs & {
        *tables["orders"][["customer", "product"]].itertuples(False, None)
    }
