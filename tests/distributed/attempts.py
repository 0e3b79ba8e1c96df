"""What the ranks of ``test_rendezvous.py`` run."""

import datetime
import os

import pytest
import torch
import torch.distributed as dist

from khop import DGLError
from khop.distributed import rendezvous


def attempt(rank, scheme):
    rendezvous.separate_attempts()
    url = "env://" if scheme == "env" else f"tcp://127.0.0.1:{os.environ['MASTER_PORT']}"
    store = next(dist.rendezvous(url, rank, 2))[0]
    assert store.add(f"starts of {rank}", 1) == 1
    # A second look at the store, as a DistGraph without a process group takes, finds the same keys.
    assert next(dist.rendezvous(url, rank, 2))[0].add(f"starts of {rank}", 1) == 2
    dist.init_process_group("gloo", url, rank=rank, world_size=2)
    dist.all_reduce(total := torch.tensor(rank + 1))
    assert total == 3
    dist.destroy_process_group()


def with_store(rank, port, program, *arguments):
    os.environ["MASTER_PORT"] = str(port)
    program(rank, *arguments)


def only_first_rank_uses_khop(rank, may_restart):
    if not rank:
        rendezvous.separate_attempts()
    if not may_restart:
        dist.init_process_group("gloo")
        dist.barrier()
    elif not rank:
        with pytest.raises(DGLError, match=r"Ranks \[1\] did not .* before init_process_group"):
            dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=1))
