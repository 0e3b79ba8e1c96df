"""Fail once, and come back with one rank late. Arguments: a folder, and when to `initialize`."""

import datetime
import os
import pathlib
import sys
import time

import torch
import torch.distributed as dist

import dgl


def main(folder, when):
    rank, attempt = (int(os.environ[name]) for name in ("RANK", "TORCHELASTIC_RESTART_COUNT"))
    if when == "before":
        dgl.distributed.initialize(None)
    if attempt and rank == 0:
        time.sleep(2)
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=300))
    if when == "after":
        dgl.distributed.initialize(None)
    # Which of two gloo ranks dials the other is a matter of chance, but this is not.
    store = dist.distributed_c10d._get_default_store()
    assert store.add(f"starts of {rank}", 1) == 1, "The last attempt's keys are there."
    g = dgl.distributed.DistGraph("plain", part_config=pathlib.Path(folder, "plain.json"))
    total = torch.tensor(g.get_partition_book().metadata()[rank]["num_nodes"])
    dist.all_reduce(total, group=dist.new_group())
    g.barrier()
    if not attempt and rank:
        os._exit(1)
    g.barrier()
    print(f"Attempt {attempt} counts {total} nodes.\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
