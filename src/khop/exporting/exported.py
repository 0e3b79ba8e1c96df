"""The call that exports a model, and what it returns."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from khop.errors import DGLError
from khop.exporting.arguments import Arguments, Tensors
from khop.exporting.layout import Layout, find_layout
from khop.exporting.probes import Outcome, Probes, compare, run_model
from khop.exporting.refusals import refusal
from khop.exporting.results import named, plain
from khop.exporting.tracing import evaluating, trace
from khop.io.files import PathLike, replacing


class ExportedModel:
    """What ``export`` made of a model.

    Attributes:
        program: The ``torch.export`` program. It takes its inputs as keywords.
        input_names: The names of the inputs, in the program and in an ONNX file.
        output_names: The names of the results in an ONNX file.
    """

    def __init__(
        self,
        program: ExportedProgram,
        input_names: tuple[str, ...],
        output_names: tuple[str, ...],
        model: nn.Module,
        settings: Mapping[str, Any],
    ) -> None:
        self.program, self.input_names, self.output_names = program, input_names, output_names
        self._model, self._settings = model, settings

    def inputs(self, /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Return by name the tensors (rows, ...) that stand for the model's arguments."""
        arguments = Arguments(self._model, args, kwargs)
        for name in {*self._settings, *arguments.settings}:
            given, fixed = arguments.settings.get(name), self._settings.get(name)
            if given != fixed:
                raise DGLError(f'The model was exported with "{name}" as {fixed}, not {given}.')
        if missing := [name for name in self.input_names if name not in arguments.slots]:
            raise DGLError(f"The arguments lack the inputs {missing}.")
        return arguments.read(self.input_names)


def export(
    model: nn.Module,
    args: tuple[Any, ...],
    path: PathLike | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> ExportedModel:
    """Turn a model that takes graphs into a program of tensors, which runs without khop.

    Each graph becomes its edges, ``src`` (E,) and ``dst`` (E,), and the features (N, ...) or
    (E, ...) and batch sizes (B,) that the model reads. N, E and B may be any numbers. The model is
    traced as after ``eval()``. What would hold only for the example raises ``DGLError``.

    Args:
        model: A module on the CPU.
        args: An example of its arguments: graphs, blocks, tensors, and lists, tuples and dicts of
            them. Numbers and strings are fixed at the values given.
        path: A file to write, ending in ".pt2" for ``torch.export.load`` or in ".onnx". That needs
            the extra ``khop[onnx]``.
        kwargs: An example of its keyword arguments.

    Returns:
        An object with the ``program``, its ``input_names`` and ``output_names``, and a method
        ``inputs(*args, **kwargs)`` that turns any arguments of the model into the inputs.
    """
    if not isinstance(model, nn.Module):
        raise DGLError(f'"model" must be a torch.nn.Module, not {type(model).__name__}.')
    suffix = None if path is None else Path(path).suffix
    if suffix not in (None, ".pt2", ".onnx"):
        raise DGLError(f'"path" must end in ".pt2" or ".onnx", but is {os.fspath(path or "")!r}.')
    onnx_file = _import_onnx() if suffix == ".onnx" else None
    arguments = Arguments(model, args, kwargs)
    example = arguments.read(arguments.slots)
    if not example:
        raise refusal(model, "its arguments hold no graph and no tensor.")
    for name, values in [*example.items(), *model.named_parameters(), *model.named_buffers()]:
        if not values.is_cpu:
            raise refusal(model, f'"{name}" is on {values.device}. Move all to the CPU first.')
    with evaluating(model):
        layout = find_layout(model, arguments, example)
        probes = Probes(arguments, layout, example)
        inputs = _blank(layout, probes.usual())

        def function(tensors: Tensors) -> Any:
            return plain(arguments.call(model, layout.completed(tensors)))

        program = trace(model, arguments, function, inputs)
        trials = run_model(model, arguments, example, probes)
        cases: list[Tensors] = [{name: x.tensors[name] for name in inputs} for x in trials]
        module = program.module()
        compare(model, "the program", trials, [_outcome(module, case) for case in cases])
        output_names = tuple(named(_call(module, cases[0]), inputs))
        if onnx_file is not None:
            data = onnx_file.translated(model, arguments, layout, function, inputs, output_names)
            compare(model, "ONNX Runtime", trials, onnx_file.outcomes(data, cases))
    if path is not None:
        with replacing(path) as file:
            if onnx_file is None:
                torch.export.save(program, file)
            else:
                file.write(data)
    return ExportedModel(program, layout.inputs, output_names, model, arguments.settings)


def _blank(layout: Layout, tensors: Tensors) -> dict[str, Tensor]:
    """Return inputs without the example's features, since a saved program holds its inputs."""
    inputs = {name: tensors[name] for name in layout.inputs}
    return {name: torch.ones_like(x) if x.is_floating_point() else x for name, x in inputs.items()}


def _call(module: nn.Module, inputs: Tensors) -> Any:
    return module(**{name: values.clone() for name, values in inputs.items()})


def _outcome(module: nn.Module, inputs: Tensors) -> Outcome:
    try:
        return list(named(_call(module, inputs)).values())
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _import_onnx() -> Any:
    try:
        from khop.exporting import onnx_file
    except ImportError as error:
        raise DGLError(f"ONNX needs {error.name}: pip install 'khop[onnx]'.") from error
    return onnx_file
