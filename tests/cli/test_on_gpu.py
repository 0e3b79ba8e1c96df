"""The command on a GPU, which samples for itself when the graph fits."""

import json
import pathlib

import pytest

from gpu.harness import counted_waits, gpu_path
from khop.training import resident
from khop.training.loop import Loop

SMALL = "--hidden 4 --fanout 2 --device cuda"
pytestmark = pytest.mark.slow


@pytest.fixture
def tiny(khop, tmp_path):
    edges = [f"{n},{(n * step + 1) % 40},{'ab'[n % 2]}\n" for n in range(40) for step in (3, 7)]
    (tmp_path / "edges.csv").write_text("from,to,kind\n" + "".join(edges))
    rows = [f"{n},{n % 5}.5,{'xy'[n % 2]}\n" for n in range(40)]
    (tmp_path / "nodes.csv").write_text("id,size,team\n" + "".join(rows))
    khop("import --edges edges.csv --nodes nodes.csv --label team --relation kind --out graph")


@pytest.mark.parametrize(
    ("options", "fits", "most"),
    [
        ("--model sage --batch-size 16", True, 2),
        ("--model gat --batch-size 16", True, 2),
        ("--model rgcn --batch-size 16 --embeddings", True, 2),
        ("--model sage --batch-size 16", False, 0),
        ("--task link --batch-size 40", True, 3),
    ],
)
def test_no_step_waits(khop, tiny, gpu, monkeypatch, options, fits, most):
    found, train_epoch = [], Loop._train_epoch

    def counted(loop, *args):
        with monkeypatch.context() as patch, counted_waits() as waits:
            patch.setattr(loop, "_catch_up", lambda: None)
            train_epoch(loop, *args)
        found.append((waits, len(loop._loader)))
        raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "_train_epoch", counted)
    monkeypatch.setattr(resident, "_MOST_SHARE", 0.3 * fits)
    khop(f"train graph {SMALL} {options} --out run", 130)
    ((waits, steps),) = found
    assert steps > 1 and not waits.training
    assert len(waits.loading) == most * steps, waits.loading


@pytest.mark.parametrize("options", ["--model gat", "--task link --model rgcn", "--task link"])
def test_sampling_there_changes_no_result(khop, people, monkeypatch, options):
    train = f"train graph {SMALL} --batch-size 400 {options}"
    with gpu_path(interpreted=False):
        khop(f"{train} --epochs 1 --out there")
        khop(f"{train} --epochs 2 --out there --resume")
        khop("predict there --device cuda --out predicted.csv --embeddings rows.csv")
        monkeypatch.setattr(resident, "_MOST_SHARE", 0)
        khop(f"{train} --epochs 2 --out here")
    there, here = (
        json.loads(pathlib.Path(x, "metrics.json").read_text()) for x in ("there", "here")
    )
    assert there["losses"] == pytest.approx(here["losses"], rel=1e-4)
    # Rounding may settle a near tie the other way.
    assert there["validation_scores"] == pytest.approx(here["validation_scores"], rel=0.05)
