import concurrent.futures
import errno
import io
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import khop
from khop import DGLError, data, graphbolt
from khop.distributed import save_checkpoint
from khop.io import claims
from khop.io.files import replacing
from khop.partition import partition_graph
from khop.tables import GraphFolder, import_tables, partition_folder
from mishaps import claimed_elsewhere, room_for

KILLED_IMPORT = """
import os, signal
from khop.partition.folder import FolderWriter
from khop.tables import import_tables
FolderWriter.commit = lambda _: os.kill(os.getpid(), signal.SIGTERM)
import_tables("out", "edges.csv")
"""


def ring():
    return khop.graph((torch.arange(5000), torch.arange(5000).roll(1)))


def save_with_torch(path):
    with replacing(path) as file:
        torch.save(torch.ones(5000), file)


def extract(folder):
    data.extract_archive("big.zip", folder)


FOLDERS = {
    "import": (lambda out: import_tables(out, "edges.csv", overwrite=True), "graph.json"),
    "partition": (lambda out: partition_folder("graph", 1, out, overwrite=True), "graph.json"),
    "partition_graph": (lambda out: partition_graph(ring(), "ring", 1, out), "ring.json"),
    "checkpoint": (lambda out: save_checkpoint(out, {"x": torch.ones(5000)}), "checkpoint.json"),
}
WRITERS = {name: write for name, (write, _) in FOLDERS.items()} | {
    "save_graphs": lambda out: khop.save_graphs(out, ring()),
    "torch.save": save_with_torch,
    "numpy": lambda out: graphbolt.numpy_save_aligned(f"{out}.npy", np.ones(5000)),
    "extract": extract,
}


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("a,b\n" + "".join(f"{n},{n + 1}\n" for n in range(5000)))
    import_tables("graph", "edges.csv")
    with zipfile.ZipFile("big.zip", "w") as archive:
        archive.writestr("zeros", bytes(20_000))


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_second_writer_of_a_folder_is_refused(name, tmp_path):
    write, manifest = FOLDERS[name]
    write("out")
    before = files_in(tmp_path)
    refusal = pytest.raises(DGLError, match=f"Another process is writing out.{manifest}")
    with claimed_elsewhere(tmp_path / "out" / manifest), refusal:
        write("out")
    assert files_in(tmp_path) == before
    write("out")


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_named_and_changes_nothing(name, is_first, tmp_path):
    if not is_first:
        WRITERS[name]("out")
    before = files_in(tmp_path)
    with room_for(8000), pytest.raises(DGLError, match=r"^Cannot write \S*out\S*: [\w ]*\. Make"):
        WRITERS[name]("out")
    assert files_in(tmp_path) == before


def test_writers_of_one_file_take_turns(tmp_path):
    def write(value):
        with replacing(tmp_path / "new" / "file") as file:
            for _ in range(50):
                file.write(bytes([value]) * io.DEFAULT_BUFFER_SIZE)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(12)))
    assert os.listdir("new") == ["file"]
    assert len(set((tmp_path / "new" / "file").read_bytes())) == 1


def test_writing_works_where_nothing_can_be_locked(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "This file system has no locks.")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert import_tables("out", "edges.csv").graph().num_edges() == 5000
    khop.save_graphs("out/ring.bin", ring())
    assert sorted(os.listdir("out")) == ["graph.json", "graph.parts0", "ring.bin"]


@pytest.mark.parametrize("name", ["save_graphs", "extract"])
def test_the_draft_of_a_killed_writer_is_removed(name, tmp_path):
    with claims.draft_of(tmp_path / "out") as draft:
        pass
    (draft / "half").mkdir(parents=True)
    WRITERS[name]("out")
    assert sorted(os.listdir()) == ["big.zip", "edges.csv", "graph", "out"]


def test_only_arrays_that_nothing_refers_to_are_removed():
    shutil.copytree("graph/graph.parts0", "graph/graph.parts7")
    os.rename("graph/graph.json", "graph/earlier.json")
    import_tables("graph/graph.parts4", "edges.csv")
    import_tables("graph", "edges.csv")
    kept = ["earlier.json", "graph.json", "graph.parts0", "graph.parts1", "graph.parts4"]
    assert sorted(os.listdir("graph")) == kept


@pytest.mark.slow
def test_an_import_clears_up_after_a_killed_one():
    assert subprocess.run([sys.executable, "-c", KILLED_IMPORT]).returncode
    assert "graph.parts0" in os.listdir("out")
    import_tables("out", "edges.csv")
    assert sorted(os.listdir("out")) == ["graph.json", "graph.parts1"]
    assert GraphFolder("out").graph().num_edges() == 5000
