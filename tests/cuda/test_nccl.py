"""Push, pull, sharded embeddings and a shared graph over gloo, against one process."""

import os

import pytest
import torch

import khop
from cuda_checks import SIZE, checks, partitions, run_rank
from distributed.launching import PATIENT, run_ranks
from distributed.named_checks import Outcomes, selected
from khop import DGLError
from khop.cuda import NDArrayPartition, nccl


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_partitions_map_both_ways(ranks, dtype):
    ids = torch.randint(SIZE, (30,), dtype=dtype)
    for partition, parts in partitions(ranks):
        order, counts = partition.generate_permutation(ids)
        groups = ids[order].split(counts.tolist())
        for part, (own, group) in enumerate(zip(parts, groups, strict=True)):
            assert partition.get_local_indices(part, "cpu").tolist() == own
            assert group.tolist() == [node for node in ids.tolist() if node in own]
            places = partition.map_to_local(group)
            assert places.tolist() == [own.index(node) for node in group.tolist()]
            torch.testing.assert_close(partition.map_to_global(places, part), group)


def test_refusals():
    halves, whole, one = NDArrayPartition(5, 2), NDArrayPartition(5, 1), torch.tensor([1])
    for text, call in {
        "num_parts": lambda: NDArrayPartition(5, 0),
        "mode": lambda: NDArrayPartition(5, 2, "range"),
        "part_ranges": lambda: NDArrayPartition(5, 2, "range", [0, 6, 5]),
        "id 5": lambda: halves.map_to_local(torch.tensor([5])),
        "id 2": lambda: halves.map_to_global(torch.tensor([2]), 1),
        "below 2": lambda: halves.local_size(2),
        "1 parts": lambda: nccl.sparse_all_to_all_pull(one, torch.ones(5), halves),
        "5 rows": lambda: nccl.sparse_all_to_all_pull(one, torch.ones(4), whole),
        "1 rows": lambda: nccl.sparse_all_to_all_push(one, torch.ones(2), whole),
        r"\(5, 1\), not": lambda: khop.nn.NodeEmbedding(5, 1, "table", partition=halves),
    }.items():
        with pytest.raises(DGLError, match=text):
            call()


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def outcomes(request):
    size, name = request.param, f"ranks-{os.getpid()}-{request.param}"
    owner = khop.rand_graph(SIZE, 40).shared_memory(name)
    names = selected(request, test_ranks_equal_one_process)
    found = Outcomes(names, size, lambda records: run_ranks(size, run_rank, size, records, name))
    del owner
    return found


@PATIENT
@pytest.mark.slow
@pytest.mark.parametrize("check", checks(None, None))
def test_ranks_equal_one_process(outcomes, check):
    outcomes.require(check)
