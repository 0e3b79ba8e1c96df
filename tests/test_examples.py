"""Each example learns a generated graph. ``distributed_sage.py`` is run with the cluster tests."""

import pathlib
import re
import runpy
import sys

import pytest

from distributed.launching import PATIENT, run, torchrun

pytestmark = pytest.mark.slow
EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("command", "least"),
    [
        ("citations.py --dataset generated --model gcn --epochs 40", 0.7),
        ("citations.py --dataset generated --model gat --epochs 40", 0.7),
        ("citations.py --dataset generated --model sage --epochs 40", 0.7),
        ("gin.py --dataset generated --epochs 10", 0.7),
        ("rgcn_entities.py --dataset generated --epochs 30", 0.7),
        ("rgcn_links.py --dataset generated --steps 60 --batch-size 200", 0.15),
        ("link_prediction.py --dataset generated", 0.8),
        ("temporal.py", 0.8),
    ],
)
def test_an_example_learns(command, least):
    name, *arguments = command.split()
    assert runpy.run_path(str(EXAMPLES / name))["main"](arguments) > least


@PATIENT
def test_cooperating_ranks_learn(tmp_path):
    printed = torchrun(tmp_path, EXAMPLES / "cooperative.py", "--epochs=1")
    assert float(re.search(r"Test accuracy.*: (\S+)", printed)[1]) > 0.8


@PATIENT
def test_the_demo_goes_from_tables_to_predictions(tmp_path):
    printed = run([sys.executable, EXAMPLES / "demo.py", tmp_path / "demo", "--nodes=1800"])
    assert "generated" in printed and "on 2 rank(s)" in printed
    assert float(re.search(r"Test accuracy: (\S+)", printed)[1]) > 0.8
    assert len((tmp_path / "demo/predictions.csv").read_text().splitlines()) == 1801
