"""Message passing in the tiles that a GPU gets, on rows that are cut, against the CPU's results."""

import math

import pytest
import torch

import khop
import khop.function as fn
from gpu.compiling import recorded_launches
from gpu.harness import HAS_CUDA, counted_waits
from khop import ops
from khop.autograd.attention import attention
from khop.kernels.gpu import _pieces

# With pieces of 8: rows that start and end on cuts, fill a piece exactly, and span many.
DEGREES = [0, 16, 8, 3, 0, 9, 7, 85, 1, 0]
NUM_SRC, NUM_DST, NUM_EDGES = 6, len(DEGREES), sum(DEGREES)
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def _short_pieces_and_no_stale_memory(monkeypatch):
    monkeypatch.setattr(_pieces, "_SHIFTS", (3, 3))
    # This mode fills new memory with NaN, which shows whatever a kernel fails to write.
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def block(degrees=DEGREES):
    dst = torch.repeat_interleave(torch.tensor(degrees))
    src = (torch.rand(len(dst)) ** 3 * (NUM_SRC - 1)).long()
    return khop.create_block((src, dst[torch.randperm(len(dst))]), NUM_SRC, len(degrees))


def results_and_gradients(function, graph, inputs):
    torch.manual_seed(1)
    leaves = [x.to(graph.device).requires_grad_() for x in map(torch.clone, inputs)]
    results = function(graph, *leaves)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    grads = [torch.randint(-2, 3, x.shape).to(x) for x in results]
    return [x.detach().cpu() for x in (*results, *torch.autograd.grad(results, leaves, grads))]


def check(device, function, *shapes, dtype=torch.float32, graph=None):
    graph = block() if graph is None else graph
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    expected = results_and_gradients(function, graph, [x.double() for x in inputs])
    with recorded_launches() as launches:
        found = results_and_gradients(function, graph.to(device), inputs)
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual.dtype, actual.shape) == (dtype, wanted.shape)
        scale = float(wanted.nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(actual.double(), wanted, rtol=0, atol=TOLERANCES[dtype] * scale)
    return [launch.name for launch in launches]


@pytest.mark.parametrize(
    ("function", "shape", "edge_shape", "dtype"),
    [
        (ops.u_mul_e_sum, (2, 100), (2, 1), torch.float32),
        (ops.u_add_e_mean, (3,), (3,), torch.bfloat16),
        (ops.u_mul_e_max, (130,), (1,), torch.float32),
        (ops.u_sub_e_min, (5,), (5,), torch.float64),
        (ops.u_dot_e, (3, 40), (1, 40), torch.float16),
    ],
)
def test_sums_extremes_and_dots(gpu, function, shape, edge_shape, dtype):
    assert check(gpu, function, (NUM_SRC, *shape), (NUM_EDGES, *edge_shape), dtype=dtype)


@pytest.mark.parametrize("width", [1, 8])
def test_edge_softmax(gpu, width):
    assert "_normalise" in check(gpu, ops.edge_softmax, (NUM_EDGES, width))


def test_masked_pieces_and_ties_across_pieces(gpu):
    graph = khop.graph((torch.zeros(40).long(), torch.zeros(40).long())).to(gpu)
    scores = torch.full((40, 2), -math.inf, device=gpu)
    scores[[17, 30], 0], scores[[3, 39], 1] = 1000, -1000
    torch.testing.assert_close(ops.edge_softmax(graph, scores), scores.softmax(0))
    (grad,) = torch.autograd.grad(ops.copy_e_max(graph, scores.requires_grad_()).sum(), scores)
    assert grad.nonzero().tolist() == [[3, 1], [17, 0]]


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_segments(gpu, reducer):
    def reduce(graph, values):
        return ops.segment_reduce(torch.tensor(DEGREES), values, reducer)

    assert check(gpu, reduce, (NUM_EDGES, 4))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_typed_products(gpu, dtype):
    types = torch.tensor([3] * 290 + [0, 1] * 5)[torch.randperm(300)]

    def multiply(graph, x, weights):
        return ops.gather_mm(x, weights, idx_b=types.to(x.device))

    check(gpu, multiply, (300, 20), (5, 20, 70), dtype=dtype)


@pytest.mark.parametrize(
    ("score", "keys", "dtype"),
    [("gatv2", 32, torch.float32), ("additive", 1, torch.bfloat16), ("dot", 3, torch.float64)],
)
@pytest.mark.parametrize("degrees", [DEGREES, [0, 0]], ids=["hubs", "edgeless"])
def test_attention(gpu, score, keys, dtype, degrees):
    def attend(graph, src, dst, extra, weights=None):
        if score == "gatv2":
            return attention(graph._contents.relation(), score, 0.2, src, dst, None, extra)[0]
        return attention(
            graph._contents.relation(), score, 0.2, src, dst, extra, None, weights, 0.3, True
        )

    shapes = [(NUM_SRC, 3, keys), (len(degrees), 3, keys)]
    shapes += [(3, keys)] if score == "gatv2" else [(NUM_SRC, 3, 5), (sum(degrees),)]
    assert "to_sources" in check(gpu, attend, *shapes, dtype=dtype, graph=block(degrees))


@pytest.mark.parametrize("message", [fn.u_dot_v, fn.u_sub_v])
def test_all_relations_share_a_launch(gpu, message):
    ends = {"aa": 70, "ab": 0, "ba": 3, "bb": 20}
    edges = {(k[0], k, k[1]): tuple(torch.randint(4, (2, count))) for k, count in ends.items()}
    graph = khop.heterograph(edges, {"a": 4, "b": 5})

    def send(graph, a, b):
        graph = graph.local_var()
        graph.ndata["x"] = {"a": a, "b": b[1:]}
        graph.apply_edges(message("x", "x", "y"))
        return graph.edata["y"].values()

    launched = check(gpu, send, (4, 2, 7), (6, 2, 7), graph=graph)
    assert launched.count("_by_relation") == 1
    assert "_by_edge" not in launched


def everything(graph, x):
    out = attention(graph._contents.relation(), "dot", 1.0, x, ops.copy_u_max(graph, x))[0]
    return ops.u_mul_e_sum(graph, x, ops.edge_softmax(graph, ops.u_dot_v(graph, x, out)))


def test_a_block_of_another_size_compiles_nothing(gpu):
    from gpu.compiling import specialised

    def specialisations(degrees):
        with recorded_launches() as launches:
            results_and_gradients(everything, block(degrees).to(gpu), [torch.randn(NUM_SRC, 1, 2)])
        return {specialised(launch, 90)[0] for launch in launches}

    assert specialisations([2] * 16) == specialisations([3, 1, 30])


def test_a_step_waits_for_nothing_repeats_exactly_and_follows_the_current_stream(gpu):
    graph, x = (
        block([3000, 5, 0, 900] if HAS_CUDA else [30, 5, 0, 9]).to(gpu),
        torch.randn(NUM_SRC, 2, 8, device=gpu),
    )
    x.requires_grad_()

    def step(values):
        out = everything(graph, values)
        return out, *torch.autograd.grad(out.sum(), values)

    expected, late = step(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        found = step(late.copy_(x.detach()).requires_grad_())
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    torch.use_deterministic_algorithms(False)
    with counted_waits() as waits:
        step(x)
    assert not waits.training


def test_a_gpu_that_is_not_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    check(torch.device("cuda", 1), everything, (NUM_SRC, 2, 8), dtype=torch.float64)


def test_offsets_beyond_32_bits(gpu):
    if HAS_CUDA and torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GiB")
    torch.use_deterministic_algorithms(False)
    # On the host, the pages that nobody touches take no memory.
    x = torch.empty(2**25 + 1, 1, 64, dtype=torch.float16, device=gpu)
    x[-1] = 2
    graph = khop.create_block(([2**25], [0]), len(x), 1).to(gpu)
    assert (ops.copy_u_sum(graph, x) == 2).all()
    assert (ops.copy_u_max(graph, x) == 2).all()
    assert ops.u_dot_v(graph, x, x[-1:]).item() == 256
    assert (attention(graph._contents.relation(), "dot", 1.0, x, x[-1:])[0] == 2).all()
