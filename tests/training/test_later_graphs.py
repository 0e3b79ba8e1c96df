"""A run on graphs that it was not trained on, on a few nodes, and explained."""

import pathlib

import numpy as np
import pandas as pd
import pytest

import khop
from khop.training import view

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(fit):
    return fit("exposed", epochs=4, learning_rate=0.02, embeddings=True)


def chances(table):
    return table.to_pandas().set_index("id")["score_1"]


def test_neither_the_order_of_rows_nor_the_partition_matters(run, tables, tmp_path):
    given = {
        name: x.sample(frac=1, random_state=0)[x.columns[:2].tolist() + x.columns[:1:-1].tolist()]
        for name, x in tables("exposed").items()
    }
    khop.tables.import_tables(tmp_path / "graph", given["edges"], given["nodes"])
    khop.tables.partition_folder(tmp_path / "graph", 3, tmp_path / "parts")
    expected = run.predict().to_pandas().set_index("id").loc[given["nodes"]["id"]]
    for graph in (given, tmp_path / "parts"):
        pd.testing.assert_frame_equal(
            run.predict(graph).to_pandas().set_index("id"), expected, atol=1e-4
        )


def test_new_nodes_edges_and_names(run, tables, other_people):
    given = tables("exposed", other_people)
    truth = given["nodes"].pop("exposed")
    given["nodes"] = given["nodes"].assign(id="new " + given["nodes"]["id"], colour="violet")
    given["edges"] = given["edges"].assign(
        **{end: "new " + given["edges"][end] for end in ("src", "dst")}
    )
    found = run.predict(given).to_pandas()
    assert (found["prediction"] == truth).mean() > 0.85
    assert found["label"].isna().all() and found["split"].eq("unlabelled").all()


@pytest.mark.parametrize(
    ("side", "change", "cause"),
    [
        ("nodes", lambda x: x.drop(columns="size"), "lacks the node column 'size'"),
        ("nodes", lambda x: x.assign(size="large"), "'size'"),
        ("nodes", lambda x: x.assign(colour=1.5), "'colour'"),
        ("edges", lambda x: x.drop(columns="amount"), "lacks the edge column 'amount'"),
        ("edges", lambda x: x.assign(amount="much"), "'amount'"),
    ],
)
def test_a_missing_or_retyped_column_is_named(run, tables, tmp_path, side, change, cause):
    given = tables("exposed")
    given[side] = change(given[side])
    khop.tables.import_tables(tmp_path, given["edges"], given["nodes"])
    for graph in (tmp_path, given):
        with pytest.raises(khop.DGLError, match=cause):
            run.predict(graph)


def test_a_few_nodes_are_scored_from_their_neighbourhood_alone(run, monkeypatch):
    ids, loaded = ["p7", "p3", "p7"], khop.load(run.path)
    expected, vectors = (
        chances(run.predict())[ids],
        run.embed().to_pandas().set_index("id").loc[ids],
    )
    monkeypatch.setattr(view.View, "apply", None)
    pd.testing.assert_series_equal(chances(loaded.predict(ids=ids)), expected, atol=1e-5)
    pd.testing.assert_frame_equal(
        loaded.embed(ids=ids).to_pandas().set_index("id"), vectors, atol=1e-4
    )
    assert loaded.predict(ids=[]).num_rows == 0


def test_edges_and_links_are_named_by_their_ends(fit, people):
    run, pair = fit("fee"), tuple(people.edges.iloc[5, :2])
    assert run.predict(ids=[pair])["prediction"][0].as_py() == pytest.approx(
        run.predict()["prediction"][5].as_py(), abs=1e-4
    )
    assert run.explain(pair).table.to_pylist()[0]["name"] == "amount"
    links = khop.fit(people.edges, epochs=1, hidden=8, batch_size=200, verbose=False)
    newer = pd.concat(
        [people.edges, pd.DataFrame({"src": ["new"], "dst": ["p1"], "amount": [1.0]})]
    )
    best = links.predict(newer, ids="new", top=2).to_pylist()[0]
    assert best["target"] not in ("new", "p1")
    assert links.predict(newer, pairs=[("new", best["target"])])["score"][
        0
    ].as_py() == pytest.approx(best["score"], abs=1e-4)
    assert links.explain(pair).table.num_rows


@pytest.mark.parametrize("model", ["sage", "trees"])
def test_explain_finds_the_column_and_the_neighbours(fit, people, model):
    run = fit(
        "exposed", model=model, **({"epochs": 5, "learning_rate": 0.02} if model == "sage" else {})
    )
    flagged, ends = (
        {*people.nodes["id"][people.nodes["flag"]]},
        people.edges[["src", "dst"]].to_numpy(),
    )
    for node in people.nodes["id"][people.labels["exposed"] == 1][:6]:
        causes = {*ends[(ends == node).any(1)].ravel()} & flagged - {node}
        rows = run.explain(node).table.to_pylist()
        assert (rows[0]["kind"], rows[0]["name"]) == ("neighbours' column", "flag")
        neighbours = [row for row in rows if row["kind"] == "neighbour"][: len(causes)]
        assert {row["name"] for row in neighbours} == causes
        assert all(row["value"] == "flag: True" and row["effect"] > 0 for row in neighbours)


def test_training_goes_on_from_an_earlier_run(fit, tables, other_people):
    given = {name: x.drop(columns="part", errors="ignore") for name, x in tables("price").items()}
    first = fit("price", given, model="sage", embeddings=True, epochs=3)
    more = (
        tables("price", other_people)["nodes"]
        .drop(columns="part")
        .assign(id=lambda x: "new " + x["id"])
    )
    given["nodes"] = pd.concat([more, given["nodes"]])
    second = khop.fit(given, start_from=first, epochs=1, verbose=False)
    assert second.metrics["losses"][0] < first.metrics["losses"][0] / 2
    assert second.predict()["split"].to_pylist()[300:] == first.predict()["split"].to_pylist()
    with pytest.raises(khop.DGLError, match='"hidden" 16'):
        khop.fit(given, start_from=first, hidden=8)


def test_runs_of_version_2_predict_as_they_did():
    folder = pathlib.Path(__file__).with_name("run_v2")
    nodes, edges = (pd.read_csv(folder / f"{name}.csv") for name in ("nodes", "edges"))
    payments = edges.assign(day=pd.date_range("2020", periods=len(edges)))
    for name, given, file in (
        ("run", {"nodes": nodes, "edges": edges}, "expected"),
        ("links", edges, "links"),
        ("database", {"people": nodes, "payments": payments}, "database"),
    ):
        ((column, expected),) = pd.read_csv(folder / f"{file}.csv").items()
        found = khop.load(folder / name).predict(given)[column]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
