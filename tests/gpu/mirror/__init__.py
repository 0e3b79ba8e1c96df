"""``pytest --mirror``: repeat the public calls of the tests on a GPU, and compare.

The first call of each kind is also made with copies of its arguments on the GPU, and layers and
operators once more under autocast. A test fails if a call that worked on the CPU raises there,
leaves a tensor elsewhere, races between streams, or gives another result.
"""

import collections
import functools
import importlib
import inspect
import threading

import pytest
import torch

from gpu.harness import need_triton
from gpu.mirror.comparing import Repeats
from gpu.mirror.moving import kind_of
from khop.runtime.watchers import is_plain

# The first ones are also run under autocast.
_COMPUTING = ("ops", "nn", "nn.functional", "sparse", "batching")
_OTHERS = (
    *("sampling", "geometry", "transforms", "dataloading", "dataloading.negative_sampler"),
    *("traversal", "measures", "graphbolt", "inference", "models", "utils", "subgraph", "convert"),
)
_PASSING = ("update_all", "apply_edges", "multi_update_all", "pull", "send_and_recv")
_OPERATORS = ("__call__", "__matmul__", "__add__", "__sub__", "__mul__", "__truediv__")
# These choose a device, or reach outside the process.
_LEFT_OUT = {
    *("to", "cpu", "cuda", "local_scope", "reset_parameters", "seed", "copy_to", "pin_memory_"),
    *("shared_memory", "copy_to_shared_memory", "unpin_memory_", "is_pinned", "pin_memory_inplace"),
}
_MOST_KINDS = 12
_kinds = collections.defaultdict(set)
_faults = []


class _State:
    is_open = False


def _is_main_thread():
    return threading.current_thread() is threading.main_thread()


def _mirrored(function, name, computes):
    @functools.wraps(function)
    def call(*args, **kwargs):
        if torch.compiler.is_compiling() or not _State.is_open or not _is_main_thread():
            return function(*args, **kwargs)
        _State.is_open = False
        try:
            label = f"{type(args[0]).__name__}{name}" if name.startswith(".") else name
            kind, seen = kind_of((args, kwargs)), _kinds[label]
            is_watched = not is_plain() or torch.is_autocast_enabled("cpu")
            if kind in seen or len(seen) >= _MOST_KINDS or is_watched:
                return function(*args, **kwargs)
            repeats = Repeats(function, args, kwargs, computes)
            result = function(*args, **kwargs)
            if repeats.outcomes:
                seen.add(kind)
                if fault := next(repeats.faults(label, result), None):
                    _faults.append(f"On a GPU, {label}: {fault}")
            return result
        finally:
            _State.is_open = True

    return call


def _mirror_methods(owner, computes):
    for name, method in list(vars(owner).items()):
        is_public = not name.startswith("_") or name in _OPERATORS
        if inspect.isfunction(method) and is_public and name not in _LEFT_OUT:
            setattr(owner, name, _mirrored(method, f".{name}", computes or name in _PASSING))


def pytest_configure(config):
    need_triton()
    done = {}
    for path in (*_COMPUTING, *_OTHERS, None):
        module = importlib.import_module(f"khop.{path}" if path else "khop")
        for name in set(module.__all__) - _LEFT_OUT:
            value = getattr(module, name)
            if inspect.isfunction(value) and not value.__module__.startswith(
                ("khop.io", "khop.part")
            ):
                done.setdefault(value, _mirrored(value, name, path in _COMPUTING))
                setattr(module, name, done[value])
            elif inspect.isclass(value) and not issubclass(value, torch.utils.data.DataLoader):
                for owner in value.__mro__:
                    if owner.__module__.startswith("khop") and owner not in done:
                        done[owner] = _mirror_methods(owner, path in _COMPUTING)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    _faults.clear()
    _State.is_open = not item.get_closest_marker("unmirrored")
    try:
        result = yield
    finally:
        _State.is_open = False
    if _faults:
        pytest.fail("\n".join(dict.fromkeys(_faults)), pytrace=False)
    return result


def pytest_terminal_summary(terminalreporter):
    if count := sum(map(len, _kinds.values())):
        names = sum(map(bool, _kinds.values()))
        terminalreporter.write_line(f"{count} calls of {names} names were repeated on a GPU")
