"""A deferred tensor is a real one to the rest of PyTorch."""

import copy
import functools
import io
import pickle
import threading

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import khop
from fusing import EDGES, KINDS, WIDTH, Case
from watched import need_torchscript


class Cubed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


def gated(x: torch.Tensor, y: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return x * y.sigmoid() + ids.unsqueeze(1)


def product(edges):
    return edges.src["h"] * edges.dst["h"]


def linear(case):
    layer = torch.nn.Linear(WIDTH, WIDTH).double()
    case.leaves += layer.parameters()
    return layer


def test_a_users_autograd_function(case):
    case.check(lambda edges: Cubed.apply(product(edges) / 4) + Cubed.apply(edges.src["h"] / 2))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript(case):
    need_torchscript()
    scripted = torch.jit.script(gated)
    for _ in range(3):  # TorchScript optimises a function after its first calls.
        case.check(lambda edges: scripted(edges.src["h"], product(edges), edges.data["kind"]))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("where", ["inside", "around"])
def test_checkpoints(where, reentrant):
    def gradients(enabled):
        case = Case()
        layer, g = linear(case), case.graph()
        layer.load_state_dict({"weight": case.square, "bias": case.bias})

        def inside(edges):
            return checkpoint(lambda x: layer(x).tanh(), product(edges), use_reentrant=reentrant)

        def around(h):
            g.ndata["h"] = h
            return case.run(lambda edges: layer(product(edges)), g=g)

        with khop.fusion.set_enabled(enabled):
            if where == "inside":
                result = case.run(inside)
            else:
                result = checkpoint(around, case.h, use_reentrant=reentrant)
            result.sin().sum().backward()
        return result, case.h.grad, layer.weight.grad

    torch.testing.assert_close(gradients(True), gradients(False))


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward"])
def test_a_modules_hooks_see_each_edge(case, kind):
    layer, seen = linear(case), []

    def hook(module, *values):
        seen.append(
            [x.clone() for part in values for x in (part if type(part) is tuple else [part])]
        )

    getattr(layer, f"register_{kind}_hook")(hook)
    for enabled in (False, True):
        with khop.fusion.set_enabled(enabled):
            case.run(lambda edges: layer(product(edges))).sin().sum().backward()
    assert len(seen) == 2
    torch.testing.assert_close(*seen)


def test_hooks_and_retained_gradients_of_tensors(case):
    def gradients(enabled):
        kept, seen = [], []

        def message(edges):
            kept.append(edges.src["h"] * edges.data["w"])
            kept[0].retain_grad()
            mapped = kept[0] @ case.square
            mapped.register_hook(lambda grad: seen.append(grad) or 2 * grad)
            return mapped * edges.dst["n"]

        with khop.fusion.set_enabled(enabled):
            return torch.autograd.grad(case.run(message).sin().sum(), case.h), kept[0].grad, seen

    torch.testing.assert_close(gradients(True), gradients(False))


def test_a_gradient_taken_inside_the_function(case):
    def force(edges):
        offset = edges.src["h"] - edges.dst["h"]
        energy = (offset @ case.square).sin().sum()
        return torch.autograd.grad(energy, offset, create_graph=True)[0]

    case.check(force)


def test_a_gradient_that_fusion_has_bypassed_is_refused(case):
    kept = []

    def message(edges):
        kept.append(edges.src["h"])
        return kept[0] * edges.data["w"]

    loss = case.run(message).sum()
    with pytest.raises(khop.DGLError, match="set_enabled"):
        torch.autograd.grad(loss, kept[0])


def test_a_kept_message_has_its_gradient(case):
    def gradient(enabled):
        kept = []
        with khop.fusion.set_enabled(enabled):
            result = case.run(lambda edges: kept.append(product(edges)) or kept[0])
        return torch.autograd.grad(result.sin().sum(), kept[0])

    torch.testing.assert_close(gradient(True), gradient(False))


def test_a_kept_tensor_holds_the_values_from_when_it_was_read(case):
    kept, g = [], case.graph()
    expected = (g.srcdata["h"][case.ends[0]] * case.w).detach()
    case.run(lambda edges: kept.append(edges.src["h"] * edges.data["w"]) or edges.dst["h"], g=g)
    with torch.no_grad():
        g.srcdata["h"].zero_()
        g.edata["w"].zero_()
    torch.testing.assert_close(kept[0] + 0, expected)


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save(x, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "leave",
    [
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: torch.tensor(x.tolist(), dtype=x.dtype),
        lambda x: torch.from_dlpack(x),
        lambda x: torch.from_numpy(x.__array__()),
        lambda x: x.new_empty(0).set_(x.untyped_storage()).view(x.shape),
        lambda x: x.data,
        lambda x: torch.stack(list(x)),
        lambda x: torch.as_tensor(x).clone(),
        lambda x: pickle.loads(pickle.dumps(x)),
        copy.deepcopy,
        saved_and_loaded,
    ],
)
@pytest.mark.unmirrored
def test_values_leave_pytorch(case, leave):
    with torch.no_grad():
        case.check(lambda edges: leave(product(edges)), "edges")


def test_it_prints_as_a_tensor_and_has_an_address(case):
    def message(edges):
        assert product(edges).data_ptr()
        assert repr(product(edges)).startswith("tensor([[")
        assert repr(edges.data["kind"]) == repr(case.kinds)
        return edges.src["h"]

    case.run(message)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(case, mode):
    with mode():
        assert case.check(lambda e: e.src["h"].reshape(EDGES, 2, 3) * e.data["w"][:, None]).fused
    assert case.check(lambda e: e.src["h"] * case.table[e.data["kind"]]).fused


@pytest.mark.parametrize("reducer", ["sum", "edges"])
def test_autocast(reducer):
    case = Case(torch.float32)

    def message(edges):
        return F.linear(edges.src["h"] * case.table[edges.data["kind"]], case.square, case.bias)

    def run(enabled):
        with khop.fusion.set_enabled(enabled), torch.autocast("cpu", torch.bfloat16):
            result = case.run(message, reducer)
        return result, *torch.autograd.grad(result.float().sum(), [case.h, case.weight])

    for fused, plain in zip(run(True), run(False), strict=True):
        assert fused.dtype == plain.dtype
        assert (fused - plain).float().norm() < 0.02 * plain.float().norm()


def test_vmap_inside_the_function(case):
    case.check(lambda edges: torch.vmap(torch.dot)(edges.src["h"], product(edges)))


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_a_transform_around_the_call(case, transform):
    g = case.graph()

    def layer(h):
        g.ndata["h"] = h
        return case.run(product, g=g)

    expected = torch.autograd.functional.jacobian(layer, case.h, vectorize=True)
    torch.testing.assert_close(transform(layer)(case.h), expected)


def test_another_thread(case):
    def message(edges):
        x, results = product(edges), []
        thread = threading.Thread(target=lambda: results.append(x * 2))
        thread.start()
        thread.join()
        return results[0]

    case.check(message)


def test_what_the_function_writes_to_the_graph_is_ordinary(case):
    g = case.graph()
    case.run(lambda edges: edges.data.update(p=product(edges)) or edges.src["h"], g=g)
    assert type(g.edata["p"]) is torch.Tensor
    torch.testing.assert_close(g.edata["p"], case.run(product, "edges"))


def test_khops_operators_take_deferred_tensors(case):
    g = case.graph()
    outcome = case.check(lambda edges: khop.ops.edge_softmax(g, product(edges)) * edges.src["h"])
    assert outcome.stopped_by == "one of khop's operators"


def test_khops_layers_take_deferred_tensors_and_ids(case):
    layer = khop.nn.TypedLinear(WIDTH, WIDTH, KINDS).double()
    case.leaves += layer.parameters()
    outcome = case.check(lambda edges: layer(edges.src["h"][:, :WIDTH], edges.data["kind"]))
    assert not outcome.steps


@pytest.fixture
def compiled():
    yield functools.partial(torch.compile, backend="aot_eager")
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize("part", ["layer", "broken layer", "function", "helper", "hidden helper"])
def test_torch_compile(compiled, part):
    def gradients(chosen):
        def wrapped(function, name):
            return compiled(function, fullgraph=" " not in name) if name == chosen else function

        case = Case()
        g, helper = case.graph(), wrapped(gated, "helper")
        hidden = [wrapped(gated, "hidden helper")]

        def message(edges):
            if chosen == "broken layer":
                torch._dynamo.graph_break()
            h, kind = edges.src["h"], edges.data["kind"]
            return {"m": helper(h, product(edges), kind) + hidden[0](h, product(edges), kind)}

        send = wrapped(message, "function")

        def layer():
            g.update_all(send, khop.function.sum("m", "y"))
            return g.ndata["y"]

        result = wrapped(wrapped(layer, "layer"), "broken layer")()
        return result, torch.autograd.grad(result.sin().sum(), case.h)

    torch.testing.assert_close(gradients(part), gradients(None))


@pytest.mark.slow
def test_only_the_functions_that_call_compiled_modules_are_left_alone(case, compiled):
    model = torch.nn.Sequential(compiled(linear(case), fullgraph=True))
    with khop.fusion.report() as seen:
        case.graph().apply_edges(lambda edges: {"m": model(edges.src["h"])})
        case.graph().apply_edges(lambda edges: {"m": product(edges).sum(1)})
    assert [outcome.stopped_by for outcome in seen.outcomes] == ["torch.compile", None]


@pytest.mark.parametrize("reducer", ["mean", "edges"])
def test_on_the_gpu(gpu, reducer):
    case = Case(device=gpu)

    def message(edges):
        return F.linear(edges.src["h"] * case.table[edges.data["kind"]], case.square, case.bias)

    assert "linear" in case.check(message, reducer).steps
