"""``benchmarks/gpu.py`` runs from end to end, so that time on a card is not spent on its slips."""

import pathlib
import runpy

from gpu.harness import gpu_path

SCRIPT = pathlib.Path(__file__).parents[2] / "benchmarks" / "gpu.py"


def test_at_a_tiny_size(capsys, tmp_path):
    script, tests = runpy.run_path(str(SCRIPT)), []
    for name, outcome in (("passing", True), ("failing", False)):
        tests.append(tmp_path / f"test_{name}.py")
        tests[-1].write_text(f"def test_it():\n    assert {outcome}\n")
    with gpu_path(interpreted=False):
        sizes = ["--nodes", "30", "--edges", "90", "--steps", "2"]
        status = script["main"]([*sizes, "--tests", *map(str, tests)])
    out = capsys.readouterr().out
    assert status == 1 and "1 passed" in out and "1 failed" in out
    assert out.count(" step") == 8 and out.count("captured") == 2 and "GATv2" in out
    assert all(file.is_file() for file in script["gpu_test_files"]())
