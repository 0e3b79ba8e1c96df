"""Clashes, a full disk and a loss that runs away."""

import os
import pathlib

import pytest

from mishaps import claimed_elsewhere, room_for

TRAIN = "train graph --out run --epochs 1"


def test_a_second_run_or_prediction_is_refused(khop, people):
    khop(TRAIN)
    manifest = pathlib.Path("run/run.json")
    before = manifest.read_bytes()
    for command, path in [
        (f"{TRAIN} --overwrite --hidden 8", manifest),
        (f"{TRAIN} --resume", manifest),
        ("predict run --out a.csv", pathlib.Path("a.csv")),
        ("predict run --out a.csv --embeddings b.csv", pathlib.Path("b.csv")),
    ]:
        with claimed_elsewhere(path):
            assert "Another process is writing" in khop(command, 1).err
    assert manifest.read_bytes() == before
    assert sorted(os.listdir()) == ["edges.csv", "graph", "nodes.csv", "run"]
    assert not [name for name in os.listdir("run") if name.startswith(".")]


@pytest.mark.parametrize("size", [2_000, 30_000])
def test_a_full_disk_is_one_line_and_the_run_goes_on_later(khop, people, size):
    with room_for(size):
        line = khop(TRAIN, 1).err
    assert (
        line.startswith("khop: Cannot write ")
        and ("run" in line or "graph" in line)
        and "Make room" in line
    )
    khop(f"{TRAIN} --resume")


def test_a_loss_that_runs_away_is_warned_of_once(khop, people):
    assert not khop(TRAIN).err.count("warning")
    printed = khop("train graph --out wild --epochs 2 --learning-rate 10").err
    assert printed.count("worse than guessing. Try a lower --learning-rate.") == 1
