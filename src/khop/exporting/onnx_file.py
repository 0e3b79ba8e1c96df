"""Translate a model to ONNX, with the checks that PyTorch's translation would drop."""

import re
from typing import Any

import onnxruntime  # noqa: F401  (its absence is reported before any work is done)
import torch
from onnxscript import ir
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from khop.autograd import composite
from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.layout import Layout
from khop.exporting.onnx_operators import TRANSLATIONS, has_racing_scatter, reduce_rows
from khop.exporting.onnx_trials import run_each
from khop.exporting.probes import Outcome
from khop.exporting.refusals import refusal
from khop.exporting.results import named
from khop.exporting.tracing import Function, trace

OPSET = 18
_MOST_BYTES = 2**31 - 2**24


def translated(
    model: nn.Module,
    arguments: Arguments,
    layout: Layout,
    function: Function,
    inputs: Tensors,
    output_names: tuple[str, ...],
) -> bytes:
    """Return the ONNX file of ``function``, which calls ``model``."""
    if sum(x.nbytes for x in [*model.parameters(), *model.buffers()]) > _MOST_BYTES:
        raise refusal(model, "its weights pass the 2 GB that one ONNX file holds. Write a .pt2.")
    if any(x.dtype == torch.bfloat16 for x in [*inputs.values(), *model.parameters()]):
        raise refusal(model, "ONNX Runtime computes little in bfloat16 on a CPU. Call float().")
    checks = _Checks()

    def with_checks(tensors: Tensors) -> tuple[Tensor, ...]:
        checks.found.clear()
        with checks, composite.reducing_by(reduce_rows):
            results = named(function(tensors))
        # Copies, since a value of ONNX has one name.
        return *[x.clone() for x in results.values()], *[x.clone() for x, _ in checks.found]

    program = trace(model, arguments, with_checks, inputs)
    try:
        done: Any = torch.onnx.export(
            program,
            (),
            dynamo=True,
            opset_version=OPSET,
            optimize=False,
            verbose=False,
            custom_translation_table=TRANSLATIONS,
        )
    except torch.onnx.errors.OnnxExporterError as error:
        raise refusal(model, f"it has no translation to ONNX: {_cause(error)}") from error
    graph = done.model.graph
    if has_racing_scatter(graph):
        advice = "Use index_add or scatter_add."
        raise refusal(model, f"ONNX Runtime loses terms in index_put(accumulate=True). {advice}")
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, *output_names], strict=False):
        _rename(graph, value, name)
    _enforce(graph, layout, [message for _, message in checks.found])
    return ir.to_proto(done.model).SerializeToString()


def outcomes(file: bytes, cases: list[Tensors]) -> list[Outcome]:
    """Return what ONNX Runtime makes of ``file`` with each of ``cases``, which are its inputs."""
    feeds = [{name: values.numpy() for name, values in case.items()} for case in cases]
    return [
        found if isinstance(found, str) else [torch.as_tensor(array) for array in found]
        for found in run_each(file, feeds)
    ]


class _Checks(TorchFunctionMode):
    """Collects the conditions that are asserted, with their messages."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Tensor, str]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._assert_async:
            message = args[1] if len(args) > 1 else "An assertion failed."
            return self.found.append((args[0].reshape(()).bool(), message))
        # PyTorch 2.6 fails to translate these two.
        if func is torch.addcmul and len(args) == 3 and not kwargs:
            return args[0] + args[1] * args[2]
        if func is nn.functional.batch_norm and not kwargs["training"]:
            x, mean, variance = args
            return _normalized(x, mean, variance, kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **(kwargs or {}))


def _normalized(
    x: Tensor, mean: Tensor, variance: Tensor, gain: Any, bias: Any, eps: float
) -> Tensor:
    scale = (variance + eps).rsqrt() * (1 if gain is None else gain)
    shape = (-1, *[1] * (x.ndim - 2))
    result = (x - mean.view(shape)) * scale.view(shape)
    return result if bias is None else result + bias.view(shape)


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return re.split(r"\n|\. Failure message", str(error).strip())[0]


def _rename(graph: Any, value: Any, name: str) -> None:
    for other in [*graph.inputs, *(output for node in graph for output in node.outputs)]:
        if other is not value and other.name == name:
            other.name = f"{name}/inner"
    value.name = name


def _enforce(graph: Any, layout: Layout, messages: list[str]) -> None:
    """Turn the last outputs, one for each of ``messages``, into conditions of the first.

    ONNX has no assertion. So a false condition indexes past the end of a table, in a node that is
    named by the message, and the shape of the first output waits for that node.
    """

    def add(kind: str, *operands: Any, name: str = "", **attributes: Any) -> Any:
        label = f"check {len(graph)}"
        node = ir.node(kind, operands, attributes, name=f"{label}: {name or kind}")
        node.outputs[0].name = label
        graph.append(node)
        return node.outputs[0]

    conditions = [(graph.outputs.pop(), message) for message in reversed(messages)][::-1]
    lengths: dict[Any, Any] = {}
    for value in graph.inputs:
        if layout.shapes[value.name]:
            own = value.name, add("Shape", value, end=1)
            other, length = lengths.setdefault(layout.shapes[value.name][0], own)
            if other != value.name:
                message = f'"{value.name}" must have as many rows as "{other}".'
                conditions.append((add("Equal", own[1], length), message))
    zero, first = add("Constant", value_ints=[0]), graph.outputs[0]
    shape = add("Shape", first)
    for condition, message in conditions:
        index = add("Cast", add("Not", condition), to=int(ir.DataType.INT64))
        shape = add("Add", shape, add("Gather", zero, index, name=message))
    checked = add("Reshape", first, shape, allowzero=1)
    checked.type, checked.shape = first.type, first.shape
    checked.name, first.name = first.name, checked.name
    graph.outputs[0] = checked
