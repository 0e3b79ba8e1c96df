import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernels.cases import id_dtypes
from khop.kernels.cpu import compress


def assert_ids(actual, expected, dtype):
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=dtype))


def check(backend, rows, num_rows, call=lambda function, *args: function(*args)):
    columns = torch.randint(1000, rows.shape, dtype=rows.dtype)
    counts, order = np.bincount(rows, minlength=num_rows), np.argsort(rows.numpy(), kind="stable")
    assert_ids(call(backend.count_ids, rows, num_rows), counts, rows.dtype)
    indptr, indices, eids = call(backend.compress_edges, rows, columns, num_rows)
    assert_ids(indptr, np.cumsum([0, *counts]), rows.dtype)
    if (order == np.arange(len(rows))).all() and (eids is None or repr(backend) != "gpu"):
        assert eids is None and indices is columns
    else:
        assert_ids(eids, order, rows.dtype)
        assert_ids(indices, columns.numpy()[order], rows.dtype)
    torch.testing.assert_close(call(backend.expand_edges, indptr, indices, eids), (rows, columns))


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(0, 3), id_dtypes, st.booleans())
def test_round_trip(backend, rows, spare_rows, dtype, is_sorted):
    num_rows = max(rows, default=-1) + 1 + spare_rows
    check(backend, torch.tensor(sorted(rows) if is_sorted else rows, dtype=dtype), num_rows)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("num_rows", [2, 256, 257, 1000, 70_001])
def test_many_skewed_edges(backend, dtype, num_rows, on_any_threads, monkeypatch):
    monkeypatch.setattr(compress, "_MOST_DIRECT_EDGES", 100)
    rows = (num_rows * torch.rand(3000).double() ** 6).to(dtype)
    for ids in (rows, num_rows - 1 - rows, rows.sort().values):
        check(backend, ids, num_rows, on_any_threads)


@given(id_dtypes, id_dtypes, st.sampled_from([0, 5, 600_000]))
def test_copies_are_new(backend, source, target, count):
    ids = 2**31 - 1 - torch.arange(count, dtype=source)
    copy = backend.copy_ids(ids, target)
    ids.zero_()
    assert_ids(copy, 2**31 - 1 - np.arange(count), target)
