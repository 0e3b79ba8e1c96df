import numpy as np
import pytest
import torch

from kernels.cases import FLOATS, NUM_COLUMNS, assert_rounded, matrix, spans
from khop.kernels.cpu import _laps
from khop.kernels.cpu import spmm_backward as cpu
from khop.kernels.reference import spmm_backward as reference

pytestmark = pytest.mark.parametrize("module", [reference, cpu], ids=["reference", "cpu"])


def operands(rows, shape, weight_shape, dtype=torch.float32):
    counts = len(rows[0]) - 1, len(rows[1]), NUM_COLUMNS
    shapes = shape, weight_shape, shape
    return [torch.randn(n, *s).to(dtype) for n, s in zip(counts, shapes, strict=True)]


def check(module, rows, op, x, w, grad):
    indptr, indices, eids = rows
    xs, ws, grads = (tensor.double().numpy() for tensor in (x, w, grad))
    to_x, to_w = np.zeros_like(xs), np.zeros_like(ws)
    for row, span in enumerate(spans(indptr)):
        for p in range(len(indices))[span]:
            edge, arriving = p if eids is None else eids[p], grads[indices[p]]
            if op == "relu":
                to_w[edge] = arriving * (xs[row] + ws[edge] > 0)
                to_x[row] += to_w[edge]
                continue
            to_x[row] += arriving * ws[edge]
            product = arriving * xs[row]
            to_w[edge] = product if w.shape[2] > 1 else product.sum(1, keepdims=True)
    found = module.spmm_backward(*rows, op, x, w, grad)
    assert_rounded(found[0], to_x, x.dtype)
    assert_rounded(found[1], to_w, x.dtype)


@pytest.mark.parametrize("op", ["mul", "relu"])
@pytest.mark.parametrize("width", [3, 64, 470])
def test_a_weight_for_each_value(module, op, width):
    rows = matrix()
    check(module, rows, op, *operands(rows, (1, width), (1, width)))


@pytest.mark.parametrize("shape", [(1, 21), (3, 21), (3, 4), (70, 4), (2, 470)])
def test_a_weight_for_each_head(module, shape, monkeypatch):
    monkeypatch.setattr(_laps, "_NEAR_BYTES", 0)
    rows = matrix()
    check(module, rows, "mul", *operands(rows, shape, (shape[0], 1)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_rows_without_edge_ids(module, dtype):
    rows = (*matrix([0, 1300, 2])[:2], None)
    x, w, grad = operands(rows, (1, 3), (1, 3), dtype)
    check(module, rows, "mul", x, w.abs(), grad.abs())


def test_threads_change_nothing(module, on_any_threads):
    rows = matrix([0] * 40 + [5, 90, 0, 3] * 9)
    on_any_threads(module.spmm_backward, *rows, "mul", *operands(rows, (1, 3), (1, 3)))
