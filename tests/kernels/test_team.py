import pytest
import torch

import khop
from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._memory import get, pointer, put
from khop.runtime import openmp, threads


@jit
def mark(start, stop, visits, starts):
    for row in range(start, stop):
        put(visits, row, get(visits, row) + 1)
        put(starts, row, start)


@pytest.fixture
def team(monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    monkeypatch.setattr(threads, "_LEAST_SHARE_WORK", 10)
    try:
        if not openmp.has_team(3):
            pytest.skip("PyTorch has no OpenMP team here")
        yield
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("count", "shares"), [(19, 1), (20, 2), (31, 3), (1000, 3)])
def test_each_item_is_in_one_share(team, count, shares):
    visits, starts = torch.zeros(2, count, dtype=torch.int64)
    threads.run_range(mark, count, 1, pointer(visits), pointer(starts))
    assert visits.eq(1).all() and len(starts.unique()) == shares


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_rows_are_shared_by_their_entries(team, dtype):
    indptr = 500 + torch.tensor([0, 99, *[1] * 100]).cumsum(0).to(dtype)
    visits, starts = torch.zeros(2, 101, dtype=torch.int64)
    threads.run_rows(mark, indptr, 1, pointer(visits), pointer(starts))
    assert visits.eq(1).all() and starts.unique().tolist() == [0, 1, 51]


def test_operators_give_what_one_thread_gives(team):
    def results():
        y = khop.ops.u_mul_e_sum(g, x, khop.ops.edge_softmax(g, khop.ops.u_dot_v(g, x, x)))
        return y, khop.ops.copy_u_max(g, x), torch.autograd.grad(y, x, x)

    g, x = khop.rand_graph(50, 400), torch.randn(50, 21, requires_grad=True)
    with threads.serial():
        expected = results()
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)
