import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import khop
from khop import ops
from watched import WATCHERS, Marked, Observer, exported, func_hessian

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit")
TYPES = torch.tensor([1, 0, 1, 1, 0])


def on_edges(g, x):
    return ops.u_add_v(g, x, x.sin())


OPERATORS = {
    "sum": ops.copy_u_sum,
    "weighted mean": lambda g, x: ops.u_mul_e_mean(g, x, ops.u_dot_v(g, x, x)),
    "max": lambda g, x: ops.u_mul_e_max(g, x, on_edges(g, x))[:4],
    "segments": lambda g, x: ops.segment_reduce([2, 0, 3], x, "min"),
    "quotient": lambda g, x: ops.e_div_v(g, ops.copy_u(g, x), x.exp()),
    "softmax": lambda g, x: ops.edge_softmax(g, on_edges(g, x), norm_by="src"),
    "dot attention": lambda g, x: ops.dot_attention(g, x, x, get_attention=True)[1],
    "additive attention": lambda g, x: ops.additive_attention(g, x[..., 0], x[..., 1], x),
    "gatv2 attention": lambda g, x: ops.gatv2_attention(g, x, x.sin(), x[0]),
    "product by segments": lambda g, x: ops.segment_mm(x[:, 0], x[:2].mT, torch.tensor([4, 1])),
    "typed product": lambda g, x: ops.gather_mm(
        x[:, 0], x[:3].transpose(0, 1) @ x[:3, 0], idx_b=TYPES
    ),
}


def small_graph():
    return khop.graph(([0, 3, 1, 1, 2, 0, 4], [2, 0, 2, 1, 0, 3, 0]))


@pytest.mark.parametrize("watcher", WATCHERS)
@pytest.mark.parametrize("name", OPERATORS)
def test_operators_under_watchers(name, watcher):
    g, x = small_graph(), torch.randn(5, 2, 3, dtype=torch.float64)
    watcher(lambda x: OPERATORS[name](g, x), x)


@pytest.mark.slow
@pytest.mark.parametrize("watcher", [exported, func_hessian])
def test_all_operators_in_one_function(watcher):
    g, x = small_graph(), torch.randn(5, 2, 3, dtype=torch.float64)
    watcher(lambda x: torch.cat([each(g, x).flatten() for each in OPERATORS.values()]), x)


@pytest.mark.parametrize("operator", [ops.copy_u_max, ops.copy_u_min, ops.copy_u_mean])
@pytest.mark.parametrize("edges", [0, 7])
def test_gaps_and_infinities_are_as_in_the_kernels(operator, edges):
    g = small_graph().edge_subgraph(range(edges), relabel_nodes=False)
    x = torch.tensor([1.0, torch.inf, torch.nan, 2.0, 2.0])
    found = torch.Tensor(operator(g, x.as_subclass(Marked)))
    torch.testing.assert_close(found, operator(g, x), equal_nan=True)


def test_a_traced_attention_draws_its_dropout_each_time():
    g, x = small_graph(), torch.randn(5, 20, 3)
    traced = make_fx(lambda x: ops.dot_attention(g, x, x, dropout=0.5))(x)
    assert not torch.equal(traced(x), traced(x))


def test_an_observer_sees_one_operator_and_no_messages():
    class Names(Observer):
        def __torch_dispatch__(self, func, *args, **kwargs):
            seen.append(str(func))
            return super().__torch_dispatch__(func, *args, **kwargs)

    g, x, seen = small_graph(), torch.ones(5, 3), []
    with Names():
        ops.copy_u_sum(g, x)
    assert [name for name in seen if "prim" not in name] == ["khop.sum_messages.default"]
