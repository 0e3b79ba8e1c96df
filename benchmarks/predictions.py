"""``khop.fit`` with its defaults beside what a data scientist would write, on real data.

    python benchmarks/predictions.py DATA [tolokers published amazon facebook bitcoin]

DATA holds the folders tolokers, fraud_amazon_upu, musae_facebook and bitcoinotc. The references need
XGBoost, scikit-learn and pandas. They are fitted on all rows that are not test rows, and all scores
come from scikit-learn.
"""

import argparse
import time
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


def fitted(seed, **arguments):
    """Return a run's predictions for its test rows, its candidates' own scores, and its seconds."""
    start = time.perf_counter()
    run = khop.fit(**arguments, seed=seed, verbose=False)
    seconds, found, results = time.perf_counter() - start, run.predict().to_pandas(), run.metrics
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


CASES = {case.__name__: case for case in (tolokers, published, amazon, facebook, bitcoin)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.cases:
        means = pd.DataFrame([CASES[name](args.data, seed) for seed in range(args.seeds)]).mean()
        print(
            f"{name}:", ", ".join(f"{key} {value:.4g}" for key, value in means.items()), flush=True
        )


if __name__ == "__main__":
    main()
