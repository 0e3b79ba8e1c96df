"""Where Triton cannot work, plain PyTorch gives the same results, after one warning."""

import contextlib
import shutil
import warnings
from unittest import mock

import pytest
import torch

import khop
from gpu.compiling import recorded_launches
from khop import dataloading as dl
from khop.cli.doctor import check_installation
from khop.kernels import dispatch

OBSTACLES = {
    "capability 7.0, and this has 6.1": (torch.cuda, "get_device_capability", lambda _: (6, 1)),
    "C compiler": (shutil, "which", lambda _: None),
    "Python.h": (
        "khop.kernels.gpu.compress",
        "count_ids",
        mock.Mock(side_effect=RuntimeError("Python.h: No such file")),
    ),
}


@contextlib.contextmanager
def obstacle(reason):
    owner, name, new = OBSTACLES[reason]
    owner = pytest.importorskip(owner) if isinstance(owner, str) else owner
    with (
        mock.patch.object(dispatch, "_verdicts", {}),
        mock.patch.object(shutil, "which", lambda name: name),
        mock.patch.object(owner, name, new),
    ):
        yield


def work(g):
    khop.seed(1)
    x = torch.linspace(0, 1, 40, device=g.device).view(20, 2).requires_grad_()
    inputs, _, (block,) = dl.NeighborSampler([2]).sample(g, [0, 1, 2], [3, 3, 4])
    sums = khop.ops.copy_u_sum(block, x[inputs])
    walks, _ = khop.sampling.random_walk(g, [0, 1], length=3)
    g.edata["w"] = torch.ones(90, device=g.device)
    biased = khop.sampling.node2vec_random_walk(g, [0, 1], 2, 1, 3, "w", True)
    return (
        *biased,
        khop.sampling.node2vec_random_walk(g, [0], 2, 1, 3),
        sums,
        *torch.autograd.grad(sums.square().sum(), x),
        walks,
    )


@pytest.mark.parametrize("reason", OBSTACLES)
def test_the_reference_serves(gpu, reason):
    g = khop.rand_graph(20, 90)
    with (
        obstacle(reason),
        recorded_launches() as launches,
        warnings.catch_warnings(record=True) as seen,
    ):
        warnings.simplefilter("always")
        found = work(g.to(gpu))
    torch.testing.assert_close(found, [x.to(gpu) for x in work(g)])
    assert not launches and [reason in str(x.message) for x in seen] == [True]


@pytest.mark.parametrize("reason", OBSTACLES)
def test_the_doctor_says_why(gpu, reason):
    with obstacle(reason), pytest.raises(khop.DGLError, match=reason):
        check_installation()


def test_the_trial_passes_where_nothing_is_in_the_way(gpu):
    with mock.patch.object(shutil, "which", lambda name: name):
        assert dispatch.triton_problem(gpu) is None
