"""What each rank checks of push, pull, sharded embeddings and a shared graph, over gloo."""

import datetime
import functools

import pytest
import torch
import torch.distributed as dist

import khop
from distributed.named_checks import run_checks
from khop import DGLError
from khop.cuda import NDArrayPartition, nccl

SIZE = 11
TABLE = torch.linspace(-1, 1, SIZE * 4).view(SIZE, 2, 2)
# By step and rank. Some ranks read nothing, and some own nothing that is read.
READS = [([0, 3, 3, 10], [3, 1], [9, 2]), ([], [6, 0], []), ([2], [], [2, 4, 7])]
OPTIMIZERS = ("SparseAdagrad", "SparseAdam")
MODES = ("remainder", "range")


def partitions(ranks):
    """Each partition, with the ids of each part. One part of three is empty."""
    bounds = [0, 4, 4, SIZE] if ranks == 3 else [0, 4, SIZE]
    ids = list(range(SIZE))
    yield NDArrayPartition(SIZE, ranks), [ids[part::ranks] for part in range(ranks)]
    ranges = [ids[bounds[part] : bounds[part + 1]] for part in range(ranks)]
    yield NDArrayPartition(SIZE, ranks, "range", bounds), ranges


def place(mode):
    """Return the rank, the number of ranks, their partition and this rank's ids."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    partition, parts = list(partitions(ranks))[MODES.index(mode)]
    return rank, ranks, partition, parts[rank]


def trained(kind, reads, partition=None):
    table = khop.nn.NodeEmbedding(SIZE, 4, "table", partition=partition)
    table.all_set_embedding(TABLE.flatten(1))
    optimizer = getattr(khop.optim, kind)([table], lr=0.1)
    for ids in reads:
        optimizer.zero_grad()
        table(ids).sin().sum().backward()
        optimizer.step()
    return table.all_get_embedding().clone(), optimizer.state_dict()["state"]


def check_exchanges(mode):
    rank, ranks, partition, own = place(mode)
    for step in READS:
        ids = torch.tensor(step[rank], dtype=torch.int32 if rank else torch.int64)
        pulled = nccl.sparse_all_to_all_pull(ids, TABLE[own], partition)
        torch.testing.assert_close(pulled, TABLE[ids])
        came, values = nccl.sparse_all_to_all_push(ids, TABLE[ids] + rank, partition)
        sent = [(node, r) for r in range(ranks) for node in step[r] if node in own]
        assert came.tolist() == [node for node, _ in sent]
        assert values.tolist() == [(TABLE[node] + r).tolist() for node, r in sent]


def check_that_a_bad_id_reaches_all(mode):
    rank, _, partition, own = place(mode)
    table = khop.nn.NodeEmbedding(SIZE, 4, "table", partition=partition)
    assert len(table.weight) == len(own)
    for read in (table, lambda ids: nccl.sparse_all_to_all_pull(ids, TABLE[own], partition)):
        with pytest.raises(DGLError, match=str(SIZE) if rank == 1 else "Rank 1"):
            read(torch.tensor([SIZE if rank == 1 else 0]))


def gradient(name, wrap, **options):
    """Return a layer's gradient for all nodes of the graph in shared memory."""
    g, layer = khop.hetero_from_shared_memory(name), torch.nn.Linear(4, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    sampler, model = khop.dataloading.NeighborSampler([-1]), wrap(layer)
    ((inputs, _, (block,)),) = khop.dataloading.DataLoader(
        g, range(6), sampler, batch_size=6, shuffle=True, **options
    )
    model(TABLE.flatten(1)[inputs])[block.edges()[0]].square().sum().backward()
    return layer.weight.grad


def check_training(kind, mode, expected):
    rank, _, partition, _ = place(mode)
    reads = [step[rank] for step in READS]
    torch.testing.assert_close(trained(kind, reads, partition), expected[kind])


def check_shared_graph(name, expected):
    mean = gradient(name, torch.nn.parallel.DistributedDataParallel, use_ddp=True)
    torch.testing.assert_close(mean * dist.get_world_size(), expected["gradient"])


def checks(name, expected):
    """Return the checks by name. ``expected`` has what one process computes."""
    found = {"shared_graph": functools.partial(check_shared_graph, name, expected)}
    for mode in MODES:
        found[f"exchanges-{mode}"] = functools.partial(check_exchanges, mode)
        found[f"a_bad_id-{mode}"] = functools.partial(check_that_a_bad_id_reaches_all, mode)
        for kind in OPTIMIZERS:
            found[f"{kind}-{mode}"] = functools.partial(check_training, kind, mode, expected)
    return found


def run_rank(_, ranks, records, name):
    together = [[node for ids in step[:ranks] for node in ids] for step in READS]
    expected = {kind: trained(kind, together) for kind in OPTIMIZERS}
    expected["gradient"] = gradient(name, lambda layer: layer)
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=200))
    run_checks(checks(name, expected), records)
    dist.destroy_process_group()
