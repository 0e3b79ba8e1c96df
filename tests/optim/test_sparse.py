import copy
import datetime
import io
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from khop import DGLError
from khop.nn import NodeEmbedding
from khop.optim import SparseAdagrad, SparseAdam

START = torch.linspace(-1, 1, 28).view(7, 4)
# What each of two ranks reads in each step. In the second, one of them reads nothing.
READS = [([0, 3, 3, 6], [3, 1]), ([], [5, 0]), ([2], [2, 4, 6])]


def trained(optimizer_class, reads, state=None, **placement):
    table = NodeEmbedding(7, 4, "table", **placement)
    table.all_set_embedding(START if state is None else state[0])
    optimizer = optimizer_class([table], lr=0.1 if state is None else 9.0)
    if state is not None:
        optimizer.load_state_dict(state[1])
    for ids in reads:
        optimizer.zero_grad()
        table(ids).sin().sum().backward()
        optimizer.step()
    return copy.deepcopy((table.all_get_embedding(), optimizer.state_dict()))


def test_repeated_reads_are_averaged_and_unused_reads_skipped():
    table = NodeEmbedding(3, 1, "table")
    optimizer = SparseAdagrad([table], lr=1, eps=0)
    table([2])
    (table([[1], [1]]) * torch.tensor([[[2.0]], [[4.0]]])).sum().backward()
    optimizer.step()
    assert table.weight.flatten().tolist() == [0, -1, 0]
    assert table.optm_state[0].flatten().tolist() == [0, 9, 0]


def test_zero_grad_may_come_between_forward_and_backward():
    table = NodeEmbedding(2, 1, "table")
    optimizer = SparseAdagrad([table], lr=1, eps=0)
    for row in range(2):
        loss = table([row]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] = 3
    assert table.weight.flatten().tolist() == [-1, -3]
    assert not table.trace


@pytest.mark.parametrize("optimizer_class", [SparseAdagrad, SparseAdam])
def test_resuming_equals_an_unbroken_run(optimizer_class):
    reads, file = [first + second for first, second in READS], io.BytesIO()
    torch.save(trained(optimizer_class, reads[:1]), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed = trained(optimizer_class, reads[1:], state)
    torch.testing.assert_close(resumed, trained(optimizer_class, reads), rtol=0, atol=0)


def test_refusals():
    table = NodeEmbedding(3, 2, "table")
    for params, options, text in [
        ([], {}, "params"),
        ([torch.nn.Embedding(3, 2)], {}, "Embedding"),
        ([table, NodeEmbedding(1, 1, "table")], {}, "distinct names"),
        ([table], {"betas": (0.9, 1.0)}, "betas"),
        ([table], {"eps": -1}, "eps"),
        ([table], {"dtype": torch.int32}, "dtype"),
    ]:
        with pytest.raises(DGLError, match=text):
            SparseAdam(params, 0.1, **options)
    adam = SparseAdam([table], 0.1)
    with pytest.raises(DGLError, match=r"\(3,\), but got \(7,\)"):
        adam.load_state_dict(trained(SparseAdam, [])[1])
    with pytest.raises(DGLError, match="betas"):
        adam.load_state_dict(trained(SparseAdagrad, [])[1])
    with pytest.raises(DGLError, match="id 3"):
        adam.update(torch.tensor([3]), torch.ones(1, 2), table)
    with pytest.raises(DGLError, match="grad"):
        adam.update(torch.tensor([1]), torch.ones(1, 5), table)
    SparseAdagrad([table], 0.1)
    with pytest.raises(DGLError, match="another optimiser"):
        adam.step()


def run_rank(rank, folder):
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    reads, results = [step[rank] for step in READS], []
    for partition in (None, "remainder"):
        halfway = trained(SparseAdam, reads[:1], partition=partition)
        results.append(trained(SparseAdam, reads[1:], halfway, partition=partition))
    filled = NodeEmbedding(3, 1, "filled", lambda rows: rows + 5 + rank)
    torch.save((results, filled([0, 1, 2]).flatten().tolist()), f"{folder}/{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_equal_one_process(tmp_path):
    expected = trained(SparseAdam, [first + second for first, second in READS])
    ranks = [subprocess.Popen([sys.executable, __file__, rank, tmp_path]) for rank in "01"]
    assert [process.wait() for process in ranks] == [0, 0]
    for rank in range(2):
        results, filled = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(results, [expected, expected])
        assert filled == [5, 5, 5]


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
