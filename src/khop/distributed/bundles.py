"""Nested values with tensors in them, as a folder of ``torch.distributed.checkpoint``.

PyTorch's ``.metadata`` file is a pickle. It is written for PyTorch's own tools and never read:
``index.json`` says the same, and also holds the nesting and a checksum of each tensor.

The planner is driven from here, since ``dcp.save`` sends pickles between ranks. Each tensor is
stored as by ``torch.save``, and read without ``torch.load``.
"""

import collections
import io
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.io.torch_files import read_torch_file
from khop.partition.arrays import DTYPES, as_bytes, dtype_name

_INDEX = "index.json"
_MAPPINGS = {"dict": dict, "counter": lambda pairs: collections.Counter(dict(pairs))}


class Packed(NamedTuple):
    """A value as JSON, in which each of ``tensors`` is described by its name."""

    outline: Any
    tensors: dict[str, Tensor]


def pack(value: Any, name: str) -> Packed:
    """Split ``value`` into JSON and tensors. The JSON of unequal values differs."""
    tensors: dict[str, Tensor] = {}

    def outline(item: Any, path: str) -> Any:
        if isinstance(item, np.generic):
            item = item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, np.ndarray) and item.dtype.kind in "biufc":
            return {"array": outline(torch.tensor(item.copy()), path)}
        if isinstance(item, Tensor) and item.layout == torch.strided:
            key = path if path not in tensors else f"{path}#{len(tensors)}"
            tensors[key] = item = item.detach().cpu().resolve_conj().resolve_neg()
            return {"tensor": [key, dtype_name(item.dtype), [*item.shape], _checksum(item)]}
        if isinstance(item, Mapping):
            pairs = [[outline(key, path), outline(item[key], f"{path}.{key}")] for key in item]
            return {"counter" if isinstance(item, collections.Counter) else "dict": pairs}
        if isinstance(item, list | tuple):
            parts = [outline(part, f"{path}.{place}") for place, part in enumerate(item)]
            return {"tuple": parts} if isinstance(item, tuple) else parts
        raise DGLError(f"{path!r} is a {type(item).__name__}, which a checkpoint cannot hold.")

    return Packed(outline(value, name), tensors)


def write_bundle(folder: Path, entries: Mapping[str, Packed]) -> None:
    """Write a new folder through to disk."""
    import torch.distributed.checkpoint as dcp

    tensors = {key: rows for entry in entries.values() for key, rows in entry.tensors.items()}
    if len(tensors) < sum(len(entry.tensors) for entry in entries.values()):
        raise DGLError(f"The names {list(entries)} overlap; choose names without dots.")
    planner, writer = dcp.DefaultSavePlanner(flatten_state_dict=False), dcp.FileSystemWriter(folder)
    planner.set_up_planner(tensors, is_coordinator=True)
    writer.set_up_storage_writer(True)
    plans, metadata = planner.create_global_plan(
        [writer.prepare_local_plan(planner.create_local_plan())]
    )
    results = writer.write_data(writer.prepare_global_plan(plans)[0], planner).wait()
    writer.finish(metadata, [results])
    places = {result.index.fqn: result.storage_data for result in results}
    index = {
        "entries": {name: entry.outline for name, entry in entries.items()},
        "places": {key: [at.relative_path, at.offset, at.length] for key, at in places.items()},
    }
    with (folder / _INDEX).open("x", encoding="utf-8") as file:
        json.dump(index, file)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(folder)


def read_bundle(folder: Path, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the entries ``names`` that the folder has."""
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        reader = _Reader(folder, index["places"])
        entries = index["entries"]
        return {name: reader.restore(entries[name]) for name in names if name in entries}
    except Exception as error:  # Damaged files can raise almost anything.
        reason = error if isinstance(error, DGLError | OSError) else repr(error)
        raise DGLError(f"The checkpoint {folder} is damaged or incomplete: {reason}") from None


def sync_folder(folder: Path) -> None:
    """Make a folder's list of files outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Reader:
    def __init__(self, folder: Path, places: Mapping[str, Any]) -> None:
        self._folder, self._places = folder, places

    def restore(self, outline: Any) -> Any:
        if isinstance(outline, list):
            return [self.restore(part) for part in outline]
        if not isinstance(outline, dict):
            return outline
        ((kind, content),) = outline.items()
        if kind == "tensor":
            return self._tensor(*content)
        convert: Any = {**_MAPPINGS, "tuple": tuple, "array": Tensor.numpy}[kind]
        return convert(self.restore(content))

    def _tensor(self, key: str, dtype: str, shape: list[int], checksum: int) -> Tensor:
        name, offset, length = self._places[key]
        if Path(name).name != name:
            raise DGLError(f"{name!r} is outside it")
        size, path = torch.Size(shape), self._folder / name
        if not size.numel() * DTYPES[dtype].itemsize <= length <= path.stat().st_size:
            raise DGLError(f"{name} is too short for {key!r}")
        tensor = torch.empty(size, dtype=DTYPES[dtype], device="cpu")
        if tensor.numel():
            with path.open("rb") as file:
                file.seek(offset)
                stored = read_torch_file(io.BytesIO(file.read(length)))
            tensor.copy_(stored.detach())
        if _checksum(tensor) != checksum:
            raise DGLError(f"{key!r} does not match its checksum")
        return tensor


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(as_bytes(tensor).data)
