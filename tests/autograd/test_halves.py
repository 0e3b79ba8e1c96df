import pytest
import torch

import khop
from khop import ops


def half(*values):
    return torch.tensor(values, dtype=torch.float16, requires_grad=True)


@pytest.mark.parametrize(
    "divide", [ops.u_div_v, ops.e_div_u, ops.v_div_e, ops.u_div_e_sum, ops.u_div_e_max]
)
@pytest.mark.parametrize("value", [1e-5, 41.0, 60000.0])
def test_a_number_by_itself_is_one(divide, value):
    found = divide(khop.graph(([0], [0])), half(value), half(value))
    assert (found.dtype, found.item()) == (torch.float16, 1)


def test_the_gradient_of_a_small_divisor():
    x, y = half(2**-10), half(2**-10)
    ops.u_div_v(khop.graph(([0], [0])), x, y).backward()
    assert (x.grad.item(), y.grad.item()) == (1024, -1024)


def test_a_dot_product_at_one_place_rounds_once():
    x, y = half([300, 300, 1]), half([300, -300, 1])
    assert ops.gsddmm(khop.graph(([0], [0])), "dot", x, y, "u", "u").item() == 1


def test_small_shares_of_a_mean_add_up():
    g, x = khop.graph(([0] * 4096, [0] * 4096)), half(1)
    ops.copy_u_mean(g, x).backward(half(2**-14))
    assert x.grad.item() == 2**-14


def test_the_gradient_of_a_softmax_rounds_once():
    scores = half(0, -8)
    ops.edge_softmax(khop.graph(([0, 0], [0, 0])), scores).backward(half(60000, -60000))
    assert scores.grad[1].item() == pytest.approx(-120000 * 3.3524e-4, rel=0.01)
