"""Train with checkpoints, and meet the next of the given faults in each attempt.

The first attempt also trains once without a break for comparison.
"""

import os
import pathlib
import signal
import socket
import subprocess
import sys

import torch
import torch.distributed as dist

import dgl
import hosts
from partitioned import assert_same

SHORT_TIMEOUT = "8"
EPOCHS = 3


def new_state(g, seed):
    torch.manual_seed(seed)
    dgl.seed(seed)
    layer = dgl.nn.SAGEConv(8, 3, "mean", feat_drop=0.2)
    # Otherwise DDP reorders its buckets after its first step, and sums round in another way.
    model = torch.nn.parallel.DistributedDataParallel(layer, find_unused_parameters=True)
    table = dgl.distributed.DistEmbedding(300, 8, init_func=lambda shape, _: torch.rand(shape))
    nodes = dgl.distributed.node_split(g.ndata["train_mask"], force_even=False)
    sampler = dgl.dataloading.NeighborSampler([3], prefetch_node_feats=["features"])
    return {
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters(), 0.05),
        "table": table,
        "sparse": dgl.distributed.optim.SparseAdam([table], 0.05),
        "loader": dgl.distributed.DistNodeDataLoader(
            g, nodes, sampler, batch_size=25, shuffle=True
        ),
        "epoch": 0,
        "step": 0,
    }


def train(state, folder=None, fault=None):
    fault_step = state["step"] + 3
    for epoch in range(state["epoch"], EPOCHS):
        for inputs, _, (block,) in state["loader"]:
            scores = state["model"](block, block.srcdata["features"] + state["table"](inputs))
            loss = torch.nn.functional.cross_entropy(scores, block.dstdata["labels"].long())
            if fault and state["step"] == fault_step:
                # The others are left in the all-reduce of the backward pass.
                strike(fault)
            state["optimizer"].zero_grad()
            state["sparse"].zero_grad()
            loss.backward()
            state["optimizer"].step()
            state["sparse"].step()
            state["epoch"], state["step"] = epoch, state["step"] + 1
            if folder and state["step"] % 2 == 0:
                dgl.distributed.save_checkpoint(folder, state)


def strike(fault):
    kind, rank = fault.split(":")
    if dist.get_rank() == int(rank) and kind == "CUT":
        hosts.cut_off_own_host()
    elif dist.get_rank() == int(rank):
        os.kill(os.getpid(), getattr(signal, kind))


def weights(state):
    rows = [tensor[:] for tensor in (state["table"].weight, *state["table"].optm_state)]
    return [state["model"].state_dict(), state["optimizer"].state_dict()["state"], rows]


def shorten_timeout(config, folder):
    """Rehearse in a job with the usual timeout, so that the short one is not spent on imports."""
    g = dgl.distributed.DistGraph("plain", part_config=config)
    train(new_state(g, seed=0) | {"epoch": EPOCHS - 1}, folder)
    dgl.distributed.load_checkpoint(folder, new_state(g, seed=0))
    dgl.distributed.exit_client()
    os.environ["KHOP_TIMEOUT"] = SHORT_TIMEOUT


def main(shared, *faults):
    hosts.require_inside()
    own, folder = shared / socket.gethostname(), shared / "checkpoint"
    dist.init_process_group("gloo")
    # Whether gloo trips over an old address depends on which rank is first; this does not.
    store = dist.distributed_c10d._get_default_store()
    assert store.add(f"starts of {dist.get_rank()}", 1) == 1, "The last attempt's keys are there."
    attempt = len(list(shared.glob("attempt*")))
    dist.barrier()
    (shared / f"attempt{attempt}").touch()
    fault = faults[attempt] if attempt < len(faults) else None
    if fault and not fault.startswith("SIGKILL"):
        shorten_timeout(own / "plain.json", shared / "rehearsal")
    g = dgl.distributed.DistGraph("plain", part_config=own / "plain.json")
    if not attempt:
        train(unbroken := new_state(g, seed=0))
        torch.save(weights(unbroken), shared / f"unbroken{g.rank()}")
    state = new_state(g, seed=attempt)
    dgl.distributed.load_checkpoint(folder, state)
    print(f"Rank {g.rank()} starts at step {state['step']}.\n", end="", flush=True)
    if (shared / "finished").exists():
        assert_same(weights(state), torch.load(shared / "unbroken0"))
        state["epoch"] = 0
    train(state, folder, fault)
    assert_same(weights(state), torch.load(shared / "unbroken0"))
    dgl.distributed.save_checkpoint(folder, state)
    ports = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    own_ports = {line.split()[3] for line in ports if f"pid={os.getpid()}," in line}
    own_ports.discard(f"*:{os.environ['MASTER_PORT']}")  # PyTorch's store, on rank 0
    print(f"Rank {g.rank()} is done, and listens on {sorted(own_ports)}.\n", end="", flush=True)
    g.barrier()
    (shared / "finished").touch()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]), *sys.argv[2:])
