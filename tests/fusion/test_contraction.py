import functools

import pytest
import torch

from fusing import EDGES, KINDS, NODES, Case
from khop.fusion.contraction import Factor, contract
from khop.fusion.places import Lookup
from khop.structure import Relation


def check(places, into, shapes, shape, device="cpu"):
    case = Case(device=device)
    relation = Relation.from_coo(*case.ends, NODES, NODES)
    ids = {"u": case.ends[0], "v": case.ends[1], "k": case.kinds}
    ids["e"] = torch.arange(EDGES, device=device)
    counts, lookup = {"u": NODES, "v": NODES, "e": EDGES, "k": KINDS}, Lookup(case.kinds, KINDS)
    case.leaves = [
        torch.randn(counts[at], *size, dtype=torch.float64, device=device, requires_grad=True)
        for at, size in zip(places, shapes, strict=False)
    ]
    pairs = list(zip(places, case.leaves, strict=True))
    product = functools.reduce(torch.mul, (table[ids[at]] for at, table in pairs))
    expected = product.new_zeros(counts[into], *shape)
    expected = expected.index_add(0, ids[into], product.sum_to_size(EDGES, *shape))
    factors = [Factor(lookup if at == "k" else at, table) for at, table in pairs]
    result = contract(relation, lookup if into == "k" else into, shape, factors)
    torch.testing.assert_close(case.derivatives(result), case.derivatives(expected))


PLACES = [("k", "v"), ("k", "e"), ("uk", "v"), ("uv", "k"), ("ke", "u"), ("uke", "v"), ("ukv", "e")]


@pytest.mark.parametrize(("places", "into"), PLACES)
@pytest.mark.parametrize("shapes", [[(2, 3)] * 3, [(2, 3), (2, 1), (1, 1)]])
def test_products_against_plain_indexing(places, into, shapes):
    check(places, into, shapes, (2, 3))


@pytest.mark.parametrize(("places", "into"), PLACES[2:])
@pytest.mark.parametrize("last", [(2, 3), (1, 1)])
def test_dot_products_against_plain_indexing(places, into, last):
    check(places, into, [(2, 3), (2, 3), last], (2, 1))


@pytest.mark.parametrize(("places", "into"), [("uk", "v"), ("ukv", "e")])
def test_on_the_gpu(gpu, places, into):
    check(places, into, [(2, 3)] * 3, (2, 3), gpu)
