import pytest
import torch

import khop
from khop.autograd import softplus
from khop.nn.conv.continuous import ShiftedSoftplus
from watched import need_torchscript


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(softplus, "_FEWEST_VALUES", 0)


def test_three_derivatives():
    def values(x):
        return softplus.shifted_softplus(x.T, 1.5, 4, 0.3)

    def slopes(x):
        return torch.autograd.grad(values(x).square().sum(), x, create_graph=True)[0]

    x = (2 * torch.randn(3, 5, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(values, x, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(values, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(slopes, x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_layer_can_be_scripted():
    need_torchscript()
    layer, x = khop.nn.CFConv(2, 2, 2, 2).project_out[1], torch.randn(9)
    torch.testing.assert_close(torch.jit.script(layer)(x), layer(x))


def test_the_layer_can_be_hooked():
    layer, x, seen = khop.nn.CFConv(2, 2, 2, 2).project_out[1], torch.randn(9), []
    assert isinstance(layer, ShiftedSoftplus)
    layer.softplus.register_forward_hook(lambda *_: seen.append(True))
    layer(x)
    assert seen == [True]
