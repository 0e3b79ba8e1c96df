"""The GPU's picks, labels and cache slots equal the CPU's, bit for bit."""

import itertools

import pytest
import torch

import khop
from gpu.compiling import recorded_launches
from gpu.harness import Twin
from khop.kernels.cpu import labor, pick, ranked, relabel, slots, weighted
from khop.kernels.reference import farthest
from khop.kernels.reference import labor as padded_labor
from khop.kernels.reference import pick as padded
from khop.kernels.reference import relabel as padded_labels
from khop.kernels.reference import slots as reference_slots

DEGREES = [0, 1, 2, 5, 15, 16, 33, 34, 41, 0, 64, 200, 700, 0]
KEY = 2**63 - 12345


def matrix(dtype=torch.int32):
    indptr = torch.tensor([0, *itertools.accumulate(DEGREES)], dtype=dtype)
    size = int(indptr[-1])
    return indptr, torch.randint(300, (size,), dtype=dtype), torch.randperm(size, dtype=dtype)


def some_rows(count=45):
    return torch.cat([torch.arange(len(DEGREES)), torch.randint(len(DEGREES), (count,))])[:count]


def same_on_both(module, name, *args):
    result = getattr(Twin(module.__name__.rpartition(".")[2]), name)(*args)
    torch.testing.assert_close(result, getattr(module, name)(*args), rtol=0, atol=0)


@pytest.mark.parametrize("fanout", [0, 1, 5, 15, 32, 33, 40, 150])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("dtype", "share"), [(torch.int32, None), (torch.int64, 0.3)])
def test_uniform_picks(fanout, replace, dtype, share):
    indptr, indices, eids = matrix(dtype)
    skipped = share and (torch.rand(len(indices)) < share).nonzero()[:, 0]
    graph = (indptr, indices, eids if share else None)
    seeds = (some_rows(), torch.randint(2**40, (45,)))
    same_on_both(pick, "pick_uniform", *graph, *seeds, fanout, replace, KEY, skipped)


@pytest.mark.parametrize("fanout", [3, sum(DEGREES)])
@pytest.mark.parametrize("skipped", [[], [1], [0, 1, 2, 7], range(sum(DEGREES))])
@pytest.mark.parametrize("count", [0, 9])
def test_few_rows_with_no_holes_or_nothing_else(fanout, skipped, count):
    rows, holes = some_rows(count), torch.tensor(skipped, dtype=torch.int64)
    same_on_both(pick, "pick_uniform", *matrix(), rows, rows, fanout, False, 1, holes)


@pytest.mark.parametrize(("drift", "with_chances"), [(0, False), (0.4, False), (1, True)])
@pytest.mark.parametrize("count", [0, 1, 30])
def test_labor_picks(drift, with_chances, count):
    indptr, indices, _ = matrix()
    chances = torch.rand(len(indices), dtype=torch.float64) if with_chances else None
    rule = (chances, 10, KEY, 7, drift)
    rows = some_rows(count + 1)[1:]
    same_on_both(labor, "pick_by_variate", indptr, indices, rows, *rule)
    same_on_both(padded_labor, "pick_padded_by_variate", indptr, indices, rows, *rule)
    same_on_both(ranked, "pick_lowest", indptr, indices, rows, *rule[1:])


@pytest.mark.parametrize("fanout", [0, 4, 40])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1), (torch.float64, 1e-200)])
def test_weighted_picks(fanout, replace, dtype, scale):
    indptr, indices, _ = matrix()
    weights = (torch.rand(len(indices), dtype=dtype) ** 8 * scale) * (indices % 3 > 0)
    weights[3:8] = 0
    items = torch.randint(2**40, (len(DEGREES),))
    same_on_both(weighted, "pick_weighted", indptr, weights, items, fanout, replace, KEY)


@pytest.mark.parametrize("bad", [-1, torch.nan, torch.inf, 1.7e308])
def test_unusable_weights_are_reported(bad):
    weights = torch.tensor([1, bad, bad], dtype=torch.float64)
    arguments = (torch.tensor([0, 1, 3]), weights, torch.arange(2), 1, False, 0)
    assert Twin("weighted").pick_weighted(*arguments) is None


@pytest.mark.parametrize("fanout", [0, 4, 5000])
def test_least_values_with_ties(fanout):
    indptr, indices, _ = matrix()
    same_on_both(weighted, "pick_least", indptr, (indices % 9 - 4).double(), fanout)


@pytest.mark.parametrize("stride", [1, 1 << 20, 1 << 50])
@pytest.mark.parametrize("sizes", [(0,), (0, 0), (7,), (0, 1), (300, 2500), (5, 0, 600, 9)])
def test_labels(stride, sizes):
    first, *rest = (torch.randint(2000, (size,)) * stride for size in sizes)
    if rest and stride < 1 << 50:
        rest[-1] = rest[-1].int()
    same_on_both(relabel, "relabel_ids", first, rest, 2000 * stride)


def test_a_nearly_half_full_hash_table():
    ids = torch.randperm(2048) * 10**9
    same_on_both(relabel, "relabel_ids", ids[:0], [ids], 2**62)


@pytest.mark.parametrize("shape", [(1, 3), (5, 8)])
@pytest.mark.parametrize("finder", [reference_slots, Twin("slots")], ids=["reference", "gpu"])
def test_cache_slots(shape, finder):
    ours, theirs = ([torch.full(shape, -1), torch.zeros(shape).long()] for _ in range(2))
    for now, count in enumerate([20, 0, 70, 9, 9, 30], 1):
        ids = torch.randint(90, (count,))
        found = slots.find(*theirs, ids, now)
        assert finder.find(*ours, ids, now).equal(found)
        absent = ids[found < 0]
        assert reference_slots.claim(*ours, absent, now).equal(slots.claim(*theirs, absent, now))
        torch.testing.assert_close(ours, theirs)


def test_gathering_never_reads_outside_the_table():
    table = torch.arange(1.0, 401).view(4, 100)[1:]
    rows = Twin("gather").gather_rows(table, torch.tensor([2, 3, -1, 2**40]))
    assert rows[0].equal(table[2]) and not rows[1:].any()


@pytest.mark.parametrize("fanout", [1, 5, 32])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("skipped", [None, torch.tensor([0, 4, 900])])
def test_padded_picks(fanout, replace, skipped):
    rows = some_rows()
    same_on_both(padded, "pick_padded", *matrix()[:2], rows, rows, fanout, replace, KEY, skipped)


@pytest.mark.parametrize("stride", [1, 1 << 50])
@pytest.mark.parametrize("sizes", [(0, 5), (7, 0), (300, 2500), (5, 0, 600, 9)])
def test_labels_of_padded_ids(stride, sizes):
    first, *rest = (torch.randint(200, (size,)) * stride for size in sizes)
    for ids in rest:
        ids[len(ids) // 3 :] = -1
    same_on_both(padded_labels, "relabel_padded", first, rest, 200 * stride)


def walked_graph(device):
    generator = torch.Generator().manual_seed(0)
    ends = [tuple(torch.randint(25, (2, size), generator=generator)) for size in (90, 60)]
    g = khop.heterograph({("n", "a", "n"): ends[0], ("n", "b", "n"): ends[1]}, {"n": 27})
    g.edges["a"].data["w"] = torch.randn(90, generator=generator).relu()
    return g.to(device)


def same_walks(gpu, walk):
    found = []
    for device in ("cpu", gpu):
        khop.seed(4)
        with recorded_launches() as launches:
            found.append(walk(walked_graph(device), torch.arange(40, device=device) % 27))
    assert any(launch.name.startswith("_walk") for launch in launches)
    torch.testing.assert_close(found[1], [x.to(gpu) for x in found[0]])


@pytest.mark.parametrize("prob", [None, "w"])
@pytest.mark.parametrize("restart_prob", [None, torch.tensor([0, 0.5, 0.1, 0, 1])])
def test_walks(gpu, prob, restart_prob):
    rule = {"metapath": "aabab", "prob": prob, "restart_prob": restart_prob, "return_eids": True}
    same_walks(gpu, lambda g, starts: khop.sampling.random_walk(g, starts, **rule))


@pytest.mark.parametrize(("p", "q", "prob"), [(2, 0.5, None), (0.3, 3, "w"), (1e-9, 1, None)])
def test_second_order_walks(gpu, p, q, prob):
    def walk(g, starts):
        return khop.sampling.node2vec_random_walk(g["a"], starts[:9], p, q, 3, prob, True)

    same_walks(gpu, walk)


def test_walks_refuse_a_bad_weight(gpu):
    g = khop.graph(([0, 0, 1], [1, 0, 0])).to(gpu)
    g.edata["w"] = torch.tensor([1, -2.0, 1], device=gpu)
    with pytest.raises(khop.DGLError, match="-2"):
        khop.sampling.random_walk(g, [1], length=2, prob="w")
    with pytest.raises(khop.DGLError, match="-2"):
        khop.sampling.node2vec_random_walk(g, [1], 1, 1, 2, "w")


@pytest.mark.parametrize("shape", [(3, 1, 2), (2, 40, 3), (1, 4500, 1)])
def test_farthest_points_with_ties(shape):
    points, starts = torch.randint(9, shape).float(), torch.randint(shape[1], shape[:1])
    same_on_both(farthest, "farthest_points", points, starts, min(shape[1], 12))
