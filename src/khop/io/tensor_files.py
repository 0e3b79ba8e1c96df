"""Files of named tensors."""

from collections.abc import Mapping
from typing import BinaryIO

from torch import Tensor

from khop.errors import DGLError
from khop.io.files import PathLike, mapped, replacing
from khop.io.stream import Reader, Writer
from khop.storage.disk import map_file

MAGIC = 0xDD5A9FBE3FA2443F


def save_tensors(filename: PathLike, tensor_dict: Mapping[str, Tensor]) -> None:
    """Write tensors of any shape by name, atomically. Booleans are stored as uint8."""
    with replacing(filename) as file:
        writer = Writer(file)
        writer.fields(MAGIC, len(tensor_dict))
        writer.named_tensors(tensor_dict)


def begin_tensors(file: BinaryIO, count: int) -> None:
    """Write what precedes ``count`` names, each followed by its tensor."""
    Writer(file).fields(MAGIC, count, count)


def load_tensors(filename: PathLike, return_dgl_ndarray: bool = False) -> dict[str, Tensor]:
    """Read the tensors that ``save_tensors`` wrote. ``return_dgl_ndarray`` must stay false."""
    if return_dgl_ndarray:
        raise DGLError('khop has no array type of its own; leave "return_dgl_ndarray" false.')
    with mapped(filename) as contents:
        return _read(Reader(contents), copy=True)


def map_tensors(filename: PathLike) -> dict[str, Tensor]:
    """Map the tensors of a file, which the format does not align. Writes never reach the file."""
    with mapped(filename), open(filename, "rb") as file:
        return _read(Reader(map_file(file.fileno(), shared=False)), copy=False)


def _read(reader: Reader, copy: bool) -> dict[str, Tensor]:
    if reader.word() != MAGIC:
        raise DGLError("it was not written by save_tensors.")
    count, tensors = reader.word(), reader.named_tensors(copy)
    if len(tensors) != count:
        raise reader.damaged(f"it should hold {count} tensors, but holds {len(tensors)}")
    return tensors
