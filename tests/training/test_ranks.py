"""Every task with several ranks, stopped and resumed."""

import signal
import subprocess
import sys

import pytest

import khop
from distributed.launching import PATIENT
from khop.training import boosting, loop

pytestmark = [PATIENT, pytest.mark.slow]
SCRIPT = """
import os, khop
for name in ("price", "alike"):
    options = dict(label=name, out=f"{name}-run", hidden=8, embeddings=True, resume=True)
    khop.fit(name, epochs=1, **options)
    os.remove(f"{name}-run/trees.safetensors")
    khop.fit(name, epochs=2, ranks=2, cooperative=name == "alike", **options)
khop.fit("tags", label="tags", out="tags-run", epochs=2, ranks=2, cooperative=True, batch_size=64)
"""


def test_a_script_without_a_guard_trains_on_two_ranks(tables, tmp_path):
    for name in ("price", "alike", "tags"):
        khop.tables.import_tables(
            tmp_path / "whole", *map(tables(name).get, ("edges", "nodes")), overwrite=True
        )
        khop.tables.partition_folder(tmp_path / "whole", 2, tmp_path / name)
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=400)
    for name in ("price", "alike", "tags"):
        metrics = khop.load(tmp_path / f"{name}-run").metrics
        key, scores = f"test_{metrics['metric']}", metrics["candidates"]
        assert (metrics["ranks"], metrics["epochs"]) == (2, 2) and metrics["losses"][1] < metrics[
            "losses"
        ][0]
        assert scores["trees"][key] < 2 if name == "price" else scores["trees"][key] > 0.95


@pytest.mark.parametrize(
    ("name", "options"), [("price", {}), ("fee", {"batch_size": 64}), ("tags", {})]
)
def test_interrupted_runs_end_as_unbroken_ones(fit, tmp_path, monkeypatch, name, options):
    def interrupted(function, count):
        calls = iter(range(10**6))

        def call(*arguments):
            if next(calls) == count:
                signal.raise_signal(signal.SIGINT)
            return function(*arguments)

        return call

    expected = fit(name, **options).predict()
    monkeypatch.setattr(loop.Loop, "_step", interrupted(loop.Loop._step, 10))
    monkeypatch.setattr(boosting.Boosters, "_fit", interrupted(boosting.Boosters._fit, 0))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(name, out=tmp_path, resume=True, **options)
        assert khop.load(tmp_path).metrics is None
    assert fit(name, out=tmp_path, resume=True, **options).predict().equals(expected)
    assert len(list((tmp_path / "tables").iterdir())) == 1
