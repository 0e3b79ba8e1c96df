"""``khop.fit`` with its defaults beside what a data scientist would write, on real data.

    python benchmarks/predictions.py DATA [CASE ...]

DATA holds the folders tolokers, fraud_amazon_upu, musae_facebook, bitcoinotc, collegemsg, ml-100k
and f1. The references need XGBoost, scikit-learn and pandas. They are fitted on all rows that are
not test rows, and no score is taken from khop but those of its single candidates.
"""

import argparse
import functools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import xgboost
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import khop


def stratified(labels, seed):
    _, tested = train_test_split(
        np.arange(len(labels)), test_size=0.3, stratify=labels, random_state=seed
    )
    return np.where(np.isin(np.arange(len(labels)), tested), "test", "train")


def fitted(seed, wanted=(), **arguments):
    """Return a run's predictions for its test rows, its candidates' own scores, and its seconds."""
    start = time.perf_counter()
    run = khop.fit(**arguments, seed=seed, verbose=False)
    seconds, found, results = (
        time.perf_counter() - start,
        run.predict(**dict(wanted)).to_pandas(),
        run.metrics,
    )
    key = f"test_{results['metric']}"
    alone = {
        f"{name} alone": own[key]
        for name, own in results["candidates"].items()
        if name in ("sage", "trees")
    }
    return found[found["split"] == "test"], alone | {"seconds": seconds}


def binary_scores(name, truth, chances):
    return {
        f"{name} AUC": metrics.roc_auc_score(truth, chances),
        f"{name} AP": metrics.average_precision_score(truth, chances),
    }


def trees_on_means(nodes, edges, label, seed):
    """XGBoost on each node's features, and their means over one and two hops."""
    x = pd.get_dummies(nodes.drop(columns=["id", "split", label])).to_numpy(np.float32)
    matrix = scipy.sparse.csr_array(
        (np.ones(len(edges)), (edges["src"], edges["dst"])), (len(x),) * 2
    )
    matrix = ((matrix + matrix.T) > 0).astype(np.float32)
    degrees = np.maximum(matrix.sum(1), 1)[:, None]
    near = matrix @ x / degrees
    x, is_test = np.hstack([x, near, matrix @ near / degrees]), nodes["split"] == "test"
    settings = {"max_depth": 6, "learning_rate": 0.05, "subsample": 0.8, "colsample_bytree": 0.8}
    model = xgboost.XGBClassifier(n_estimators=300, **settings, random_state=seed)
    return model.fit(x[~is_test], nodes[label][~is_test]).predict_proba(x[is_test])[:, 1]


def anomalies(nodes, edges, label, seed):
    found, scores = fitted(seed, nodes=nodes, edges=edges, label=label, split="split")
    truth = nodes[label][nodes["split"] == "test"]
    reference = binary_scores("XGBoost", truth, trees_on_means(nodes, edges, label, seed))
    return binary_scores("khop", truth, found["score_1"]) | reference | scores


def tolokers_tables(data):
    edges = pd.DataFrame(np.load(data / "tolokers/tolokers.npz")["edges"], columns=["src", "dst"])
    return pd.read_csv(data / "tolokers/nodes.tsv", sep="\t"), edges


def tolokers(data, seed):
    nodes, edges = tolokers_tables(data)
    return anomalies(nodes.assign(split=stratified(nodes["banned"], seed)), edges, "banned", seed)


def published(data, seed):
    """Tolokers, on the published split ``seed + 1``."""
    nodes, edges = tolokers_tables(data)
    names = ["train", "val", "test"]
    masks = [
        pd.read_csv(data / f"tolokers/splits_{x}.tsv", sep="\t")[str(seed + 1)] == 1 for x in names
    ]
    return anomalies(nodes.assign(split=np.select(masks, names, "")), edges, "banned", seed)


def amazon(data, seed):
    stored = scipy.io.loadmat(data / "fraud_amazon_upu/Amazon.mat")
    labels, features = stored["Label"].ravel().astype(int), stored["Attributes"]
    nodes = pd.DataFrame(scipy.sparse.csr_array(features).toarray()).add_prefix("x")
    nodes = nodes.assign(id=nodes.index, fraud=labels, split=stratified(labels, seed))
    edges = pd.DataFrame(
        dict(zip(("src", "dst"), scipy.sparse.triu(stored["Network"]).nonzero(), strict=True))
    )
    return anomalies(nodes, edges, "fraud", seed)


def facebook(data, seed):
    """The command's own split, with the edge table and the target table alone."""
    edges, path = (data / f"musae_facebook/facebook_{name}.csv" for name in ("edges", "target"))
    found, scores = fitted(seed, edges=edges, nodes=path, label="page_type")
    nodes = pd.read_csv(path, keep_default_na=False)
    x, is_test = (
        TfidfVectorizer().fit_transform(nodes["page_name"]),
        nodes["id"].isin(found["id"]).to_numpy(),
    )
    model = LogisticRegression(C=10, max_iter=500).fit(x[~is_test], nodes["page_type"][~is_test])
    truth = nodes["page_type"][is_test]
    ours = {"khop accuracy": metrics.accuracy_score(truth, found["prediction"])}
    return ours | {"TF-IDF accuracy": model.score(x[is_test], truth)} | scores


def bitcoin(data, seed):
    """The last fifth by time is tested, and neither side sees a rating from that."""
    path, names = data / "bitcoinotc/soc-sign-bitcoinotc.csv.gz", ["src", "dst", "rating", "time"]
    edges = pd.read_csv(path, names=names).sort_values("time", kind="stable", ignore_index=True)
    is_test = edges.index >= len(edges) * 4 // 5
    edges["split"] = np.where(is_test, "test", "train")
    found, scores = fitted(seed, edges=edges, label="rating", label_kind="number", split="split")
    known, columns = edges["rating"].where(~is_test), []
    for end in ("src", "dst"):
        sums, counts = (
            x.groupby(edges[end]).cumsum() - x for x in (known.fillna(0), known.notna().astype(int))
        )
        columns += [sums / counts, counts]
    x, truth = np.column_stack(columns), edges["rating"][is_test]
    for name in ("squared", "absolute"):
        settings = {
            "objective": f"reg:{name}error",
            "max_depth": 4,
            "learning_rate": 0.05,
            "subsample": 0.8,
        }
        model = xgboost.XGBRegressor(n_estimators=300, **settings, random_state=seed).fit(
            x[~is_test], known[~is_test]
        )
        scores[f"XGBoost MAE, {name} loss"] = metrics.mean_absolute_error(
            truth, model.predict(x[is_test])
        )
    return {"khop MAE": metrics.mean_absolute_error(truth, found["prediction"])} | scores


def hits_at_ten(offered, later):
    """Return, by source of the pairs ``later``, how many of them are ``offered``, and are there."""
    hits = later.merge(offered, on=["src", "dst"]).groupby("src").size()
    counts = later.groupby("src").size()
    return hits.reindex(counts.index, fill_value=0), counts


def offered_by(scores, earlier, is_mutual):
    """Return each source's ten best targets by ``scores`` (sources, targets), but none it has."""
    scores = np.array(scores, float)
    scores[earlier["src"], earlier["dst"]] = -np.inf
    if is_mutual:
        np.fill_diagonal(scores, -np.inf)
    best = np.argsort(-scores, 1, kind="stable")[:, :10]
    return pd.DataFrame({"src": np.arange(len(best)).repeat(10), "dst": best.ravel()})


def recommended(seed, edges):
    start = time.perf_counter()
    run = khop.fit(edges, seed=seed, verbose=False)
    seconds, found = time.perf_counter() - start, run.predict().to_pandas()
    return found.rename(columns={"source": "src", "target": "dst"}), {"seconds": seconds}


def college(data, seed):
    """Train on the first four fifths by time, and find the later new pairs of known nodes."""
    edges = pd.read_csv(data / "collegemsg/CollegeMsg.txt", sep=" ").sort_values(
        "time", kind="stable"
    )
    earlier, later = edges[: len(edges) * 4 // 5], edges[len(edges) * 4 // 5 :][["src", "dst"]]
    later = later[
        later.isin(earlier[["src", "dst"]].to_numpy().ravel()).all(axis=1)
    ].drop_duplicates()
    later = later[
        ~pd.MultiIndex.from_frame(later).isin(pd.MultiIndex.from_frame(earlier[["src", "dst"]]))
    ]
    found, scores = recommended(seed, earlier.reset_index(drop=True))
    size = edges[["src", "dst"]].max(axis=None) + 1
    times = earlier["time"]
    recent = earlier[times > times.max() - (times.max() - times.min()) / 10]
    recent = np.bincount(recent.drop_duplicates(["src", "dst"])["dst"], minlength=size)
    popular = offered_by(np.tile(recent, (size, 1)), earlier, True)
    both = {"khop": found, "recent popularity": popular}
    return {
        f"{x} recall@10": np.divide(*hits_at_ten(y, later)).mean() for x, y in both.items()
    } | scores


def movielens(is_timed, data, seed):
    """The files u1.base and u1.test, in which every rating counts as a link.

    They have no header. With ``is_timed``, khop is told that the last column is a time.
    """
    names = ["src", "dst", "rating", "timestamp"]
    earlier, later = (
        pd.read_csv(data / f"ml-100k/u1.{x}", sep="\t", names=names) for x in ("base", "test")
    )
    given = earlier if is_timed else data / "ml-100k/u1.base"
    found, scores = recommended(seed, khop.tables.EdgeTable(given, etype=("user", "to", "film")))
    seen = scipy.sparse.coo_array(
        (np.ones(len(earlier)), (earlier["src"], earlier["dst"]))
    ).toarray()
    unit = seen / np.maximum(np.linalg.norm(seen, axis=0), 1)
    both = {"khop": found, "item-kNN": offered_by(seen @ (unit.T @ unit), earlier, False)}
    return {
        f"{x} precision@10": hits_at_ten(y, later)[0].mean() / 10 for x, y in both.items()
    } | scores


def last_ten(data, task, targets, until):
    """The mean over a driver's ten latest races, or qualifyings, before each target."""
    name = "qualifying" if task == "top3" else "results"
    rows = pd.read_csv(data / f"f1/{name}.csv").merge(
        pd.read_csv(data / "f1/races.csv")[["raceId", "date"]]
    )
    values = {
        "dnf": lambda: rows["statusId"] != 1,
        "top3": lambda: rows["position"] <= 3,
        "position": lambda: rows["positionOrder"],
    }
    rows = rows.assign(value=values[task]().astype(float)).sort_values("date", kind="stable")
    rows = rows[rows["date"] <= (until or "9999")]
    means = [
        rows["value"][(rows["driverId"] == driver) & (rows["date"] < date)][-10:].mean()
        for driver, date in zip(targets["driverId"], targets["date"], strict=True)
    ]
    return pd.Series(means).fillna(rows["value"][rows["date"] < targets["date"].min()].mean())


def formula_one(task, until, data, seed, ignore=None):
    """RelBench's tasks on the folder as it is. With ``until``, no later row is seen."""
    targets = pd.read_csv(data / f"f1/tasks/driver-{task}.csv")
    options = {"of": "drivers", "label": "label", "at": "date", "split": "split", "until": until}
    options["ignore"] = ignore
    options["label_kind"] = "number" if task == "position" else "class"
    found, scores = fitted(
        seed, {"targets": targets, "until": until}, graph=data / "f1", targets=targets, **options
    )
    tested = targets[targets["split"] == "test"]
    name, score = (
        ("MAE", metrics.mean_absolute_error)
        if task == "position"
        else ("AUC", metrics.roc_auc_score)
    )
    both = {
        "khop": found["prediction" if task == "position" else "score_1"],
        "last ten": last_ten(data, task, tested, until),
    }
    return {f"{x} {name}": score(tested["label"], y) for x, y in both.items()} | scores


CASES = {x.__name__: x for x in (tolokers, published, amazon, facebook, bitcoin, college)}
CASES["movielens"] = functools.partial(movielens, False)
CASES["movielens-timed"] = functools.partial(movielens, True)
for task in ("dnf", "top3", "position"):
    CASES[f"{task}-frozen"] = functools.partial(formula_one, task, "2010-01-01")
    # Only those who raced after 2013 have a permanent number, so that column tells of the future.
    CASES[f"{task}-strict"] = functools.partial(CASES[f"{task}-frozen"], ignore="drivers.number")
    CASES[f"{task}-rolling"] = functools.partial(formula_one, task, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore", khop.errors.DGLWarning)
    for name in args.cases:
        means = pd.DataFrame([CASES[name](args.data, seed) for seed in range(args.seeds)]).mean()
        print(
            f"{name}:", ", ".join(f"{key} {value:.4g}" for key, value in means.items()), flush=True
        )


if __name__ == "__main__":
    main()
