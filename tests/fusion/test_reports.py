import functools
import os
import subprocess
import sys

import pytest
import torch

import khop
import khop.function as fn
from khop.fusion import call, rules


def weighted(edges):
    return {"m": edges.src["h"] * edges.data["w"]}


def outcome_of(g, message=weighted, reducer=None):
    with khop.fusion.report() as seen:
        g.update_all(message, reducer or fn.sum("m", "y"))
    (outcome,) = seen.outcomes
    return outcome


@pytest.mark.unmirrored
def test_the_report_names_the_function_and_what_stopped_it(case):
    def gated(edges):
        return {"m": (edges.src["h"] + edges.dst["h"]).sigmoid()}

    g = case.graph()
    with khop.fusion.report() as seen:
        for message in (weighted, gated, functools.partial(weighted)):
            g.update_all(message, fn.sum("m", "y"))
    first, second = str(seen).splitlines()
    line = weighted.__code__.co_firstlineno
    assert first == f"weighted (test_reports.py:{line}), 2 calls: fused (mul, built-in sum)"
    assert second.endswith("1 call: partly fused (add), stopped by sigmoid")


def test_a_reducer_of_ones_own_needs_the_messages(case):
    outcome = outcome_of(case.graph(), reducer=lambda nodes: {"y": nodes.mailbox["m"].sum(1)})
    assert outcome.stopped_by == "a reducer of your own"


def test_a_report_ends_with_its_block(case):
    with khop.fusion.report() as seen:
        pass
    case.graph().update_all(weighted, fn.sum("m", "y"))
    assert str(seen) == "No message function was called."


def test_the_setting(case):
    with khop.fusion.set_enabled(False):
        assert outcome_of(case.graph()).stopped_by == "the setting"
    assert outcome_of(case.graph()).fused
    with pytest.raises(khop.DGLError, match="True or False"):
        khop.fusion.set_enabled("no")


@pytest.mark.slow
def test_the_variable():
    command = [sys.executable, "-c", "import khop; print(khop.fusion.is_enabled())"]
    assert (
        subprocess.check_output(command, env={**os.environ, "KHOP_FUSE": "0"}).strip() == b"False"
    )


@pytest.mark.parametrize(
    ("edges", "width", "reason"),
    [
        (call.FEWEST_EDGES - 1, 1024, "too few edges"),
        (call.FEWEST_EDGES, 1024, None),
        (rules.FEWEST_VALUES // 16 - 1, 16, "a lack of wide node features"),
        (rules.FEWEST_VALUES // 16, 16, None),
    ],
)
def test_both_sides_of_each_threshold(real_thresholds, edges, width, reason):
    g = khop.rand_graph(200, edges)
    g.ndata["h"] = h = torch.randn(200, width, dtype=torch.float64, requires_grad=True)
    g.edata["w"] = torch.rand(edges, 1, dtype=torch.float64)
    assert outcome_of(g).stopped_by == reason
    src, dst = g.edges()
    expected = torch.zeros_like(h).index_add(0, dst, h[src] * g.edata["w"])
    results = [(y, torch.autograd.grad(y.sin().sum(), h)) for y in (g.ndata["y"], expected)]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("width", [rules.NARROWEST_SUM - 1, rules.NARROWEST_SUM])
def test_both_sides_of_the_narrowest_sum(real_thresholds, width):
    g = khop.rand_graph(200, 10_000)
    g.ndata["h"] = h = torch.randn(200, width, dtype=torch.float64)
    outcome = outcome_of(g, lambda edges: {"m": edges.src["h"] - edges.dst["h"]})
    assert ("built-in sum" in outcome.steps) == (width == rules.NARROWEST_SUM)
    src, dst = g.edges()
    torch.testing.assert_close(g.ndata["y"], torch.zeros_like(h).index_add(0, dst, h[src] - h[dst]))
