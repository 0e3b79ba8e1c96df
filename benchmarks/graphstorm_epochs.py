"""Train GraphStorm's three kinds of task on a generated graph; print epoch times and scores.

    python benchmarks/graphstorm_epochs.py FOLDER [--ranks 2] [--epochs 4] [--score] [--tasks node]

It uses whichever ``dgl`` and ``graphstorm`` the interpreter has. The first run builds the graph in
FOLDER with gconstruct, and later ones reuse it.
"""

import argparse
import json
import os
import pathlib
import re
import statistics
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

SIZES = {"user": 20_000, "item": 10_000, "tag": 500}
GROUPS, WIDTH, RATINGS, TAGGINGS = 10, 32, 100_000, 20_000
RATES = ["user,rates,item"]

SHARED = {
    "backend": "gloo",
    "node_feat_name": [f"{ntype}:feat" for ntype in SIZES],
    "model_encoder_type": "rgcn",
    "num_layers": 2,
    "fanout": "10,10",
    "hidden_size": 64,
    "batch_size": 512,
    "lr": 0.01,
    "use_mini_batch_infer": True,
    # DGL 2.1's DistGraph ignores exclusion, so with it the two would do different work.
    "exclude_training_targets": False,
}
# Each task's module, the name of its section, and its settings.
TASKS = {
    "node": (
        "gsgnn_np.gsgnn_np",
        "node_classification",
        {"target_ntype": "item", "label_field": "label", "num_classes": GROUPS},
    ),
    "edge": (
        "gsgnn_ep.gsgnn_ep",
        "edge_regression",
        {"target_etype": RATES, "label_field": "stars", "remove_target_edge_type": False},
    ),
    "link": (
        "gsgnn_lp.gsgnn_lp",
        "link_prediction",
        {
            "train_etype": RATES,
            "eval_etype": RATES,
            "train_negative_sampler": "joint",
            "num_negative_edges": 16,
            "num_negative_edges_eval": 100,
            "lp_decoder_type": "dot_product",
            "lp_loss_func": "contrastive",
            "contrastive_loss_temperature": 0.2,
        },
    ),
}


def generate():
    """Return the columns of each node type and relation. Node i is in group i % GROUPS."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(GROUPS, WIDTH))

    def nodes(ntype, noise):
        ids = np.arange(SIZES[ntype])
        feat = centres[ids % GROUPS] / noise + rng.normal(size=(len(ids), WIDTH))
        return {"id": ids, "feat": list(feat.astype("f4"))}

    def edges(src_type, dst_type, count):
        src, dst = (rng.integers(SIZES[ntype], size=count) for ntype in (src_type, dst_type))
        in_group = dst - dst % GROUPS + src % GROUPS
        return {"src": src, "dst": np.where(rng.random(count) < 0.8, in_group, dst)}

    rates = edges("user", "item", RATINGS)
    stars = 1 + 0.4 * (rates["dst"] % GROUPS) + 0.3 * rng.normal(size=RATINGS)
    return {
        "user": nodes("user", 3),
        "item": {**nodes("item", 6), "label": np.arange(SIZES["item"]) % GROUPS},
        "tag": nodes("tag", 3),
        # GraphStorm predicts a column, against which a flat label would be broadcast.
        "rates": {**rates, "stars": list(stars.astype("f4")[:, None])},
        "has": edges("item", "tag", TAGGINGS),
    }


def build(parts, count):
    """Write the tables, and have gconstruct make ``count`` parts of them in ``parts``."""
    for name, columns in generate().items():
        pq.write_table(pa.table(columns), f"{name}.parquet")

    def table(name, **more):
        return {"format": {"name": "parquet"}, "files": [f"{name}.parquet"], **more}

    def label(column, task, split):
        return [{"label_col": column, "task_type": task, "split_pct": split}]

    features = [{"feature_col": "feat"}]
    nodes = {t: table(t, node_type=t, node_id_col="id", features=features) for t in SIZES}
    rates, has = (
        table(relation[1], relation=relation, source_id_col="src", dest_id_col="dst")
        for relation in (["user", "rates", "item"], ["item", "has", "tag"])
    )
    nodes["item"]["labels"] = label("label", "classification", [0.8, 0.1, 0.1])
    rates["labels"] = label("stars", "regression", [0.2, 0.02, 0.02])
    graph = {"version": "gconstruct-v0.1", "nodes": list(nodes.values()), "edges": [rates, has]}
    pathlib.Path("graph.json").write_text(json.dumps(graph))
    run(
        "graphstorm.gconstruct.construct_graph --conf-file graph.json --graph-name shop "
        f"--add-reverse-edges --num-parts {count} --output-dir {parts}"
    )


def train(task, parts, options):
    """Return the log of one task's training."""
    module, section, settings = TASKS[task]
    basic = {**SHARED, "num_epochs": options.epochs, "no_validation": not options.score}
    config = {"version": 1.0, "gsf": {"basic": basic, section: settings}}
    pathlib.Path(f"{task}.yaml").write_text(yaml.safe_dump(config))
    command = f"graphstorm.run.{module} --cf {task}.yaml --part-config {parts}/shop.json"
    if options.ranks == 1:
        return run(command)
    pathlib.Path("hosts.txt").write_text("127.0.0.1\n")
    return run(
        "torch.distributed.run --standalone --local-addr 127.0.0.1 "
        f"--nproc-per-node {options.ranks} -m {command} --ip-config hosts.txt"
    )


def run(command):
    """Run a module on one thread, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-m", *command.split()],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--ranks", type=int, default=1, help="above 1, needs khop")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--score", action="store_true", help="validate after each epoch")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    if options.epochs < 2:
        parser.error("--epochs must be at least 2, since the first is not counted")
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    parts = pathlib.Path(f"parts{options.ranks}")
    if not (parts / "shop.json").exists():
        build(parts, options.ranks)
    for task in options.tasks:
        log = train(task, parts, options)
        times = [float(text) for text in re.findall(r"Epoch \d+ take (\S+) seconds", log)]
        score = re.findall(r"best_test_score: (.*)", log) if options.score else []
        print(f"{task}: median {statistics.median(times[1:]):.2f} s after the first of", end=" ")
        print(times, *score, flush=True)


if __name__ == "__main__":
    main()
