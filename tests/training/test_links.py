"""Recommendations: of the right types, split by time, and scored over all candidates."""

import numpy as np
import pandas as pd
import pytest
import torch

import khop
from khop.tables import EdgeTable, NodeTable
from khop.training.ranking import baselines, mixture

slow = pytest.mark.slow
BRIEF = {"epochs": 1, "hidden": 8, "batch_size": 500, "verbose": False}


@pytest.fixture(scope="module")
def ratings():
    """Users and films have the same numbers. Each user likes the films of one of four kinds."""
    random = np.random.default_rng(0)
    users = random.integers(100, size=1200)
    films = users % 4 + 4 * random.integers(20, size=1200)
    return pd.DataFrame({"user": users, "film": films, "time": np.arange(1200)})


def typed(frame):
    return EdgeTable(frame, etype=("user", "to", "film"))


@slow
def test_users_get_unseen_films_of_their_kind(ratings, tmp_path):
    run = khop.fit(typed(ratings), top=3, **BRIEF)
    found, scores = run.predict().to_pandas(), run.metrics
    seen = {*zip(ratings["user"], ratings["film"], strict=True)}
    assert len(found) == 300 and not seen & {*zip(found["source"], found["target"], strict=True)}
    assert (found["source"] % 4 == found["target"] % 4).mean() > 0.9 and found["target"].max() < 80
    assert (
        scores["metric"] == "ndcg"
        and scores["test_recall"] > 3 * scores["candidates"]["popularity"]["test_recall"]
    )
    firsts = ratings.drop_duplicates(["user", "film"])["time"]
    assert [*scores["split_sizes"].values()] == np.histogram(firsts, [0, 960, 1080, 1200])[
        0
    ].tolist()
    again = run.predict(pairs=found[["source", "target"]])["score"]
    np.testing.assert_allclose(again, found["score"], rtol=1e-3, atol=1e-3)
    with pytest.warns(khop.DGLWarning, match="most popular"):
        mixed = run.predict(ids=["new", 0]).to_pandas()
    assert mixed["source"].tolist() == ["new"] * 3 + ["0"] * 3
    assert mixed["target"][3:].tolist() == found["target"][:3].tolist()
    rows = run.explain((0, found["target"][0])).table.to_pandas()
    assert "knn" in rows["name"].tolist() and rows["name"].str.startswith("film ").any()
    assert run.embed()["type"].to_pylist() == ["user"] * 100 + ["film"] * 80
    khop.tables.import_tables(tmp_path / "graph", typed(ratings))
    khop.tables.partition_folder(tmp_path / "graph", 2, tmp_path / "parts")
    for graph in (ratings, tmp_path / "parts"):
        np.testing.assert_allclose(
            run.predict(graph)["score"], found["score"], rtol=1e-3, atol=1e-3
        )


@slow
def test_two_ranks_score_the_baselines_as_one_does(ratings):
    one, two = (khop.fit(typed(ratings), ranks=x, **BRIEF).metrics["candidates"] for x in (1, 2))
    assert all(one[name] == pytest.approx(two[name]) for name in ("knn", "recent popularity"))


@slow
def test_either_type_and_the_edges_can_have_the_label(ratings):
    films = pd.DataFrame({"id": range(80), "kind": [*"abcd"] * 20, "old": [True, False] * 40})
    users = pd.DataFrame({"id": range(100), "taste": np.arange(100) % 4 + 0.5})
    nodes = [NodeTable(films, ntype="film"), NodeTable(users, ntype="user")]
    run = khop.fit(typed(ratings), nodes=nodes, label="kind", model="trees", verbose=False)
    assert run.predict()["prediction"].to_pylist() == films["kind"].tolist()
    stars = typed(ratings.assign(stars=ratings["film"] % 2 + 0.5))
    run = khop.fit(stars, nodes=nodes, label="stars", model="trees", verbose=False)
    assert (
        run.metrics["test_mae"] < 0.05
        and run.predict()["target"].to_pylist() == ratings["film"].tolist()
    )


@pytest.mark.parametrize(
    "name",
    [baselines.POPULARITY, baselines.KNN, baselines.LINEAR, baselines.COMMON, baselines.BACK],
)
def test_baselines_are_their_formulas(name):
    links = (np.random.default_rng(0).random((12, 12)) < 0.25) * (1 - np.eye(12))
    links[3], links[:, 3] = 0, 0
    both = np.maximum(links, links.T)
    degrees = np.maximum(both.sum(1), 1)
    cosines = (both / degrees**0.5).T @ (both / degrees**0.5) * (1 - np.eye(12))
    inverse = np.linalg.inv(both.T @ both + 2 * np.eye(12))
    expected = {
        baselines.POPULARITY: np.tile(np.log1p(links.sum(0)), (12, 1)),
        baselines.KNN: both / degrees[:, None] @ cosines,
        baselines.LINEAR: both @ (np.eye(12) - inverse / np.diag(inverse)),
        baselines.COMMON: both / degrees @ both,
        baselines.BACK: links.T,
    }[name]
    nodes = torch.arange(12)
    ranker = baselines.Baselines(torch.tensor(links).nonzero(), nodes, True, list).ranker(name, 2)
    ranker.among(nodes[2:])(found := torch.zeros(12, 10), nodes, 2.0)
    np.testing.assert_allclose(found, 2 * expected[:, 2:], atol=1e-5)
    pairs = torch.cartesian_prod(nodes, nodes).T.contiguous()
    np.testing.assert_allclose(ranker.pairs(*pairs), expected.ravel(), atol=1e-5)


def test_scores_at_k_by_hand():
    found = mixture.at_k(torch.tensor([7, 7, 7, 9]), torch.tensor([2, torch.inf, 3, 1]), 2)
    assert found["recall"].tolist() == pytest.approx([1 / 3, 1])
    assert found["precision"].tolist() == [0.5, 0.5]
    assert found["ndcg"].tolist() == pytest.approx([1 / (np.log2(3) + 1), 1])


@slow
def test_held_out_links_follow_the_ids_or_the_users_split(ratings):
    pairs, options = ratings[["user", "film"]], {"model": "knn", "verbose": False}
    run, turned = (
        khop.fit(typed(x), **options) for x in (pairs, pairs[::-1].reset_index(drop=True))
    )
    assert run.metrics["test_recall"] == pytest.approx(turned.metrics["test_recall"], abs=0.01)
    assert run.metrics["split_sizes"] == turned.metrics["split_sizes"]
    assert run.predict(pairs[["film", "user"]]).equals(run.predict())
    assert (
        run.predict(pairs=pairs[["film", "user"]])["source"].to_pylist() == pairs["user"].tolist()
    )
    own = pairs.drop_duplicates(ignore_index=True).assign(
        part=lambda x: np.where(x.index < 99, "test", "train")
    )
    assert khop.fit(typed(own), **options).metrics["split_sizes"]["test"] == 99
