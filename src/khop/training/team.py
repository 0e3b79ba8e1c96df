"""The ranks that train together, and the device of each. One process is a team of one."""

import os
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from khop.distributed.context import current_job
from khop.errors import DGLError


def choose_device(wanted: str | None) -> torch.device:
    """Return the CPU or this rank's GPU; by default the GPU, if there is one."""
    if wanted == "cuda" and not torch.cuda.is_available():
        raise DGLError("PyTorch finds no GPU. `khop doctor` shows what it does find.")
    if wanted == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count()
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def join_group(device: torch.device, **rendezvous: Any) -> None:
    """Start the process group. NCCL cannot serve ranks that share a GPU."""
    neighbors = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    has_own_gpu = device.type == "cuda" and neighbors <= torch.cuda.device_count()
    if not rendezvous:
        # A job that torchrun restarts would find the addresses of its earlier ranks in the store.
        job = current_job()
        attempt = job.all_gather("meeting", secrets.token_hex(8))[0]
        store = dist.PrefixStore(attempt, job._store)
        rendezvous = {"store": store, "rank": job.rank, "world_size": job.size}
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", **rendezvous)


def first_rank_does(step: str, work: Callable[[], object]) -> None:
    """Have rank 0 do ``work`` while the others wait. If it fails, all raise."""
    job = current_job()
    job.together(step, lambda: job.rank or work())


def add_up(values: Tensor) -> Tensor:
    """Replace ``values`` by their sum over the ranks, and return them."""
    if current_job().size > 1:
        dist.all_reduce(values)
    return values


def own_share(values: Tensor) -> Tensor:
    """Return this rank's share of ``values`` (K, ...), which all ranks have."""
    job = current_job()
    return values.tensor_split(job.size)[job.rank]


def gathered(values: Tensor) -> Tensor:
    """Return all ranks' ``values`` (K, ...) end to end."""
    return torch.cat(current_job().all_gather("gather", values.cpu().contiguous()))


def add_up_gradients(
    parameters: Sequence[Tensor], loss: Tensor, tallies: Sequence[float]
) -> tuple[Tensor, list[float]]:
    """Sum the gradients over the ranks, and return the sums of the ``loss`` and the ``tallies``."""
    if current_job().size == 1:
        return loss, list(tallies)
    pieces = [torch.zeros_like(one) if one.grad is None else one.grad for one in parameters]
    counted = torch.tensor(tallies, dtype=torch.float32, device="cpu")
    # On the CPU one message carries all. Reading the tallies from a GPU's would be a wait.
    pieces += [loss, counted if loss.is_cpu else loss.new_empty(0)]
    flat = add_up(torch.cat([piece.flatten() for piece in pieces]))
    *gradients, total, carried = flat.split([piece.numel() for piece in pieces])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.view_as(parameter)
    return total[0], (carried if loss.is_cpu else add_up(counted)).tolist()
