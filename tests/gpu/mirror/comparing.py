"""Make one call on a GPU, and say how it differs from the same call on the CPU."""

import contextlib
import copy
import inspect
import itertools
import random
import traceback
import warnings

import numpy as np
import torch
from torch import Tensor

import khop
from gpu.harness import HAS_CUDA, gpu_path
from gpu.mirror.moving import Mover, UnmovableError, frames_of
from khop import rng

# A share of the largest value. Autocast rounds to float16 again and again.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 0.1}
_AUTOCAST_TOLERANCE = 0.05
_ON_THE_HOST = {
    *("bfs_nodes_generator", "bfs_edges_generator", "dfs_edges_generator", "lap_pe", "svd_pe"),
    *("dfs_labeled_edges_generator", "topological_nodes_generator", "random_walk_pe"),
    *("double_radius_node_labeling", "SAINTSampler.sample"),
    *("NodeEmbedding.all_get_embedding", "MetaPath2Vec.sample", "GraphCollator.collate"),
    "infer_by_layer",
}
"""Some of their results are meant to be on the CPU, wherever the arguments are."""


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value.to_dense() if value.layout != torch.strided else value
    elif isinstance(value, khop.DGLGraph):
        for relation in khop.core.contents(value).relations:
            yield from relation.reverse().coo()
        for frame in frames_of(value):
            for column in frame.columns.values():
                # A copy is read, so that a lazy column stays lazy. A placeholder has no values.
                with contextlib.suppress(khop.DGLError):
                    yield from tensors_in(
                        column if isinstance(column, Tensor) else copy.copy(column).read()
                    )
    elif isinstance(value, khop.sparse.SparseMatrix):
        yield from (value.val, *value.coo())
    elif isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value)[:50]:
            yield from tensors_in(item)


@contextlib.contextmanager
def _same_draws():
    states = rng.get_state(), np.random.get_state(), random.getstate(), torch.get_rng_state()
    keys = None
    if rng._thread.keys is not None:
        rng._thread.keys, keys = itertools.tee(rng._thread.keys)
    try:
        yield
    finally:
        rng._thread.keys = keys
        setters = rng.set_state, np.random.set_state, random.setstate, torch.set_rng_state
        for restore, state in zip(setters, states, strict=True):
            restore(state)


class Repeats:
    """Construct it before the CPU's call, which may change its arguments.

    Attributes:
        outcomes: With and without autocast, an error's text, or each result's device and values.
    """

    def __init__(self, function, args, kwargs, with_autocast):
        self.outcomes, self._changed = {}, [x for x in args if isinstance(x, khop.DGLGraph)]
        with contextlib.suppress(UnmovableError):
            for autocast in (False, True)[: 1 + with_autocast]:
                with _same_draws(), warnings.catch_warnings(), gpu_path(interpreted=False):
                    warnings.simplefilter("ignore")
                    self.outcomes[autocast] = self._repeat(function, args, kwargs, autocast)

    def _repeat(self, function, args, kwargs, autocast):
        # Not the current device, where there is a choice.
        move = Mover(torch.device("cuda", torch.cuda.device_count() - 1))
        args, kwargs = move((args, kwargs))
        if not move.has_moved:
            raise UnmovableError
        signature = inspect.signature(function)
        if getattr(signature.parameters.get("device"), "default", None) == "cpu":
            bound = signature.bind(*args, **kwargs)
            bound.arguments["device"] = move.device
            args, kwargs = bound.args, bound.kwargs
        try:
            with torch.autocast("cuda", enabled=autocast):
                result = function(*args, **kwargs)
            found = [*tensors_in(result), *tensors_in([move(x) for x in self._changed])]
            losses = [x.sum().real.float() for x in found if x.requires_grad and x.is_cuda]
            if losses and torch.is_grad_enabled():
                sum(losses).backward()
            return [(x.device == move.device, x.detach().cpu()) for x in found]
        except Exception as error:
            frames = [
                x for x in traceback.extract_tb(error.__traceback__) if "/khop/" in x.filename
            ]
            places = [f"{x.filename.rpartition('/khop/')[2]}:{x.lineno}" for x in frames[-3:]]
            return f"{error!r:.300} at {places}"

    def faults(self, name, result):
        """Yield what is wrong, given the CPU's ``result``."""
        expected = None
        for autocast, outcome in self.outcomes.items():
            when = "under autocast, " * autocast
            if isinstance(outcome, str):
                yield when + outcome
                continue
            expected = expected or [*tensors_in(result), *tensors_in(self._changed)]
            if len(outcome) != len(expected):
                yield f"{when}{len(outcome)} tensors for {len(expected)}"
            for place, ((is_there, found), wanted) in enumerate(
                zip(outcome, expected, strict=False)
            ):
                if not is_there and name not in _ON_THE_HOST:
                    yield f"{when}tensor {place} is on another device"
                if not HAS_CUDA and (difference := _difference(found, wanted.detach(), autocast)):
                    yield f"{when}tensor {place} {difference}"


def _difference(found, wanted, autocast):
    is_real = wanted.is_floating_point()
    if found.shape != wanted.shape or (found.dtype != wanted.dtype and not (autocast and is_real)):
        return f"is {found.dtype} {tuple(found.shape)}, not {wanted.dtype} {tuple(wanted.shape)}"
    if not (is_real and wanted.numel()):
        return None if found.equal(wanted) else "has other values"
    share = max(_TOLERANCES[wanted.dtype], _AUTOCAST_TOLERANCE * autocast)
    scale = float(wanted.double().nan_to_num(0, 0, 0).abs().max())
    if not found.double().allclose(wanted.double(), 0, share * max(scale, 1e-3), equal_nan=True):
        return f"is off by {float((found.double() - wanted).abs().max()):.3g}, of {scale:.3g}"
    return None
