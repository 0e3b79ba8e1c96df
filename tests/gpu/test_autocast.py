"""CUDA's autocast, which widens other operators than the CPU's does."""

import pytest
import torch

import khop
import khop.function as fn
from khop.kernels.reference.sddmm import EdgeOperands


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_quotient_over_several_relations(gpu, dtype):
    g = khop.heterograph({("n", name, "n"): ([0, 1, 2], [1, 2, 0]) for name in "ab"}).to(gpu)
    g.ndata["p"], g.ndata["q"] = torch.tensor([[8.0, 8, 8], [1, 2, 4]], device=gpu)[..., None]
    with torch.autocast("cuda", dtype):
        g.apply_edges(fn.u_div_v("p", "q", "out"))
    assert [out.flatten().tolist() for out in g.edata["out"].values()] == [[4, 2, 8]] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_pooling_has_the_range_of_pytorchs_sums(gpu, dtype):
    g = khop.batch([khop.graph(([0], [2])), khop.graph(([0], [0]))]).to(gpu)
    g.ndata["x"] = x = torch.tensor([4e4, 4e4, 4e4, 1], dtype=dtype, device=gpu)
    with torch.autocast("cuda", torch.float16):
        sums = khop.sum_nodes(g, "x"), khop.ops.segment_reduce(g.batch_num_nodes(), x)
        g.ndata["w"] = torch.ones_like(x)
        sums += (khop.sum_nodes(g, "x", "w"),)
        shares = khop.softmax_nodes(g, "x")
    assert [found.tolist() for found in sums] == [[12e4, 1]] * 3
    torch.testing.assert_close(shares, torch.tensor([1 / 3, 1 / 3, 1 / 3, 1], device=gpu))


def test_launchers_refuse_mixed_dtypes(gpu):
    from khop.kernels.gpu import sddmm, softplus, spmm, typed_matmul

    wide, ids = torch.ones(2, 1, 1, device=gpu), torch.arange(2, device=gpu)
    narrow, indptr, alike = wide.half(), ids * 2, EdgeOperands(wide, ids, wide, ids)
    for launch in (
        lambda: spmm.spmm_sum(indptr, ids, None, "mul", narrow, wide, False),
        lambda: sddmm.sddmm_coo(narrow, ids, "mul", wide, ids),
        lambda: sddmm.sddmm_relations(wide, "mul", [alike, alike._replace(rhs=narrow)]),
        lambda: sddmm.sddmm_relations(wide, "mul", [alike, alike._replace(rhs_ids=ids.int())]),
        lambda: typed_matmul.segment_outer(indptr, None, narrow, wide),
        lambda: softplus.softplus_slope(wide, narrow, 1, 20),
    ):
        with pytest.raises(khop.DGLError, match="share a dtype"):
            launch()
