import json
import pathlib
import re
import runpy
import sys

import pytest

import khop
from distributed.launching import PATIENT, PROGRAMS, run, torchrun
from partitioned import plain_graph, write_parts

pytestmark = PATIENT
EXAMPLE = pathlib.Path(__file__).parents[2] / "examples" / "distributed_sage.py"


def check_reports(printed, config, twin, size):
    reports = sorted(json.loads(text) for text in re.findall(r"report (\[.*?\])", printed))
    book = khop.partition.load_partition_book(config, 0)[0]
    shares = twin.ndata["train_mask"].nonzero()[:, 0].tensor_split(size)
    expected = [
        [rank, 3, len(share), int((book.nid2partid(share) == rank).sum())]
        for rank, share in enumerate(shares)
    ]
    assert [report[:4] for report in reports] == expected
    assert min(report[4] for report in reports) > 0.85


@pytest.mark.parametrize("program", ["of_today", "of_2020"])
def test_standalone(tmp_path, monkeypatch, capsys, program):
    config, twin = write_parts(plain_graph(), "plain", 1, tmp_path)
    monkeypatch.syspath_prepend(PROGRAMS)
    runpy.run_path(PROGRAMS / f"{program}.py")["main"](mode="standalone", config=str(config))
    check_reports(capsys.readouterr().out, config, twin, 1)


@pytest.mark.slow
def test_todays_program_under_torchrun(tmp_path):
    config, twin = write_parts(plain_graph(), "plain", 2, tmp_path)
    printed = torchrun(tmp_path, PROGRAMS / "of_today.py", config, "cluster", KHOP_SHARE_PARTS="0")
    check_reports(printed, config, twin, 2)


@pytest.mark.slow
def test_a_program_of_2020_under_torchrun(tmp_path):
    config, twin = write_parts(plain_graph(), "plain", 2, tmp_path)
    printed = torchrun(tmp_path, PROGRAMS / "of_2020.py", "cluster", DGL_CONF_PATH=str(config))
    check_reports(printed, config, twin, 2)


@pytest.mark.slow
def test_the_example_learns_a_generated_graph():
    printed = run([sys.executable, EXAMPLE, "--epochs=1"])
    assert "A generated graph" in printed
    # Guessing scores 1/8.
    assert float(re.search(r"Test accuracy: (\S+)", printed)[1]) > 0.5
