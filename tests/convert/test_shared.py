import gc
import os
import pathlib
import subprocess
import sys

import pytest
import torch

import khop
from khop.convert import shared


@pytest.fixture
def name():
    return f"test-{os.getpid()}"


@pytest.mark.slow
def test_another_process_reads_it_and_leaves_it(name):
    g = khop.heterograph({("a", "r", "b"): ([1, 0], [2, 2]), ("b", "s", "a"): []}).int()
    owner = g.shared_memory(name, ["csc"])
    code = f"import khop; print(khop.hetero_from_shared_memory({name!r}).num_edges('r'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"
    opened = khop.hetero_from_shared_memory(name)
    assert (opened.formats()["created"], opened.idtype) == (["csc"], torch.int32)
    del owner
    gc.collect()
    assert opened.edges(etype="r")[0].tolist() == [1, 0]
    with pytest.raises(khop.DGLError, match=name):
        khop.hetero_from_shared_memory(name)


def test_a_newer_graph_takes_the_name(name):
    graphs = [khop.graph(([0], [last])).shared_memory(name) for last in (1, 2)]
    assert graphs.pop(0).edges()[1].tolist() == [1]
    gc.collect()
    assert khop.hetero_from_shared_memory(name).num_nodes() == 3


def test_format_1_is_read_and_checked(name):
    stored = pathlib.Path(__file__).with_name("shared-1.bin").read_bytes()
    memory = shared._create(shared._segment_name(name), len(stored))
    memory[:] = stored
    assert khop.hetero_from_shared_memory(name).edges()[1].tolist() == [1, 2]
    memory[-64:] = b"\x7f" * 64
    with pytest.raises(khop.DGLError, match="below 3"):
        khop.hetero_from_shared_memory(name)
