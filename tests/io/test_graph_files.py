import pathlib
import struct
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import khop
from edge_lists import edge_lists
from io_samples import LABELS, described, graphs
from khop import DGLError, io

FILES = pathlib.Path(__file__).parent / "files"
SAMPLE = (FILES / "dgl-2.1.0.bin").read_bytes()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "graphs.bin"


@pytest.mark.parametrize("version", ["1.0.1", "2.1.0"])
def test_files_that_dgl_wrote_open(version):
    loaded, labels = io.load_graphs(FILES / f"dgl-{version}.bin")
    assert list(map(described, loaded)) == list(map(described, graphs()))
    assert loaded[2].formats() == {"created": ["csr"], "not created": []}
    for tensors in (labels, io.load_tensors(FILES / f"dgl-{version}.tensors")):
        torch.testing.assert_close(tensors, LABELS)


def test_the_first_format_version_opens_with_a_warning():
    with pytest.warns(khop.DGLWarning, match="first format"):
        (g,), labels = io.load_graphs(FILES / "version-1.bin", [1])
    assert (g.ntypes, [ids.tolist() for ids in g.edges()]) == (["_U"], [[2, 0], [1, 2]])
    assert (g.ndata["x"].tolist(), labels["y"].tolist()) == ([0, 1, 2], [4, 5])


@given(edge_lists(), st.sets(st.sampled_from(["coo", "csr", "csc"])), st.booleans())
def test_graphs_round_trip_in_any_formats(path, drawn, formats, narrow):
    edges, num_src, num_dst = drawn
    counts, idtype = {"a": num_src, "b": num_dst}, torch.int32 if narrow else torch.int64
    g = khop.heterograph({("a", "r", "b"): edges}, counts, idtype)
    g.edata["w"], g.srcdata["x"] = torch.randn(3, len(edges)).T.bfloat16(), torch.ones(num_src, 0)
    io.save_graphs(path, g, {"scalar": torch.tensor(2.0)}, formats)
    (loaded,), labels = io.load_graphs(path)
    assert set(loaded.formats()["created"]) == (formats or {"coo"})
    assert described(loaded) == described(g)
    assert labels["scalar"].shape == ()


def test_a_subset_is_read_without_the_rest(path):
    io.save_graphs(path, graphs(), LABELS)
    path.write_bytes(path.read_bytes().replace(struct.pack("<Q", 0xDD589FBE35224ABF), bytes(8), 1))
    loaded, _ = io.load_graphs(path, [2, 1, 2])
    assert list(map(described, loaded)) == [described(graphs()[i]) for i in (2, 1, 2)]
    torch.testing.assert_close(io.load_labels(path), LABELS)
    with pytest.raises(DGLError, match="graphs.bin.*expected a graph"):
        io.load_graphs(path)
    with pytest.raises(DGLError, match="idx_list.*below 3"):
        io.load_graphs(path, [3])


@given(st.integers(0, len(SAMPLE) - 1))
def test_a_truncated_file_is_refused(path, length):
    path.write_bytes(SAMPLE[:length])
    with pytest.raises(DGLError, match="Cannot read"):
        io.load_graphs(path)


@settings(max_examples=600)
@given(
    st.integers(4096, len(SAMPLE) - 8) | st.integers(0, 31),
    st.binary(min_size=1, max_size=1)
    | st.sampled_from([struct.pack("<q", n) for n in (-1, 2**40)]),
)
def test_a_damaged_file_is_refused_or_gives_usable_graphs(path, place, damage):
    path.write_bytes(SAMPLE[:place] + damage + SAMPLE[place + len(damage) :])
    try:
        loaded, _ = io.load_graphs(path)
    except DGLError as error:
        assert "Cannot read" in str(error)
        return
    for g in loaded:
        for etype in g.canonical_etypes:
            src, dst = g.adj_tensors("coo", etype)
            assert g.has_nodes(src, etype[0]).all() and g.has_nodes(dst, etype[2]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([khop.create_block(([0], [0]))],), "DGLBlock"),
        ((graphs(), {"y": [1, 2]}), "must be a tensor"),
        ((graphs(), {"y": torch.ones(1) * 1j}), "complex"),
        ((graphs(), {1: torch.ones(1)}), "strings"),
        ((graphs(), None, "coo"), "allows only"),
    ],
)
def test_a_refused_write_leaves_the_old_file_and_nothing_else(tmp_path, arguments, message):
    (tmp_path / "old.bin").write_bytes(SAMPLE)
    with pytest.raises(DGLError, match=message):
        io.save_graphs(tmp_path / "old.bin", *arguments)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [SAMPLE]


@pytest.mark.slow
def test_a_write_killed_halfway_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "old.bin").write_bytes(SAMPLE)
    program = (
        "import os, sys, khop, khop.io.stream as stream\n"
        "stream.Writer.text = lambda self, _: (self.file.flush(), os.kill(os.getpid(), 9))\n"
        "khop.save_graphs(sys.argv[1], khop.graph(([0], [1])))"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "old.bin"]).returncode == -9
    assert (tmp_path / "old.bin").read_bytes() == SAMPLE


def test_the_wrong_kind_of_file_is_named(tmp_path):
    io.save_tensors(tmp_path / "new" / "masks", {"mask": torch.tensor([True, False])})
    assert io.load_tensors(tmp_path / "new" / "masks")["mask"].tolist() == [1, 0]
    with pytest.raises(DGLError, match="not written by save_graphs"):
        io.load_graphs(tmp_path / "new" / "masks")
    with pytest.raises(DGLError, match="no such file"):
        io.load_tensors(tmp_path / "absent")


@pytest.mark.filterwarnings("ignore::khop.DGLWarning")
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("format_v1_2020.bin", (100, 3000, 9000)),
        ("minigc_cache_2020.bin", (16, 232, 1482)),
        ("tutorial_graphs_2021.dgl", (3, 13, 10)),
        ("zinc_motif_hetero_2021.bin", (154, 1098, 2128)),
        ("crystals_int32_2024.bin", (128, 2304, 28478)),
        ("lastfm_links_2025.bin", (1, 7624, 11124)),
    ],
)
def test_files_of_real_projects_open(real_data, name, counts):
    loaded, _ = io.load_graphs(real_data / "dgl_files" / name)
    nodes, edges = sum(g.num_nodes() for g in loaded), sum(g.num_edges() for g in loaded)
    assert (len(loaded), nodes, edges) == counts
