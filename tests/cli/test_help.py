import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from khop import __version__

COMMANDS = ["import", "partition", "train", "predict", "explain", "info", "doctor", "compile"]
SCRIPT = shutil.which("khop", path=sysconfig.get_path("scripts"))


def imports_of(command, status):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return set(re.findall(r"^import time:.*\| +(\S+)$", result.stderr, re.MULTILINE))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ([SCRIPT, "--help"], 0),
        ([SCRIPT, "--version"], 0),
        ([SCRIPT, "import", "--help"], 0),
        ([SCRIPT, "import", "--edges=e.csv", "--label=y", "--out=absent"], 1),
        ([SCRIPT, "train", "graph"], 2),
        ([SCRIPT, "train", "graph", "--out=absent", "--hidden=0"], 1),
        ([sys.executable, "-m", "khop", "train", "-h"], 0),
        ([sys.executable, "-Bmkhop", "mistake"], 2),
    ],
)
def test_help_and_usage_errors_import_nothing_heavy(command, status):
    loaded = imports_of(command, status)
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "numba", "pyarrow", "scipy"}


@pytest.mark.slow
def test_another_program_run_as_a_module_gets_the_whole_library(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/__init__.py").write_text("from khop import graph")
    (tmp_path / "other/__main__.py").touch()
    subprocess.run([sys.executable, "-m", "other", "khop"], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_a_script_that_is_called_khop_finds_every_name(tmp_path):
    (tmp_path / "khop").write_text(
        "import khop\n"
        "assert khop.batch([khop.graph(([0], [1]))] * 2).num_nodes() == 4\n"
        "assert not hasattr(khop, 'absent') and not hasattr(khop, 'nn.absent')\n"
        "from khop import *\n"
        "assert function.sum and khop.nn.GraphConv and DGLError is khop.errors.DGLError\n"
    )
    subprocess.run([sys.executable, "khop"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("columns", ["50", "80"])
def test_each_summary_is_a_whole_sentence(khop, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    listing = khop("--help").out.partition("Commands:")[2]
    summaries = dict(re.findall(r"^  (\w+) +(.*(?:\n {4,}.*)*)", listing, re.MULTILINE))
    assert list(summaries) == COMMANDS
    for command, summary in summaries.items():
        sentence = " ".join(summary.split())
        assert re.search(r"\w\.$", sentence)
        assert sentence in " ".join(khop(f"{command} --help").out.split())


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_placeholder(khop, command):
    printed = khop(f"{command} --help").out.replace("[ARGS]...", "")
    assert printed.startswith(f"Usage: khop {command}")
    assert not re.search(r"[{}]|<\S+>|x[<>]=|\.\.\.|\bNone\b|``", printed)


def test_help_names_values_choices_and_defaults(khop):
    printed = " ".join(khop("partition --help").out.split())
    assert "[OPTIONS] GRAPH" in printed and "--parts K How many parts. Required." in printed
    assert "--method auto|metis|stream" in printed and "By default auto." in printed


def test_the_version(khop):
    assert khop("--version").out == f"khop {__version__}\n"
    assert "--version" in khop("--help").out
