"""Training and predicting in one process."""

import csv
import json
import pathlib
import shutil
import signal

import pyarrow.parquet
import pytest
import safetensors.torch
import torch

from khop.partition import incident, pieces
from khop.training import kept, labelled, labels, layerwise, loop, network, recipe, view
from khop.training.ranking import mixture
from khop.training.splits import TEST
from khop.training.tasks import LinkTask, link_scores, links


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def metrics_of(run):
    return json.loads(pathlib.Path(run, "metrics.json").read_text())


@pytest.mark.parametrize("model", ["sage", "gat", "rgcn"])
def test_classes_are_predicted_under_the_users_names(khop, people, model):
    printed = khop(f"train graph --out run --model {model} --epochs 3").out
    assert "height, tall, name" in printed and "kind of its edges" in printed
    khop("predict run --out found.parquet --embeddings vectors.parquet")
    found = pyarrow.parquet.read_table("found.parquet").to_pylist()
    assert [row["id"] for row in found] == people.ids
    assert (
        sum(row["prediction"] == team for row, team in zip(found, people.teams, strict=True)) > 250
    )
    assert [row["split"] == "unlabelled" for row in found] == [n % 7 == 0 for n in range(300)]
    tested = [row["prediction"] == row["label"] for row in found if row["split"] == "test"]
    assert metrics_of("run")["test_accuracy"] == pytest.approx(sum(tested) / len(tested))
    assert all(row["score"] == row[f"score_{row['prediction']}"] for row in found)
    assert pyarrow.parquet.read_table("vectors.parquet").shape == (300, 65)
    assert pathlib.Path("run/curves.png").read_bytes().startswith(b"\x89PNG")
    assert "test_accuracy" in khop("info run").out


def test_formulas_stay_text_in_csv_unless_asked(khop, people):
    khop("train graph --out run --epochs 1")
    for command in ("safe.csv", "raw.csv --raw-text", "exact.parquet"):
        khop(f"predict run --out {command}")
    safe, raw = rows_of("safe.csv"), rows_of("raw.csv")
    assert [row["id"] for row in safe[:5]] == ["'=cmd()", "007", "7", "'@home", "-5"]
    assert {row["label"] for row in safe} == {"'=red", "blue", "-1", ""}
    assert [row["id"] for row in raw] == people.ids
    exact = pyarrow.parquet.read_table("exact.parquet")["score"].to_pylist()
    assert torch.tensor([float(row["score"]) for row in safe]).equal(torch.tensor(exact))


def test_new_links_are_predicted_also_from_another_partition(khop, people):
    khop("partition graph --parts 3 --out parts")
    khop("train parts --task link --model rgcn --out run --epochs 3")
    # Guessing scores 0.02.
    assert metrics_of("run")["test_mrr"] > 0.2
    khop("predict run --out top.csv --top 2 --raw-text")
    top = rows_of("top.csv")
    pairs = [(row["source"], row["target"]) for row in top]
    assert [source for source, _ in pairs[::2]] == people.ids
    assert not people.links & set(pairs) and all(source != target for source, target in pairs)
    group = {name: place % 30 for place, name in enumerate(people.ids)}
    assert sum(group[source] == group[target] for source, target in pairs) > 400
    khop("predict run --graph graph --pairs top.csv --out again.csv")
    again = [float(row["score"]) for row in rows_of("again.csv")]
    assert again == pytest.approx([float(row["score"]) for row in top], abs=1e-3)


def test_no_block_holds_a_link_that_is_predicted_or_held_out(khop, people, monkeypatch):
    losses, seen = LinkTask.losses, []

    def checked(task, model, batch):
        _, pairs, _, blocks = batch
        hidden = torch.stack([pairs.ndata["_ID"][end] for end in pairs.edges()], 1).tolist()
        hidden += torch.cat(list(task.view.messages.held_out.values())).tolist()
        for block in blocks:
            src, dst = block.edges()
            ends = torch.stack([block.srcdata["_ID"][src], block.dstdata["_ID"][dst]], 1).tolist()
            seen.append({*map(frozenset, ends)} & {*map(frozenset, hidden)})
        return losses(task, model, batch)

    monkeypatch.setattr(LinkTask, "losses", checked)
    khop("train graph --task link --model rgcn --fanout 100 --out run --epochs 1")
    assert len(seen) > 20 and not any(seen)


def test_the_mrr_is_that_of_the_scores(khop, people, monkeypatch):
    outcomes, expected = LinkTask.outcomes, []

    def checked(task, model, split):
        if split == TEST:
            leaving, entering = model.head.both_ends(model.represent(task.view)(torch.arange(300)))
            for src, dst in task.view.messages.held_out[TEST].tolist():
                scores, name = entering @ leaving[src], people.ids[src]
                is_rival = [to != name and (name, to) not in people.links for to in people.ids]
                expected.append(1 / (1 + int((scores[is_rival] > scores[dst]).sum())))
        return outcomes(task, model, split)

    monkeypatch.setattr(LinkTask, "outcomes", checked)
    khop("train graph --task link --model sage --out run --epochs 1")
    assert metrics_of("run")["test_mrr"] == pytest.approx(sum(expected) / len(expected))


def test_an_interrupted_run_ends_as_an_unbroken_one(khop, people, monkeypatch):
    command = "train graph --embeddings --epochs 2 --batch-size 32 --out"
    khop(f"{command} whole")
    step, steps = loop.Loop._step, iter(range(100))

    def interrupted(*arguments):
        if next(steps) == 7:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(loop.Loop, "_step", interrupted)
    assert "--resume" in khop(f"{command} broken", 130).err
    assert "unfinished" in khop("info broken").out
    khop(f"{command} broken --resume")
    assert metrics_of("broken")["losses"] == metrics_of("whole")["losses"]
    weights = [
        safetensors.torch.load_file(f"{run}/weights.safetensors") for run in ("whole", "broken")
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    khop("train graph --out broken --resume --epochs 3")
    assert metrics_of("broken")["epochs"] == 3


def test_training_stops_early(khop, people):
    khop("train graph --out run --patience 2 --batch-size 64")
    metrics = metrics_of("run")
    assert metrics["epochs"] == metrics["best_epoch"] + 2 < 50


def test_nothing_is_overwritten_unasked(khop, people):
    khop("train graph --out run --epochs 1")
    khop("predict run --out found.csv")
    before = pathlib.Path("run/weights.safetensors").read_bytes()
    assert "--overwrite" in khop("train graph --out run", 1).err
    assert "--overwrite" in khop("predict run --out found.csv", 1).err
    assert "--overwrite" in khop("import --edges edges.csv --out graph", 1).err
    assert "colour" in khop("train graph --out run --overwrite --label colour", 1).err
    assert "--model auto" in khop("train graph --out run --resume --model gat", 1).err
    khop("import --edges edges.csv --out other")
    assert "not hold the graph" in khop("train other --out run --resume", 1).err
    assert pathlib.Path("run/weights.safetensors").read_bytes() == before
    pathlib.Path("run/run.json").unlink()
    assert "not from a run" in khop("train graph --out run --overwrite", 1).err


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("train nodes.csv --out run", 1, "khop import"),
        ("train graph --out nodes.csv", 1, "is a file"),
        ("train graph --out run --model gcn", 2, "gcn"),
        ("train graph --out run --epochs 0", 1, "--epochs"),
        ("train graph --out run --label name", 1, "ids, text or amounts"),
        ("train graph --out run --task link --label team", 1, "node task"),
        ("train graph --out run --use team", 1, "the label"),
        ("train graph", 2, "--out"),
        ("predict graph --out found.csv", 1, "not a run"),
    ],
)
def test_a_mistake_is_one_line(khop, people, command, status, cause):
    assert cause in khop(command, status).err
    assert not pathlib.Path("run").exists()


def test_a_run_of_version_1_predicts_and_resumes(khop, tmp_path):
    shutil.copytree(pathlib.Path(__file__).with_name("run_v1"), tmp_path, dirs_exist_ok=True)
    khop("predict run --out found.csv")
    for found, expected in zip(rows_of("found.csv"), rows_of("expected.csv"), strict=True):
        assert (found["id"], found["split"]) == (expected["id"], expected["split"])
        assert float(found["score_odd"]) == pytest.approx(float(expected["score_odd"]), abs=1e-4)
    khop("train graph --out run --resume --epochs 2")
    khop("predict run --out again.csv")
    assert rows_of("again.csv") == rows_of("found.csv")
    khop("train graph --out run --resume --epochs 3")
    assert metrics_of("run")["epochs"] == 3


@pytest.mark.parametrize("task", ["node", "link"])
def test_work_in_small_pieces_gives_the_same_answers(khop, people, monkeypatch, task):
    def answers(run):
        khop(f"train graph --task {task} --model sage --out {run} --epochs 1")
        khop(f"predict {run} --out {run}.parquet --embeddings {run}-rows.parquet")
        files = (f"{run}.parquet", f"{run}-rows.parquet")
        return [column for file in files for column in pyarrow.parquet.read_table(file).columns]

    whole = answers("whole")
    for module in (labelled, link_scores, links):
        monkeypatch.setattr(module, "PIECE_ROWS", 17)
    for module in (view, network):
        monkeypatch.setattr(module, "_PIECE_ROWS", 17)
    monkeypatch.setattr(view, "_MOST_WHOLE_EDGES", 0)
    for name, value in ("_BATCH_EDGES", 99), ("_ENCODED_ROWS", 17), ("_MOST_SHARE", 0):
        monkeypatch.setattr(layerwise, name, value)
    for module in (pieces, incident):
        monkeypatch.setattr(module, "PIECE_ITEMS", 50)
    shutil.rmtree(f"graph/{kept.FOLDER}")
    monkeypatch.setattr(mixture, "_PIECE_SCORES", 5000)
    for found, wanted in zip(answers("pieces"), whole, strict=True):
        assert found.to_pylist() == pytest.approx(wanted.to_pylist(), abs=1e-4)
    scores = {key: value for key, value in metrics_of("whole").items() if key.startswith("test")}
    assert scores and {key: metrics_of("pieces")[key] for key in scores} == pytest.approx(scores)


@pytest.mark.parametrize("model", ["gat", "rgcn", "auto"])
def test_parts_that_stay_in_their_files_give_the_answers_for_listed_nodes(
    khop, people, monkeypatch, model
):
    khop(f"train graph --model {model} --out run --epochs 1 --batch-size 64")
    khop("predict run --out all.csv --raw-text")
    khop("partition graph --parts 3 --out parts")
    asked = [*people.ids[17::-1], "007"]
    pathlib.Path("ids.csv").write_text("\n".join(["id", *asked]))
    monkeypatch.setattr(view, "_MOST_WHOLE_EDGES", 0)
    monkeypatch.setattr(layerwise, "_MOST_SHARE", 0)
    khop("predict run --graph parts --ids ids.csv --out some.csv --raw-text")
    whole, found = {row["id"]: row for row in rows_of("all.csv")}, rows_of("some.csv")
    assert [row["id"] for row in found] == asked
    wanted = [float(whole[name]["score_blue"]) for name in asked]
    assert [float(row["score_blue"]) for row in found] == pytest.approx(wanted, abs=1e-4)


def test_edge_ids_that_need_64_bits_change_no_prediction(khop, people, monkeypatch):
    def predicted(name):
        khop(f"import --edges edges.csv --nodes nodes.csv --label team --out {name}")
        khop(f"partition {name} --parts 3 --method stream --out {name}-parts")
        khop(f"train {name}-parts --model sage --epochs 1 --batch-size 64 --out {name}-run")
        khop(f"predict {name}-run --out {name}.csv")
        return [float(row["score_blue"]) for row in rows_of(f"{name}.csv")]

    usual = predicted("narrow")
    # The graph's 1,200 edges are past this limit, but its nodes and a part's edges are not.
    monkeypatch.setattr("khop.structure.ids.INT32_MAX", 1000)
    assert predicted("wide") == pytest.approx(usual, abs=1e-4)


@pytest.mark.parametrize(
    "command",
    [
        "import --edges edges.csv --out more",
        "partition graph --parts 2 --out more",
        "train graph --out more",
    ],
)
def test_a_disk_without_room_is_refused_before_the_work(khop, people, monkeypatch, command):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "Make room" in khop(command, 1).err
    assert not list(pathlib.Path().glob("more/**/*.npy"))


def test_large_runs_leave_out_class_scores_and_hold_out_fewer_links(khop, people, monkeypatch):
    monkeypatch.setattr(labels, "MOST_SCORED", 2)
    khop("train graph --out classes --epochs 1 --model sage")
    khop("predict classes --out found.csv")
    found = rows_of("found.csv")
    assert list(found[0]) == ["id", "prediction", "score", "label", "split"]
    tested = [row["prediction"] == row["label"] for row in found if row["split"] == "test"]
    assert metrics_of("classes")["test_accuracy"] == pytest.approx(sum(tested) / len(tested))
    khop("train graph --task link --out small --epochs 1 --batch-size 999")
    monkeypatch.setattr(recipe, "_FULL_SHARE_EDGES", 300)
    shutil.rmtree(f"graph/{kept.FOLDER}")
    khop("train graph --task link --out large --epochs 1 --batch-size 999")
    small, large = (metrics_of(run)["split_sizes"]["test"] for run in ("small", "large"))
    assert 0 < large < small / 2


def test_a_prediction_is_explained_as_a_table_and_a_picture(khop, people):
    khop("train graph --out run --epochs 1 --model sage")
    printed = khop("explain run =cmd() --out why.csv --top 3").out
    assert "=cmd(): what adds to the probability of" in printed
    assert {row["kind"] for row in rows_of("why.csv")} >= {"neighbour"}
    assert pathlib.Path("run/explanation.png").read_bytes().startswith(b"\x89PNG")
    assert "no node 'nobody'" in khop("explain run nobody", 1).err
    assert "one id" in khop("explain run 007 7", 1).err
    khop("predict run --out one.csv --id 007")
    assert [row["id"] for row in rows_of("one.csv")] == ["007"]


@pytest.mark.slow
def test_a_folder_of_tables_gives_a_forecast(khop):
    pathlib.Path("shop").mkdir()
    days = [f"{day % 28 + 1:02}.{day // 28 + 1:02}.2024" for day in range(280)]
    orders = [f"{at % 7 * (at % 3)},2024-{x[3:5]}-{x[:2]}\n" for at, x in enumerate(days)]
    pathlib.Path("shop/users.csv").write_text(
        "id,age\n" + "".join(f"{n},{n}.5\n" for n in range(20))
    )
    pathlib.Path("shop/orders.csv").write_text("user_id,placed\n" + "".join(orders))
    pathlib.Path("asked.csv").write_text(f"ID;Wann\n19.0;{days[200]}\n0.0;{days[200]}\n")
    khop("import shop --out db")
    khop("train db --of users --label count(orders) --days 30 --model trees --out run")
    khop("predict run --targets asked.csv --at wann --time-format %d.%m.%Y --out found.csv")
    idle, busy = rows_of("found.csv")
    assert (idle["id"], idle["label"], busy["time"][:10]) == ("19", "0", "2024-08-05")
    assert float(busy["prediction"]) > 5 > 1 > float(idle["prediction"])
    assert "orders via user_id" in khop("explain run 0 --at 2024-08-05").out
