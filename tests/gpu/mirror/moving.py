"""Copies of a call's arguments on a GPU."""

import collections.abc
import copy
import types

import torch
from torch import Tensor

import khop
from khop.core import contents

_MOST_VALUES, _MOST_ITEMS = 200_000, 20_000


class UnmovableError(Exception):
    """The call is not repeated."""


def _is_khops(value):
    return any(owner.__module__.startswith("khop") for owner in type(value).__mro__)


def frames_of(graph):
    return (*contents(graph).node_frames, *contents(graph).edge_frames)


def kind_of(value, depth=0):
    """Describe ``value`` just well enough to tell calls that may take different paths."""
    if isinstance(value, Tensor):
        return str(value.dtype), value.ndim, value.numel() == 0
    if isinstance(value, khop.DGLGraph) and "_contents" in vars(value):
        return len(value.etypes) > 1, value.is_block, value.num_edges() == 0, value.batch_size > 1
    if isinstance(value, dict):
        return frozenset((str(key), kind_of(item, depth)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(kind_of(item, depth) for item in value[:5])
    if isinstance(value, str | bool | None):
        return value
    if _is_khops(value) and hasattr(value, "__dict__") and not depth:
        return type(value), *(kind_of(item, 1) for item in vars(value).values())
    return type(value)


class Mover:
    """Call it with any value. What is shared stays shared, and nothing leads back to the original.

    Attributes:
        has_moved: Whether any data has gone to the device.
    """

    def __init__(self, device):
        self.device, self.has_moved, self._copies = device, False, {}

    def __call__(self, value):
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._moved(value)
        return self._copies[id(value)][1]

    def _moved(self, value):
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, khop.DGLGraph):
            return self._graph(value)
        if isinstance(value, torch.nn.Module):
            return self._module(value)
        if isinstance(value, khop.sparse.SparseMatrix):
            self._require(max(*value.shape, value.nnz) <= _MOST_ITEMS)
            return khop.sparse.val_like(value.to(self.device), self(value.val))
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, torch.device):
            return self.device
        if type(value) is dict:
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
            self._require(len(value) <= _MOST_ITEMS)
            items = map(self, value)
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        module = type(value).__module__
        self._require(not isinstance(value, collections.abc.Iterator | torch.Generator))
        self._require(
            not module.startswith(("khop.distributed", "khop.storage.", "torch_geometric"))
            or type(value) is khop.storage.TensorFeature
        )
        if isinstance(value, khop.dataloading.ClusterGCNSampler):  # Its parts stay on the host.
            return value
        if _is_khops(value) and hasattr(value, "__dict__") and not module.endswith("builtins"):
            clone = object.__new__(type(value))
            self._copies[id(value)] = value, clone
            vars(clone).update({name: self(item) for name, item in vars(value).items()})
            return clone
        if isinstance(value, types.FunctionType) and value.__closure__:
            return (
                value
                if value.__module__.startswith(("khop", "torch", "gpu"))
                else self._closure(value)
            )
        return value

    def _closure(self, function):
        self._copies[id(function)] = function, function
        try:
            cells = tuple(types.CellType(self(x.cell_contents)) for x in function.__closure__)
        except ValueError:  # A variable that is not set yet.
            raise UnmovableError from None
        defaults = self(function.__defaults__)
        return types.FunctionType(function.__code__, function.__globals__, None, defaults, cells)

    def _require(self, condition):
        if not condition:
            raise UnmovableError

    def _tensor(self, tensor):
        self._require(type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu)
        self._require(tensor.layout == torch.strided and tensor.numel() <= _MOST_VALUES)
        self._require(khop.runtime.watchers.is_plain(tensor))
        self.has_moved = True
        return tensor.detach().to(self.device).requires_grad_(tensor.requires_grad)

    def _graph(self, graph):
        self._require(max(graph.num_nodes(), graph.num_edges()) <= _MOST_ITEMS)
        self._require(graph.device.type == "cpu")
        self.has_moved, moved = True, graph.to(self.device)
        for own, frame in zip(frames_of(graph), frames_of(moved), strict=True):
            for key, column in own.columns.items():
                if isinstance(column, Tensor):
                    frame.columns[key] = self(column)
                    continue
                source, rows = column.pending
                self._require(type(source) is khop.storage.TensorFeature)
                rows = None if rows is None else self(rows)
                frame.columns[key] = type(column)(self(source), rows, None, column.dtype)
        return moved

    def _module(self, module):
        hooks = [x._forward_hooks or x._forward_pre_hooks for x in module.modules()]
        caches = [x for name, x in vars(module).items() if "cached" in name]
        self._require(not any(hooks) and not any(isinstance(x, Tensor) for x in caches))
        try:
            return copy.deepcopy(module).to(self.device)
        except RuntimeError:  # It holds the results of an earlier call.
            raise UnmovableError from None
