"""The values that DGL's binary formats are made of, all little-endian.

A list is a 64-bit count and its items; a string is a list of UTF-8 bytes. A tensor is a header,
its shape, its size in bytes and its data.
"""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from khop.errors import DGLError

_TENSOR_MAGIC = 0xDD5E40F096B4A13F
# Magic, reserved, device type, device id, axes, kind, bits, lanes.
_TENSOR_HEADER = struct.Struct("<QQiiiBBH")
_WORD = struct.Struct("<Q")
_MOST_AXES = 32
_SHAPES = [struct.Struct(f"<{axes + 1}Q") for axes in range(_MOST_AXES + 1)]
# By (kind, bits). NumPy has no bfloat16, so that one is read as the otherwise unused uint16.
_DTYPES: dict[tuple[int, int], tuple[torch.dtype, np.dtype]] = {
    (0, 8): (torch.int8, np.dtype("<i1")),
    (0, 16): (torch.int16, np.dtype("<i2")),
    (0, 32): (torch.int32, np.dtype("<i4")),
    (0, 64): (torch.int64, np.dtype("<i8")),
    (1, 8): (torch.uint8, np.dtype("<u1")),
    (2, 16): (torch.float16, np.dtype("<f2")),
    (2, 32): (torch.float32, np.dtype("<f4")),
    (2, 64): (torch.float64, np.dtype("<f8")),
    (4, 16): (torch.bfloat16, np.dtype("<u2")),
}
_CODES = {dtype: code for code, (dtype, _) in _DTYPES.items()} | {torch.bool: (1, 8)}
STORED_DTYPES = frozenset(_CODES)


class Reader:
    """Reads values from a buffer. Nothing is allocated before the buffer is known to hold it."""

    def __init__(self, buffer: Any) -> None:
        self.buffer, self.size, self.position = buffer, len(buffer), 0

    def damaged(self, reason: str) -> DGLError:
        """Return the error for bytes that make no sense at the current position."""
        return DGLError(f"it is damaged or cut short near byte {self.position}: {reason}.")

    def skip(self, count: int) -> int:
        """Move on by ``count`` bytes, and return where they start."""
        start = self.position
        if start + count > self.size:
            raise self.damaged(f"{count} bytes should follow, but it ends at byte {self.size}")
        self.position = start + count
        return start

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        """Read fixed-size fields."""
        return layout.unpack_from(self.buffer, self.skip(layout.size))

    def word(self) -> int:
        """Read an unsigned 64-bit integer."""
        return _WORD.unpack_from(self.buffer, self.skip(8))[0]

    def expect(self, value: int, what: str) -> None:
        """Read a word that must equal ``value``."""
        if self.word() != value:
            raise self.damaged(f"expected {what}")

    def words(self) -> np.ndarray:
        """Read a list (K,) of unsigned 64-bit integers, as a view of the buffer."""
        count = self.word()
        return np.frombuffer(self.buffer, "<u8", count, self.skip(8 * count))

    def text(self) -> str:
        """Read a string."""
        start = self.skip(self.word())
        try:
            return self.buffer[start : self.position].decode()
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None

    def array(self) -> np.ndarray:
        """Read a tensor as a view of the buffer."""
        magic, _, _, _, axes, kind, bits, lanes = self.unpack(_TENSOR_HEADER)
        if magic != _TENSOR_MAGIC or not 0 <= axes <= _MOST_AXES:
            raise self.damaged("expected a tensor")
        if (kind, bits) not in _DTYPES or lanes != 1:
            raise self.damaged(f"a tensor has the unknown dtype {kind, bits, lanes}")
        dtype = _DTYPES[kind, bits][1]
        *shape, size = self.unpack(_SHAPES[axes])
        too_wide = not size and math.prod(filter(None, shape)) >= 2**60
        if too_wide or size != math.prod(shape) * dtype.itemsize:
            raise self.damaged(f"a tensor of shape {tuple(shape)} claims {size} bytes")
        return np.ndarray(shape, dtype, self.buffer, self.skip(size))

    def named_tensors(self, copy: bool = True) -> dict[str, Any]:
        """Read a list of names with their tensors, as copies or as views of the buffer."""
        tensors = {}
        for _ in range(self.word()):
            name, array = self.text(), self.array()
            tensor = torch.from_numpy(array.copy() if copy else array)
            tensors[name] = tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor
        return tensors


class Writer:
    """Writes what ``Reader`` reads."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def fields(self, *values: int) -> None:
        """Write unsigned 64-bit integers."""
        self.file.write(struct.pack(f"<{len(values)}Q", *values))

    def words(self, values: Sequence[int]) -> None:
        """Write a list of unsigned 64-bit integers."""
        self.fields(len(values), *values)

    def text(self, value: str) -> None:
        """Write a string."""
        if not isinstance(value, str):
            raise DGLError(f"Only names that are strings can be saved, not {value!r}.")
        self.fields(len(value.encode()))
        self.file.write(value.encode())

    def tensor(self, tensor: Tensor) -> None:
        """Write a tensor of any shape. The format has no booleans, so they become uint8."""
        self.tensor_in_pieces(tensor.shape, tensor.dtype, [tensor])

    def tensor_in_pieces(
        self, shape: Sequence[int], dtype: torch.dtype, pieces: Iterable[Tensor]
    ) -> None:
        """Write a tensor of ``shape`` that is given as consecutive ``pieces`` of its rows."""
        header = (_TENSOR_MAGIC, 0, 1, 0, len(shape), *_CODES[dtype], 1)
        self.file.write(_TENSOR_HEADER.pack(*header))
        self.fields(*shape, math.prod(shape) * dtype.itemsize)
        for piece in filter(Tensor.numel, pieces):
            values = piece.detach().cpu().contiguous()
            values = values.view(torch.int16) if values.dtype == torch.bfloat16 else values
            self.file.write(values.numpy().data)

    def named_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Write a list of names with their tensors."""
        if not isinstance(tensors, Mapping):
            raise DGLError(f"Expected a dict of tensors, not {type(tensors).__name__}.")
        self.fields(len(tensors))
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor):
                raise DGLError(f"{name!r} must be a tensor, not {type(tensor).__name__}.")
            if tensor.dtype not in _CODES or tensor.layout != torch.strided:
                raise DGLError(f"The format cannot hold {name!r}: {tensor.dtype}, {tensor.layout}.")
            self.text(name)
            self.tensor(tensor)
