"""Sample in worker processes, for samplers whose Python code would hold up threads.

PyTorch's loader runs and watches the processes. A batch comes back as one shared buffer, without
the parent graph's tensors: its lazy features find them again on arrival.
"""

import io
import multiprocessing
import pickle
import sys
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.core import DGLGraph, contents
from khop.dataloading.preparation import Preparation
from khop.errors import DGLError
from khop.loading.specs import BatchSpec
from khop.runtime import buffers
from khop.storage import TensorFeature

_ALIGNMENT = 64
_Named = dict[tuple[Any, ...], Any]


class Workers:
    """Processes that sample batches. ``options`` are those of PyTorch's ``DataLoader``."""

    def __init__(self, preparation: Preparation, **options: Any) -> None:
        self._graph, self._specs = preparation.graph, _Specs()
        # Reading a lazy column here drops its source, which the workers may still refer to.
        self._at_start = _parent_objects(self._graph)
        if options.get("multiprocessing_context") is None and _has_new_default():
            # DGL's programs count on forking: they lack a main guard, and share a large graph.
            options["multiprocessing_context"] = "fork"
        self._loader = torch.utils.data.DataLoader(
            _Samples(preparation),
            batch_size=None,
            sampler=self._specs,
            collate_fn=_unchanged,
            # Or else starting the workers would draw from the global generator.
            generator=torch.Generator(),
            **options,
        )

    def sample(self, specs: Iterable[BatchSpec]) -> Generator[BatchSpec, None, None]:
        """Yield each batch, in order, with its sample in place of its seeds."""
        self._specs.specs = specs
        for parcel in self._loader:
            yield _unpack(*parcel, self._graph, self._at_start)  # type: ignore[call-arg]


def _has_new_default() -> bool:
    """Say whether processes start as Python 3.14 starts them on Linux, where older ones fork."""
    method = multiprocessing.get_start_method(allow_none=True)
    return sys.platform == "linux" and sys.version_info >= (3, 14) and method != "spawn"


class _Specs:
    specs: Iterable[BatchSpec] = ()

    def __iter__(self) -> Iterator[bytes]:
        # As plain bytes, since each tensor in a queue would take a shared segment.
        return map(pickle.dumps, self.specs)


class _Samples(torch.utils.data.Dataset):
    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation

    def __getitem__(self, pickled: bytes) -> Any:
        spec, work = pickle.loads(pickled), self._preparation
        return _pack(spec._replace(items=work.sample_alone(spec)), work.graph)


def _unchanged(parcel: Any) -> Any:
    return parcel


def _parent_objects(graph: DGLGraph) -> _Named:
    """Name the large objects that both processes have, building the in-edges for all to share."""
    found: _Named = {}
    for index, frame in enumerate((*contents(graph).node_frames, *contents(graph).edge_frames)):
        for key, column in frame.columns.items():
            if isinstance(column, Tensor):
                found["values", index, key] = column
                continue
            source, rows = column.pending
            found["column", index, key] = column
            if type(source) is TensorFeature and rows is None and source.dtype == column.dtype:
                found["values", index, key] = source.tensor
            else:
                found["source", index, key] = source
    for index, relation in enumerate(contents(graph).relations):
        found["relation", index] = relation
        if (eids := relation.csc().eids) is not None:
            found["eids", index] = eids
    return found


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, graph: DGLGraph) -> None:
        super().__init__(file)
        self._names = {id(value): name for name, value in _parent_objects(graph).items()}
        self.tensors: list[Tensor] = []

    def persistent_id(self, value: Any) -> Any:
        if id(value) not in self._names and _is_plain(value):
            self._names[id(value)] = ("tensor", len(self.tensors))
            self.tensors.append(value)
        return self._names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, DGLGraph):
            # A graph's own pickle would gather every feature.
            return _with_attributes, (type(value), vars(value))
        return NotImplemented


def _with_attributes(kind: type[DGLGraph], attributes: dict[str, Any]) -> DGLGraph:
    graph = object.__new__(kind)
    vars(graph).update(attributes)
    return graph


def _is_plain(value: Any) -> bool:
    if type(value) is not Tensor or not value.is_cpu or value.layout != torch.strided:
        return False
    return not (value.requires_grad or value.is_quantized)


def _pack(batch: Any, graph: DGLGraph) -> tuple[bytes, list[Any], Tensor]:
    packer = _Packer(file := io.BytesIO(), graph)
    packer.dump(batch)
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in packer.tensors]
    starts = np.cumsum([0, *sizes]).tolist()
    layout = [(at, t.dtype, tuple(t.shape)) for at, t in zip(starts, packer.tensors, strict=False)]
    shared = torch.empty(starts[-1], dtype=torch.uint8).share_memory_()
    for place, tensor in zip(layout, packer.tensors, strict=True):
        _view(shared, *place).copy_(tensor)
    return file.getvalue(), layout, shared


def _view(shared: Tensor, start: int, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    size = torch.Size(shape).numel() * dtype.itemsize
    return shared[start : start + size].view(dtype).view(shape)


def _unpack(
    pickled: bytes, layout: list[Any], shared: Tensor, graph: DGLGraph, at_start: _Named
) -> Any:
    known = dict(at_start)
    for index, (start, dtype, shape) in enumerate(layout):
        # Copied out, so that a batch that is kept holds no descriptor open.
        known["tensor", index] = buffers.empty(shape, dtype).copy_(
            _view(shared, start, dtype, shape)
        )
    return _Unpacker(io.BytesIO(pickled), known, graph).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, known: _Named, graph: DGLGraph) -> None:
        super().__init__(file)
        self._known, self._frames = (
            known,
            (*contents(graph).node_frames, *contents(graph).edge_frames),
        )

    def persistent_load(self, name: Any) -> Any:
        if name[0] == "values" and name[2] in self._frames[name[1]]:
            return self._frames[name[1]][name[2]]
        if name not in self._known:
            raise DGLError(f"The graph changed while workers were sampling from it: {name[-1]!r}.")
        return self._known[name]
