"""Every layer against results recorded from real DGL. See ``oracle.py``."""

import re

import pytest
import torch

from khop import DGLError
from nn import oracle
from nn.oracle import Data

CASES = [(topic, case) for topic in oracle.topics() for case in oracle.cases_of(topic)]


def each_case(check):
    chosen = [(topic, case) for topic, case in CASES if check not in case.skip]
    return pytest.mark.parametrize(("topic", "case"), chosen, ids=[label(*row) for row in chosen])


def label(topic, case, *more):
    return "-".join([topic, case.name, *more])


def recorded(topic, case, group):
    return oracle.load(topic)[f"{case.name}/{group}"]


def loaded(topic, case):
    layer = oracle.build(case)
    layer.load_state_dict(recorded(topic, case, "state"), strict=True)
    return oracle.perturb(layer)


def assert_agree(actual, expected, tolerance):
    assert list(actual) == list(expected)
    torch.testing.assert_close(dict(actual), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("topic", "case", "kind"),
    [pytest.param(*row, kind, id=label(*row, kind)) for row in CASES for kind in row[1].on],
)
def test_outputs_and_gradients(topic, case, kind):
    layer, data = loaded(topic, case), Data(kind)
    results = oracle.backward(oracle.forward(case, layer, data), layer, data)
    assert_agree(results, recorded(topic, case, kind), case.tolerance)


@each_case("order")
def test_parameters_are_registered_in_order(topic, case):
    names = [name for name, _ in oracle.build(case).named_parameters()]
    assert names == list(recorded(topic, case, "parameters"))


@each_case("seed")
def test_equal_seeds_give_equal_weights(topic, case):
    assert_agree(oracle.build(case).state_dict(), recorded(topic, case, "state"), 1e-5)


@each_case("empty")
def test_empty_graph(topic, case):
    for kind in case.on:
        layer, data = loaded(topic, case), Data(kind, empty=True)
        outputs = oracle.forward(case, layer, data)
        usual = recorded(topic, case, kind)
        assert {name: x.shape[1:] for name, x in outputs.items()} == {
            name: x.shape[1:] for name, x in usual.items() if name.startswith("output")
        }
        assert all(x.isfinite().all() for x in oracle.backward(outputs, layer, data).values())


class Edgeless(Data):
    def _edges(self, num_src, receivers):
        return super()._edges(num_src, 0)


def names_with_gradients(layer, case, data):
    for module in layer.modules():
        if hasattr(module, "set_allow_zero_in_degree"):
            module.set_allow_zero_in_degree(True)
    oracle.backward(oracle.forward(case, layer, data), layer, data)
    tensors = [*enumerate(data.leaves), *layer.named_parameters()]
    return {name for name, tensor in tensors if tensor.grad is not None}


@each_case("empty")
def test_no_gradient_is_missing_without_edges(topic, case):
    kind = case.on[0]
    usual = names_with_gradients(loaded(topic, case), case, Data(kind))
    for data in (Edgeless(kind), Data(kind, empty=True)):
        assert names_with_gradients(loaded(topic, case), case, data) >= usual


@each_case("shape")
def test_wrong_shape_names_the_layer_and_both_shapes(topic, case):
    layer, data = loaded(topic, case), Data(case.on[0], widen=True)
    with pytest.raises(DGLError) as error:
        oracle.forward(case, layer, data)
    message = str(error.value)
    assert any(type(module).__name__ in message for module in layer.modules())
    assert str(tuple(data.leaves[0].shape)) in message
    assert len(re.findall(r"\([^()]*\)", message)) >= 2


@each_case("autocast")
def test_bfloat16_autocast(topic, case):
    layer, data = loaded(topic, case), Data(case.on[0])
    with torch.autocast("cpu", torch.bfloat16):
        outputs = oracle.forward(case, layer, data)
    results = oracle.backward(outputs, layer, data)
    assert all(x.isfinite().all() for x in results.values())
    for name in outputs:
        expected = recorded(topic, case, case.on[0])[name].float()
        assert (results[name].float() - expected).norm() <= 0.04 * expected.norm()


@pytest.mark.slow
@each_case("compile")
def test_compiled(topic, case):
    torch.compiler.reset()
    layer, data = loaded(topic, case), Data(case.on[0])
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=case.fullgraph)
    results = oracle.backward(oracle.forward(case, compiled, data), layer, data)
    assert_agree(results, recorded(topic, case, case.on[0]), case.tolerance)
