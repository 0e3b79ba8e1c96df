import numpy as np
import pytest
import scipy.special
import torch

from khop.kernels.cpu import softplus as cpu
from khop.kernels.reference import softplus as reference


@pytest.mark.parametrize("module", [reference, cpu], ids=["reference", "cpu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("beta", "threshold"), [(1, 20), (0.5, 3.25)])
def test_values_and_two_derivatives(module, dtype, beta, threshold):
    extremes = torch.tensor([0, -1e4, 1e4, -torch.inf, torch.inf, torch.nan])
    x = torch.cat([8 * torch.randn(1001), extremes]).to(dtype)
    grad, outer = torch.randn(2, len(x), dtype=dtype)
    xs, grads, outers = (tensor.double().numpy() for tensor in (x, grad, outer))
    with np.errstate(invalid="ignore"):
        values = np.where(beta * xs > threshold, xs, np.logaddexp(0, beta * xs) / beta) - 0.25
    slopes = np.where(beta * xs > threshold, 1, scipy.special.expit(beta * xs))
    expected = [values, grads * slopes, outers * grads * beta * slopes * (1 - slopes)]
    found = [
        module.softplus(x, beta, threshold, 0.25),
        module.softplus_slope(x, grad, beta, threshold),
        *module.softplus_curve(x, grad, outer, beta, threshold),
    ]
    within = 30 * torch.finfo(dtype).eps
    for actual, wanted in zip(found, [*expected, outers * slopes], strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=within, atol=within)
