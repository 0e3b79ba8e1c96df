"""Training and predicting with several processes."""

import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

import psutil
import pyarrow.parquet as pq
import pytest

from distributed.commands import run_commands
from distributed.launching import ENVIRONMENT, PATIENT, run_ranks, torchrun

pytestmark = [PATIENT, pytest.mark.slow]
PROGRESS = ("Starting", "Preparing", "Epoch")


def test_ctrl_c_leaves_a_run_that_cooperating_ranks_resume_under_torchrun(khop, people, tmp_path):
    khop("partition graph --parts 2 --out parts")
    train = ["train", "parts", "--task=link", "--out=run", "--batch-size=128", "--patience=999"]
    with subprocess.Popen(
        [sys.executable, "-m", "khop", *train, "--ranks=3", "--epochs=999"],
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert any(line.startswith("Epoch 2") for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        printed, errors = process.communicate()
    assert process.returncode == 130
    assert errors.endswith("--resume.\n") and errors.count("khop") == 1, errors
    epochs = 4 + printed.count("Epoch")
    options = ["--resume", "--cooperative", f"--epochs={epochs}"]
    assert "Resuming after" in torchrun(tmp_path / "logs", "-m", "khop", *train, *options)
    metrics = json.loads(pathlib.Path("run/metrics.json").read_text())
    assert (metrics["epochs"], metrics["ranks"]) == (epochs, 2) and metrics["test_mrr"] > 0.2


def test_a_killed_rank_is_named_in_one_line_and_a_second_run_is_refused(khop, people):
    train = ["train", "graph", "--out=run", "--patience=999"]
    with subprocess.Popen(
        [sys.executable, "-m", "khop", *train, "--ranks=3", "--epochs=999"],
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert any(line.startswith("Epoch 2") for line in process.stdout)
            assert "Another process is writing" in khop(" ".join([*train, "--overwrite"]), 1).err
            children = psutil.Process(process.pid).children()
            max(children, key=lambda child: (child.create_time(), child.pid)).kill()
            errors = process.communicate()[1]
        finally:
            process.kill()
    lines = [line for line in errors.splitlines() if not line.startswith(PROGRESS)]
    assert (process.returncode, len(lines)) == (1, 1), errors
    assert lines[0].startswith("khop: Rank 2 was killed by signal 9")
    assert "Resuming after" in khop(" ".join([*train, "--resume", "--epochs=1"])).out


def test_a_mistake_that_all_ranks_find_is_one_line(people):
    command = [
        sys.executable,
        "-m",
        "khop",
        "train",
        "graph",
        "--out=run",
        "--label=x",
        "--ranks=2",
    ]
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("khop: graph has no node column 'x'")
    assert result.stderr.count("\n") == 1


def test_ranks_with_only_slurms_variables_learn_what_torchruns_do(khop, people, tmp_path):
    train = ["-m", "khop", "train", "graph", "--model=sage", "--epochs=1", "--batch-size=64"]
    job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "1", "SLURM_JOB_ID": str(os.getpid())}
    tasks = [
        subprocess.Popen(
            [sys.executable, *train, "--out=srun"],
            env=os.environ | ENVIRONMENT | job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]
    assert [task.wait(600) for task in tasks] == [0, 0]
    torchrun(tmp_path, *train, "--out=torchrun")
    found = [pathlib.Path(run, "weights.safetensors").read_bytes() for run in ("srun", "torchrun")]
    assert found[0] == found[1]


@pytest.mark.parametrize(
    "task", ["--task=node", "--task=link --model=sage", "--label=kind --model=sage"]
)
def test_ranks_with_only_their_own_parts_predict_what_one_process_does(khop, people, task):
    khop("partition graph --parts 3 --out parts")
    for name, lacking in ("host0", "part1"), ("host1", "part[02]"):
        shutil.copytree("parts", name, ignore=shutil.ignore_patterns(lacking))
    khop(f"train graph {task} --epochs 1 --out run")
    flags = ["--out=all{0}.parquet --embeddings=rows{0}.parquet"]
    flags += ["--out=some{0}.parquet --id=p7 --id=007"] * (task == "--task=node")
    for own in flags:
        khop(f"predict run --graph parts {own.format(1)}")
    run_ranks(2, run_commands, [f"predict run --graph=hostRANK {own.format(2)}" for own in flags])
    for path in pathlib.Path().glob("*1.parquet"):
        wanted, found = (pq.read_table(x).to_pydict() for x in (path, f"{path.stem[:-1]}2.parquet"))
        assert list(found) == list(wanted)
        for name, column in wanted.items():
            assert found[name] == pytest.approx(column, abs=1e-4), name
