"""The pretend devices notice what the other tests rely on them to notice."""

import pytest
import torch

from gpu.harness import counted_waits, needs_pretence, pretend_log

pytestmark = [needs_pretence, pytest.mark.usefixtures("gpu")]


def ones():
    return torch.ones(3, device="cuda")


@pytest.mark.parametrize(
    "call",
    [
        lambda: ones() + torch.ones(3),
        lambda: ones() + torch.ones(3, device="cuda:1"),
        lambda: torch.ones(3)[ones().long()],
        lambda: ones().numpy(),
        lambda: ones().long() @ ones().long(),
        lambda: ones().normal_(generator=torch.Generator()),
    ],
)
def test_what_cuda_refuses_is_refused(call):
    from gpu.pretend import DeviceError

    with pytest.raises(DeviceError):
        call()


@pytest.mark.parametrize(
    ("call", "count"),
    [
        (lambda: (ones() * torch.tensor(2.0)).sum(), 0),
        (lambda: torch.ones(3).to("cuda", non_blocking=True), 0),
        (lambda: torch.ones(3).cuda(), 1),
        (lambda: torch.tensor([1], device="cuda"), 1),
        (lambda: bool(ones().any()), 1),
        (lambda: ones()[ones() > 0].unique().tolist(), 3),
    ],
)
def test_waits_are_counted(call, count):
    with counted_waits() as waits:
        call()
    assert len(waits.training) == count


def test_races_are_reported():
    hazards, side, x = pretend_log().hazards, torch.cuda.Stream(), ones()
    with torch.cuda.stream(side):
        x + 1
    assert "before another stream has written" in hazards.pop()
    x.zero_()
    assert "while another stream may read" in hazards.pop()
    x.to("cpu", non_blocking=True).sum()
    assert "before the copy has arrived" in hazards.pop()
    del x
    assert "freed while" in hazards.pop()


def test_autocast_has_the_rules_of_cuda():
    with torch.autocast("cuda"):
        product = ones()[None] @ ones()[:, None]
        assert (product.dtype, product.reciprocal().dtype) == (torch.float16, torch.float32)
