"""Each rule fuses what it is meant to, and changes no value or derivative."""

import pytest
import torch
from torch.nn import functional as F

import khop
from fusing import EDGES, WIDTH, Case


def both(edges):
    return torch.cat([edges.src["h"], edges.dst["h"], edges.data["e"]], 1)


def heads(x):
    return x.view(-1, 2, WIDTH // 2)


# With a built-in sum or mean, none of these stores a tensor of edges by features.
SUMMED = {
    "copy": lambda c, e: e.src["h"],
    "weighted": lambda c, e: e.src["h"] * e.data["w"],
    "normalised": lambda c, e: e.src["h"] * e.src["n"] * e.dst["n"] * e.data["w"],
    "divided": lambda c, e: e.src["h"] / (e.dst["n"].square() + 1),
    "difference": lambda c, e: e.src["h"] - e.dst["h"] + e.data["e"],
    "activated": lambda c, e: F.linear(e.src["h"], c.square, c.bias).tanh() * e.data["w"],
    "rectified": lambda c, e: F.relu(e.src["h"] + e.data["e"]) * e.dst["n"],
    "sliced": lambda c, e: e.src["h"][:, 1:5] * e.data["w"],
    "chunked": lambda c, e: e.src["h"].chunk(2, 1)[0] * e.dst["h"].chunk(2, 1)[1],
    "looked up": lambda c, e: e.src["h"] * c.table[e.data["kind"]],
    "embedded": lambda c, e: e.src["h"] - F.embedding(e.data["kind"], c.table),
    "selected": lambda c, e: torch.index_select(c.table, 0, e.data["kind"]) * e.data["w"],
    "mapped": lambda c, e: F.linear(e.src["h"] * c.table[e.data["kind"]], c.square, c.bias),
    "mapped and scaled": lambda c, e: (e.src["h"] * e.data["e"]) @ c.square * e.data["w"],
    "concatenated": lambda c, e: both(e),
    "concatenated and mapped": lambda c, e: F.linear(both(e), c.weight, c.bias),
    "by heads": lambda c, e: heads(e.src["h"]) * e.data["e"][:, :2, None],
    "layer norm": lambda c, e: F.layer_norm(e.src["h"], (WIDTH,)) + e.data["e"],
    "einsum": lambda c, e: torch.einsum("ei,io->eo", e.src["h"], c.square),
}
# These give a few numbers for each edge.
SCORES = {
    "dot": lambda c, e: (e.src["h"] * e.dst["h"]).sum(-1),
    "dot by heads": lambda c, e: (heads(e.src["h"]) * heads(e.dst["h"])).sum(-1, keepdim=True) / 4,
    "bmm": lambda c, e: torch.bmm(e.src["h"][:, None], e.dst["h"][:, :, None]).view(-1),
    "einsum": lambda c, e: torch.einsum("ed,ed->e", e.src["h"], e.dst["h"]),
    "cosine": lambda c, e: F.cosine_similarity(e.src["h"], e.dst["h"]),
    "additive": lambda c, e: F.linear(both(e), c.weight[:1], c.bias[:1]),
    "with a lookup": lambda c, e: (e.src["h"] * c.table[e.data["kind"]]).mean(1),
}


@pytest.mark.parametrize("reducer", ["sum", "mean"])
@pytest.mark.parametrize("name", SUMMED)
def test_sums_store_no_message(case, name, reducer):
    outcome = case.check(lambda edges: SUMMED[name](case, edges), reducer)
    assert outcome.fused
    assert outcome.steps[-1] == f"built-in {reducer}"


@pytest.mark.parametrize("reducer", ["max", "min", "edges", "mailbox"])
@pytest.mark.parametrize("name", SUMMED)
def test_other_reducers_agree(case, name, reducer):
    case.check(lambda edges: SUMMED[name](case, edges), reducer)


@pytest.mark.parametrize("name", SCORES)
def test_scores_store_no_wide_tensor(case, name):
    outcome = case.check(lambda edges: SCORES[name](case, edges), "edges")
    assert outcome.fused
    assert outcome.steps


@pytest.mark.parametrize("shape", ["block", "typed"])
@pytest.mark.parametrize("name", ["normalised", "mapped", "concatenated and mapped"])
def test_blocks_and_typed_graphs_fuse(shape, name):
    case = Case(shape=shape)
    assert case.check(lambda edges: SUMMED[name](case, edges)).fused


def test_a_matrix_for_each_kind_is_not_copied_to_the_edges(case):
    def message(edges):
        return torch.bmm(edges.src["h"][:, None], case.matrices[edges.data["kind"]]).squeeze(1)

    assert "bmm" in case.check(message).steps


def test_a_bias_does_not_reach_a_node_without_edges(case):
    result = case.run(lambda edges: F.linear(edges.src["h"], case.square, case.bias), "mean")
    assert not result[0].any()
    assert result[1:].all()


def test_an_infinite_row_that_no_edge_reads_spoils_no_gradient(case):
    with torch.no_grad():
        case.n[-1] = torch.inf
    case.leaves.pop(1)
    case.check(lambda edges: (edges.src["h"] * edges.src["n"]) @ case.square)


def test_dropout_draws_for_each_edge(case):
    dropped = case.run(lambda edges: F.dropout(edges.src["h"], 0.5), "edges") == 0
    assert len(dropped.unique(dim=0)) > len(case.h)


@pytest.mark.parametrize(
    "message",
    [
        lambda c, e: e.src["h"] * torch.ones(WIDTH + 1),
        lambda c, e: e.src["h"] @ c.weight.T,
        lambda c, e: torch.cat([e.src["h"], e.data["w"][:, 0]], 1),
        lambda c, e: c.table[e.data["kind"] + 3],
        lambda c, e: e.src["h"].view(EDGES, 4, -1),
    ],
)
def test_a_mistake_raises_pytorchs_own_error(case, message):
    errors = []
    for enabled in (False, True):
        with khop.fusion.set_enabled(enabled), pytest.raises((IndexError, RuntimeError)) as caught:
            case.run(lambda edges: message(case, edges))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["normalised", "difference", "mapped", "concatenated and mapped"])
def test_narrower_floats_round_no_worse(name, dtype):
    def error(enabled):
        case, exact = Case(dtype), Case()
        with khop.fusion.set_enabled(enabled):
            result = case.run(lambda edges: SUMMED[name](case, edges))
            expected = exact.run(lambda edges: SUMMED[name](exact, edges))
        assert result.dtype == dtype
        return (result.double() - expected).norm()

    assert error(True) < 2 * error(False)
