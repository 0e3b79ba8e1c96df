import gc
import mmap
import os
import pathlib
import subprocess
import sys

import pytest
import torch

import khop
from khop.runtime import segments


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


@pytest.mark.parametrize("length", [25, 26, 300])
def test_it_keeps_to_what_macos_allows(name, length, monkeypatch):
    system = pytest.importorskip("_posixshmem")
    shm_open, map_memory = system.shm_open, mmap.mmap

    def open_short(path, *args, **kwargs):
        assert len(os.fsencode(path)) <= 31
        return shm_open(path, *args, **kwargs)

    def map_exactly(descriptor, size, **kwargs):
        assert size
        return map_memory(descriptor, size, **kwargs)

    monkeypatch.setattr(system, "shm_open", open_short)
    monkeypatch.setattr(mmap, "mmap", map_exactly)
    names = [name.ljust(length - 1, "x") + end for end in "12"]
    owners = [khop.graph(([0], [int(one[-1])])).shared_memory(one) for one in names]
    assert [khop.hetero_from_shared_memory(one).num_nodes() for one in names] == [2, 3]
    del owners
    gc.collect()
    with pytest.raises(khop.DGLError, match=names[0]):
        khop.hetero_from_shared_memory(names[0])


def test_format_1_is_read_and_checked(name):
    stored = pathlib.Path(__file__).with_name("shared-1.bin").read_bytes()
    memory = segments.create(name, len(stored))
    memory[:] = stored
    assert khop.hetero_from_shared_memory(name).edges()[1].tolist() == [1, 2]
    memory[-64:] = b"\x7f" * 64
    with pytest.raises(khop.DGLError, match="below 3"):
        khop.hetero_from_shared_memory(name)
