"""Steps that are captured as a CUDA graph, and replayed."""

import pytest
import torch

import khop
import khop.function as fn


def captured(step, warm_up=True):
    """Return the graph of ``step`` and the tensors that its replays fill."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(warm_up):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        results = step()
    return graph, results


def test_each_replay_drops_other_attention(gpu):
    g, x = khop.add_self_loop(khop.rand_graph(6, 30)).to(gpu), torch.randn(6, 3, device=gpu)
    layer = khop.nn.GATConv(3, 2, 1, attn_drop=0.5).to(gpu)
    graph, shares = captured(lambda: layer(g, x, get_attention=True)[1])
    masks = set()
    for _ in range(3):
        graph.replay()
        masks.add(tuple((shares == 0).flatten().tolist()))
    assert len(masks) == 3


def test_a_replay_follows_new_inputs_in_both_directions(gpu):
    edges = {("n", name, "n"): tuple(torch.randint(5, (2, 9))) for name in "ab"}
    g = khop.batch([khop.heterograph(edges, {"n": 5})] * 2).to(gpu)
    x = torch.randn(10, 2, device=gpu, requires_grad=True)

    def step():
        local = g.local_var()
        local.ndata["x"] = x
        local.apply_edges(fn.u_dot_v("x", "x", "score"))
        local.update_all(fn.u_mul_e("x", "score", "m"), fn.sum("m", "h"))
        pooled = khop.mean_nodes(local, "h") + khop.ops.segment_reduce(g.batch_num_nodes(), x)
        return pooled, *torch.autograd.grad(pooled.square().sum(), x)

    graph, results = captured(step)
    x.detach().normal_()
    graph.replay()
    torch.testing.assert_close(results, step())


def test_a_format_that_was_built_in_a_capture_is_not_kept(gpu):
    x, g = torch.ones(5, 2, device=gpu), khop.rand_graph(5, 9).to(gpu)
    khop.ops.copy_u_sum(khop.rand_graph(5, 9).to(gpu), x)
    captured(lambda: khop.ops.copy_u_sum(g, x), warm_up=False)
    assert g.formats()["created"] == ["coo"]


def test_sampling_is_refused(gpu):
    g, ones = khop.rand_graph(5, 9).to(gpu), torch.ones(1, device=gpu)
    with pytest.raises(khop.DGLError, match="one draw"):
        captured(lambda: (ones + 1, khop.sampling.global_uniform_negative_sampling(g, 2)))


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="PyTorch lacks the tag")
def test_the_compiler_keeps_khops_operators_out_of_its_graphs():
    names = [x for x in torch._C._dispatch_get_all_op_names() if x.startswith("khop::")]
    operators = [getattr(torch.ops.khop, name.removeprefix("khop::")).default for name in names]
    assert operators and all(torch.Tag.cudagraph_unsafe in x.tags for x in operators)
