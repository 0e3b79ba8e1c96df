import collections
import dataclasses
import io
import pickle
import zipfile

import numpy as np
import pytest
import torch

from khop import DGLError
from khop.io import load_pickle
from khop.io.restricted import load_with_names


@dataclasses.dataclass
class Settings:
    width: int


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.pt"


def dense():
    table, number = torch.arange(12.0).view(3, 4), torch.tensor([1 + 2j])
    dtypes = (torch.bool, torch.bfloat16, torch.uint16, torch.int64, torch.float8_e5m2)
    views = [table, table[1:].T, table[0, 0], table[:0], number.conj(), (number + 1).conj().imag]
    return [*views, *map(table.to, dtypes), torch.empty(0, 2), torch.nn.Parameter(table + 1)]


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)), compression)


@pytest.mark.parametrize("form", ["zip", "mapped", "deflated", "unaligned", "old"])
def test_tensors_come_back_as_they_were(path, form):
    tensors = dense()
    tensors[0].note = tensors[-1].note = "kept"
    plain = [collections.Counter("aab"), torch.device("cpu"), "\u00e9", np.arange(2)]
    torch.save((tensors, plain), path, _use_new_zipfile_serialization=form != "old")
    if form in ("deflated", "unaligned"):
        rewrite(path, lambda _, data: data, zipfile.ZIP_DEFLATED * (form == "deflated"))
    before = path.read_bytes()
    loaded, rest = load_with_names(path, {}, in_memory=form == "zip")
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0, check_stride=True)
    np.testing.assert_equal(rest, plain)
    assert (loaded[0].note, loaded[-1].note, loaded[-1].requires_grad) == ("kept", "kept", True)
    loaded[0][1, 0] = -1
    assert loaded[1][0, 0] == -1 and path.read_bytes() == before


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_tensors_are_checked(path, layout):
    matrix = torch.eye(3).to_sparse(layout=layout)
    torch.save(matrix, path)
    torch.testing.assert_close(load_pickle(path), matrix)
    (matrix.indices() if layout == torch.sparse_coo else matrix.col_indices()).fill_(7)
    torch.save(matrix, path)
    with pytest.raises(DGLError, match="damaged"):
        load_pickle(path)


def test_only_the_program_can_allow_a_class(path):
    torch.save(Settings(3), path)
    with pytest.raises(DGLError, match="Settings"):
        load_pickle(path)
    with torch.serialization.safe_globals([Settings]):
        assert load_pickle(path) == Settings(3)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("data/0", lambda data: data[:-4], "28 bytes has 24"),
        ("data.pkl", lambda data: data.replace(b"K\x07\x85", b"K\x08\x85"), "out of bounds"),
        ("data.pkl", lambda data: data[:-1] + b"K\x00K\x01s.", "adds items to a Tensor"),
        ("data.pkl", lambda data: data[:-1] + b"(K\x00K\x01u.", "adds items to a Tensor"),
        ("byteorder", lambda _: b"big", "big-endian"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(path, part, change, message):
    torch.save(torch.ones(7), path)
    rewrite(path, lambda name, data: change(data) if name.endswith(part) else data)
    with pytest.raises(DGLError, match=f"data.pt.*{message}"):
        load_pickle(path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_that_is_cut_short_is_refused(path, is_zip):
    torch.save(torch.ones(7), path, _use_new_zipfile_serialization=is_zip)
    whole = path.read_bytes()
    for length in range(40, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(DGLError, match="data.pt"):
            load_pickle(path)


def test_no_reader_depends_on_torch_load(path, monkeypatch):
    from khop.distributed import load_checkpoint, save_checkpoint

    save_checkpoint(path.parent, {"x": torch.ones(2)})
    path.write_bytes(pickle.dumps(torch.ones(2)))
    monkeypatch.delattr(torch, "load")
    state = {"x": torch.zeros(2)}
    assert load_checkpoint(path.parent, state)
    assert state["x"].tolist() == load_pickle(path).tolist() == [1, 1]
