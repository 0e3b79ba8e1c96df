"""CUDA graphs. A replay repeats the device's work on the same memory, and none of the host's."""

import contextlib

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from gpu.pretend import machine


class CUDAGraph:
    def __init__(self):
        self.tape = []

    def replay(self):
        with machine.hidden(), torch.no_grad():
            for work, (args, kwargs), results in self.tape:
                again = tree_leaves(work(*args, **kwargs))
                for old, new in zip(tree_leaves(results), again, strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextlib.contextmanager
def graph(cuda_graph):
    """Unlike a card, this also does the work while it captures it."""
    machine.state.tape = cuda_graph.tape
    try:
        yield
    finally:
        machine.state.tape = None


def record(work, args, kwargs, results):
    """If a stream is capturing, add a call that has just given ``results``."""
    if machine.state.tape is not None:
        # Aliases keep the present shapes, and their own count of changes.
        with machine.hidden():
            kept = tree_map_only(torch.Tensor, lambda x: x.data, ((args, kwargs), results))
        machine.state.tape.append((work, *kept))
