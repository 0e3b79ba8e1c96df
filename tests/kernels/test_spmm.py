import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernels.cases import (
    FLOATS,
    NUM_COLUMNS,
    assert_rounded,
    broadcast_pairs,
    degree_lists,
    id_dtypes,
    matrix,
    messages,
    spans,
)
from khop.kernels.cpu import _huge_rows, _laps, _vector


def check(backend, indptr, indices, eids, op, x, w, mean=False):
    sent = messages(indices, eids, op.replace("relu", "add"), x, w)
    sent = np.maximum(sent, 0) if op == "relu" else sent
    expected = np.zeros((len(indptr) - 1, *sent.shape[1:]))
    for row, span in enumerate(spans(indptr)):
        expected[row] = sent[span].sum(0) / (max(len(sent[span]), 1) if mean else 1)
    assert_rounded(backend.spmm_sum(indptr, indices, eids, op, x, w, mean), expected, x.dtype)


@given(degree_lists, id_dtypes, st.booleans(), st.booleans(), st.booleans())
def test_any_structure(backend, degrees, dtype, has_indices, has_eids, mean):
    indptr, indices, eids = matrix(degrees, dtype)
    x, w = (
        torch.randn(NUM_COLUMNS if has_indices else len(eids), 1, 3),
        torch.randn(len(eids), 1, 1),
    )
    indices, eids = indices if has_indices else None, eids if has_eids else None
    check(backend, indptr, indices, eids, "mul", x, w, mean)


@pytest.mark.parametrize("width", [0, 1, 7, 16, 17, 64, 100, 128, 129, 1000])
def test_copies_of_any_width(backend, width):
    check(backend, *matrix(), "mul", torch.randn(NUM_COLUMNS, 1, width), None)


@pytest.mark.parametrize("op", ["add", "mul"])
@pytest.mark.parametrize("shape", [(3, 5), (3, 4), (35, 4), (2, 130), (0, 5), (3, 0)])
def test_every_broadcast(backend, op, shape):
    rows = matrix()
    for left, right in broadcast_pairs(*shape):
        x, w = torch.randn(NUM_COLUMNS, *left), torch.randn(len(rows[1]), *right)
        check(backend, *rows, op, x, w)


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_are_rounded_once(backend, dtype):
    rows = matrix([0, 3000, 2])
    x, w = torch.rand(NUM_COLUMNS, 2, 3).to(dtype), torch.rand(3002, 2, 1).to(dtype)
    check(backend, *rows, "mul", x, w, mean=True)


def test_a_nan_stays_in_its_own_column_and_rows(backend):
    x = torch.randn(NUM_COLUMNS, 1, 5)
    x[::4, 0, 0], x[1, 0, 4] = torch.nan, torch.inf
    check(backend, *matrix(), "mul", x, None)


def test_results_too_large_for_the_cache(backend, monkeypatch):
    monkeypatch.setattr(_vector, "_CACHE_BYTES", 0)
    for width in (16, 100, 256):
        check(backend, *matrix(), "mul", torch.randn(NUM_COLUMNS, 1, width), None)


def test_threads_change_nothing(backend, on_any_threads):
    rows = matrix([0] * 40 + [5, 90, 0, 3] * 9 + [0] * 40)
    x, w = torch.randn(NUM_COLUMNS, 1, 3), torch.randn(len(rows[1]), 1, 1)
    on_any_threads(backend.spmm_sum, *rows, "mul", x, w, True)


@pytest.mark.parametrize("shapes", [[(1, 1)] * 2, [(1, 7)] * 2, [(1, 1), (1, 7)]])
def test_rectified_sums_keep_nan(backend, shapes):
    rows = matrix()
    x, w = torch.randn(NUM_COLUMNS, *shapes[0]), torch.randn(len(rows[1]), *shapes[1])
    w[3] = torch.nan
    check(backend, *rows, "relu", x, w)


def test_tables_too_large_for_the_cache(backend, monkeypatch):
    monkeypatch.setattr(_laps, "_NEAR_BYTES", 0)
    rows = matrix()
    for shape in ((1, 1), (3, 5), (35, 4), (2, 130)):
        x, w = torch.randn(NUM_COLUMNS, *shape), torch.randn(len(rows[1]), shape[0], 1)
        check(backend, *rows, "mul", x, w)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("degrees", [[50], [2, 0, 64, 19, 3, 20, 0], [41, 47, 1]])
def test_huge_rows_are_summed_in_pieces(backend, degrees, dtype, monkeypatch, on_any_threads):
    monkeypatch.setattr(_huge_rows, "_FEWEST_ENTRIES", 20)
    monkeypatch.setattr(_huge_rows, "_PIECE_ENTRIES", 8)
    rows = matrix(degrees)
    huge = [row for row, degree in enumerate(degrees) if degree >= 20]
    assert _huge_rows.find_huge_rows(rows[0], sum(degrees)) == huge
    x, w = torch.rand(NUM_COLUMNS, 2, 3).to(dtype), torch.rand(sum(degrees), 2, 1).to(dtype)
    for mean in (False, True):
        check(backend, *rows, "mul", x, w, mean)
    on_any_threads(backend.spmm_sum, *rows, "mul", x, w, True)


@given(st.integers(1, 3000), st.sampled_from(FLOATS), st.sampled_from([0, 1, 4, 32]), st.booleans())
def test_laps_cover_a_span_and_stay_inside_it(heads, dtype, group, has_two_sets):
    width = heads * max(group, 1)
    span, body, tail = _laps.plan_laps(width, dtype, group, 1 + has_two_sets)
    assert max(body, tail) <= span <= min(width, body + tail)
    assert all(count % max(group, 1) == 0 for count in (span, body, tail))
