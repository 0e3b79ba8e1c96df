"""Each kind of target is learnt, from what the user allows and from nothing else."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import torch

import khop
from khop.training import message_files, resident, text

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "metric", "bound", "columns"),
    [
        (
            "exposed",
            "auc",
            0.95,
            ["id", "prediction", "score", "label", "split", "score_0", "score_1"],
        ),
        pytest.param("price", "mae", 2, ["id", "prediction", "label", "split"], marks=slow),
        pytest.param("income", "mae", 0.3, ["id", "prediction", "label", "split"], marks=slow),
        pytest.param(
            "tags",
            "average_precision",
            0.95,
            ["id", "prediction", "label", "split", "score_big"],
            marks=slow,
        ),
        pytest.param(
            "fee", "mae", 0.3, ["source", "target", "prediction", "label", "split"], marks=slow
        ),
        pytest.param(
            "alike", "auc", 0.95, ["source", "target", "prediction", "score", "label"], marks=slow
        ),
    ],
)
def test_both_candidates_learn_each_kind(fit, tables, name, metric, bound, columns):
    run = fit(name, epochs=4, learning_rate=0.02)
    scores, found = run.metrics["candidates"], run.predict().to_pandas()
    sign = -1 if metric == "mae" else 1
    assert run.metrics["metric"] == metric and list(found)[: len(columns)] == columns
    assert sign * scores["trivial"][f"test_{metric}"] < sign * bound
    assert all(sign * scores[x][f"test_{metric}"] > sign * bound for x in ("sage", "trees")), scores
    given = next(frame for frame in tables(name).values() if name in frame)
    assert found["split"].eq("test").equals(given["part"].eq("test").reset_index(drop=True))
    tested = found[found["split"] == "test"]
    if metric == "mae":
        assert (tested["prediction"] - tested["label"]).abs().mean() == pytest.approx(
            run.metrics["test_mae"], rel=1e-4
        )
    elif metric == "auc":
        assert (tested["prediction"] == tested["label"]).mean() == pytest.approx(
            run.metrics["test_accuracy"]
        )


@slow
@pytest.mark.parametrize("name", ["exposed", "price", "tags", "fee"])
@pytest.mark.parametrize("has_validation", [False, True])
def test_the_labels_of_test_rows_change_no_prediction(fit, tables, name, has_validation):
    found = []
    for is_changed in (False, True):
        given = tables(name)
        frame = next(frame for frame in given.values() if name in frame)
        frame["part"] = frame["part"].replace("val", "val" if has_validation else "train")
        if is_changed:
            frame.loc[frame["part"] == "test", name] = "odd;new" if name == "tags" else 7
        found.append(fit(name, given, epochs=1).predict().drop_columns("label"))
    assert found[0].equals(found[1])


@slow
@pytest.mark.parametrize("name", ["price", "fee"])
def test_nor_do_they_where_khop_makes_the_split(fit, tables, name):
    given = {side: x.drop(columns="part", errors="ignore") for side, x in tables(name).items()}
    first = fit(name, given, model="trees").predict().to_pandas()
    next(x for x in given.values() if name in x).loc[first["split"] == "test", name] = 999.5
    assert (
        fit(name, given, model="trees")
        .predict()
        .to_pandas()["prediction"]
        .equals(first["prediction"])
    )


@slow
def test_a_split_by_time_validates_on_the_latest_rows(fit, tables):
    given = tables("fee")
    edges = given["edges"] = given["edges"].assign(
        day=lambda x: pd.date_range("2020", periods=len(x))
    )
    edges["part"] = np.where(edges.index < 600, "train", "test")
    run = fit("fee", given, model="trees")
    splits = run.predict()["split"].to_pylist()
    assert splits == ["train"] * 514 + ["validation"] * 86 + ["test"] * (len(edges) - 600)
    assert run.metrics["left_out"] == {"day": "it orders the split"}


@slow
@pytest.mark.parametrize("model", ["sage", "gat", "rgcn"])
def test_labels_of_neighbours_are_inputs_but_a_nodes_own_is_not(model):
    random, nodes = np.random.default_rng(0), np.arange(600)
    edges = pd.DataFrame(
        {"src": nodes.repeat(3), "dst": (nodes.repeat(3) + 60 * random.integers(1, 10, 1800)) % 600}
    )
    frame = pd.DataFrame({"id": nodes, "x": random.normal(size=600)})
    options = {"model": model, "epochs": 3, "hidden": 16, "batch_size": 32, "verbose": False}
    scores = [
        khop.fit(edges, nodes=frame.assign(y=labels), label="y", **options).metrics
        for labels in (random.integers(2, size=60)[nodes % 60], random.integers(2, size=600))
    ]
    assert scores[0]["test_auc"] > 0.95 and scores[1]["losses"][-1] > 0.6


@slow
def test_mini_batches_give_the_same_without_a_copy_of_the_graph(fit, monkeypatch):
    copied = fit("exposed", model="sage", batch_size=64, embeddings=True).metrics["losses"]
    monkeypatch.setattr(resident, "_MOST_SHARE", 0)
    assert fit("exposed", model="sage", batch_size=64, embeddings=True).metrics[
        "losses"
    ] == pytest.approx(copied)


def with_titles(tables):
    given, random = tables("exposed"), np.random.default_rng(0)
    nodes = given["nodes"][["id", "part"]].assign(topic=random.choice(["pets", "money"], 400))
    words = {"pets": ["dog", "cat", "puppy"], "money": ["bank", "loan", "tax"]}
    nodes["title"] = [
        f"On the {random.choice(words[x])} of day {n}" for n, x in enumerate(nodes["topic"])
    ]
    return given | {"nodes": nodes}


@slow
def test_text_is_read_as_n_grams(fit, tables):
    given = with_titles(tables)
    run = fit("topic", given)
    assert min(run.metrics["candidates"][x]["test_auc"] for x in ("sage", "trees")) > 0.95
    given["nodes"].loc[:1, "title"] = ["A PUPPY!", "Bank loans"]
    assert run.predict(given, ids=["p0", "p1"])["prediction"].to_pylist() == ["pets", "money"]


@slow
def test_text_is_read_by_a_sentence_encoder(fit, tables):
    pytest.importorskip("sentence_transformers")
    name, given = "sentence-transformers/all-MiniLM-L6-v2", with_titles(tables)
    try:
        text.sentence_vectors(name, [])
    except khop.DGLError as error:
        pytest.skip(str(error))
    run = fit("topic", given, text_encoder=name, model="trees")
    given["nodes"].loc[:1, "title"] = ["On the kitten of day 3", "On the mortgage of day 4"]
    assert run.predict(given, ids=["p0", "p1"])["prediction"].to_pylist() == ["pets", "money"]


@slow
def test_the_report_warns_and_keeps_users_text_as_text(fit, tables):
    nasty, given = "<script>$\\frac{$</script>", tables("exposed")
    nodes, random = given["nodes"], np.random.default_rng(0)
    nodes[nasty], nodes["copy"] = nodes["exposed"] + random.random(400) / 2, nodes["exposed"] * 3
    nodes["exposed"] = np.where(nodes["exposed"], nasty, "no")
    with pytest.warns(khop.DGLWarning, match='gives the label away.*"ignore"'):
        run = fit("exposed", given, model="trees")
    page = (run.path / "report.html").read_text()
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert html.escape(nasty) in page and "trivial" in page and page.count("<img") == 2
    assert page.count("gives the label away") == 3 and run.metrics["importances"][nasty] > 0
    assert run.explain("p3")._repr_png_().startswith(b"\x89PNG")


@slow
def test_messages_are_derived_once_and_the_callers_generators_left_alone(
    fit, tables, tmp_path, monkeypatch
):
    given = tables("exposed")
    graph = khop.tables.import_tables(tmp_path / "graph", given["edges"], given["nodes"])
    states = torch.get_rng_state(), khop.rng.get_state()
    first = fit("exposed", graph, model="sage", epochs=1)
    monkeypatch.setattr(message_files, "_derive", None)
    assert fit("exposed", graph, model="sage", epochs=1).predict().equals(first.predict())
    assert torch.get_rng_state().equal(states[0]) and khop.rng.get_state() == states[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label": "nothing"}, "The graph has no node column 'nothing'"),
        ({"split": "colour"}, "must hold train, validation or test, not '(red|blue|green)'"),
        ({"metric": "mrr"}, '"metric" is one of accuracy'),
        ({"epochs": 0.5}, '"epochs" must be a whole number'),
        ({"lable": "x"}, "takes no 'lable'"),
        ({"model": "trees", "hidden": 3}, '"hidden" is for a network'),
        ({"label": "colour", "label_kind": "number"}, "must be a number"),
        ({"text": "size"}, "holds numbers"),
        ({"text_encoder": "any"}, "no text to read"),
        ({"resume": True, "overwrite": True}, "either resume=True or overwrite=True"),
    ],
)
def test_a_mistake_is_named_in_the_callers_terms(tables, tmp_path, options, cause):
    with pytest.raises(khop.DGLError, match=cause):
        khop.fit(tables("exposed"), out=tmp_path / "run", **({"label": "exposed"} | options))
    assert not (tmp_path / "run").exists()
