"""Read what ``torch.save`` wrote, onto the CPU.

``torch.load`` is not used: before PyTorch 2.10, a crafted file could make it corrupt memory even
with ``weights_only=True`` (CVE-2026-24747). Here each tensor is a checked view of the file's bytes.
"""

import io
import struct
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.io.unpickling import Unpickler
from khop.runtime.limits import require_memory
from khop.storage.disk import map_file

_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<26xHH")
# The format before PyTorch 1.6 opens with a pickle of this number.
_OLD_SIGNATURE = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_ALIGNMENT = 16


class _Storage(NamedTuple):
    contents: Tensor
    dtype: torch.dtype


def is_torch_file(head: bytes) -> bool:
    """Say whether a file that opens with these 32 bytes is in one of PyTorch's two formats."""
    return head.startswith(_ZIP_SIGNATURE) or head.find(_OLD_SIGNATURE) in (2, 11)


def read_torch_file(
    file: IO[bytes],
    names: Mapping[str, Any] | None = None,
    classes: tuple[type, ...] = (),
    in_memory: bool = True,
) -> Any:
    """Return the tensors and plain data in a file. A damaged one may raise anything.

    Args:
        names, classes: What else it may hold, as in ``Unpickler``.
        in_memory: If false, map the tensors. Writes to them never reach the file.
    """
    head, size = file.read(32), file.seek(0, io.SEEK_END)
    if not is_torch_file(head):
        raise DGLError("it was not written by torch.save.")
    if not head.startswith(_ZIP_SIGNATURE):
        file.seek(0)
        return _read_old_format(file, size)
    mapping = None if in_memory else map_file(file.fileno(), shared=False)
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]

        def unpacked(name: str) -> bytes:
            require_memory(length := archive.getinfo(name).file_size, "bytes", length)
            return archive.read(name)

        def fetch(key: str, length: int) -> Tensor:
            entry = archive.getinfo(f"{root}/data/{key}")
            if entry.file_size != length:
                raise DGLError(f"a tensor of {length} bytes has {entry.file_size} in the file.")
            if entry.compress_type != zipfile.ZIP_STORED:
                return _fill(_blank(length), io.BytesIO(unpacked(entry.filename)))
            file.seek(entry.header_offset)
            skipped = sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
            start = file.seek(skipped, io.SEEK_CUR)
            if start + length > size:
                raise DGLError("it is cut short.")
            if mapping is None or not length or start % _ALIGNMENT:
                return _fill(_blank(length), file)
            return torch.frombuffer(mapping, dtype=torch.uint8, count=length, offset=start)

        if f"{root}/byteorder" in archive.namelist() and unpacked(f"{root}/byteorder") != b"little":
            raise DGLError("it was written on a big-endian machine.")
        pickled = io.BytesIO(unpacked(f"{root}/data.pkl"))
        allowed = {**(names or {}), **TENSOR_NAMES}
        return _StorageUnpickler(pickled, allowed, classes, fetch).load()


def _read_old_format(file: IO[bytes], size: int) -> Any:
    """Its tensors' values follow the pickle, so it may hold nothing that would look at them."""

    def reserve(key: str, length: int) -> Tensor:
        nonlocal size
        if (size := size - length) < 0:
            raise DGLError("it is cut short.")
        return _blank(length).zero_()

    for _ in ("signature", "version", "platform"):
        Unpickler(file, {}, ()).load()
    unpickler = _StorageUnpickler(file, _DENSE_NAMES, (), reserve)
    value, keys = unpickler.load(), Unpickler(file, {}, ()).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise DGLError("it lacks the values of a tensor.")
    for key in keys:
        contents, dtype = unpickler.storages[key]
        if int.from_bytes(file.read(8), "little") * dtype.itemsize != len(contents):
            raise DGLError(f"a tensor of {len(contents)} bytes has another size in the file.")
        _fill(contents, file)
    return value


class _StorageUnpickler(Unpickler):
    def __init__(
        self,
        file: IO[bytes],
        names: Mapping[str, Any],
        classes: tuple[type, ...],
        fetch: Callable[[str, int], Tensor],
    ) -> None:
        super().__init__(file, names, classes)
        self.encoding, self._fetch = "utf-8", fetch
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A matrix could be checked before the tensor under its indices is filled.
        if module.startswith("scipy."):
            raise DGLError(f"it uses {module}.{name}, which only a plain pickle may.")
        return super().find_class(module, name)

    def persistent_load(self, saved: Any) -> _Storage:
        kind, dtype, key, _, count, *view = saved
        if kind != "storage" or any(view) or not isinstance(dtype, torch.dtype) or count < 0:
            raise DGLError("it holds a storage that is not plain data.")
        if key not in self.storages:
            self.storages[key] = _Storage(self._fetch(key, count * dtype.itemsize), dtype)
        return _Storage(self.storages[key].contents, dtype)


def _blank(length: int) -> Tensor:
    require_memory(length, "bytes", length)
    return torch.empty(length, dtype=torch.uint8, device="cpu")


def _fill(contents: Tensor, file: Any) -> Tensor:
    if file.readinto(contents.numpy()) != len(contents):
        raise DGLError("it is cut short.")
    return contents


def _tensor(
    storage: Any,
    offset: int,
    shape: Any,
    strides: Any,
    needs_grad: bool,
    hooks: Any = None,
    bits: Any = None,
) -> Tensor:
    if not isinstance(storage, _Storage) or "torch.q" in str(storage.dtype):
        raise DGLError("it holds a tensor that is not plain data.")
    whole = torch.empty(0, dtype=storage.dtype, device="cpu").set_(
        storage.contents.untyped_storage()
    )
    # Unlike `set_`, `as_strided` refuses to grow the storage.
    tensor = whole.as_strided(shape, strides, offset)
    tensor = tensor.conj() if bits and bits.get("conj") else tensor
    tensor = tensor._neg_view() if bits and bits.get("neg") else tensor
    return tensor.detach().requires_grad_(needs_grad)


def _tensor_of_dtype(storage: _Storage, *arguments: Any) -> Tensor:
    """Rebuild a tensor of a dtype that came after PyTorch's typed storages."""
    return _tensor(storage._replace(dtype=arguments[5]), *arguments[:5], *arguments[6:])


def _with_attributes(tensor: Any, attributes: Any) -> Tensor:
    if not isinstance(tensor, Tensor) or any(hasattr(tensor, name) for name in attributes):
        raise DGLError("it changes a tensor, which is not plain data.")
    vars(tensor).update(attributes)
    return tensor


def _tensor_of_class(rebuild: Any, cls: Any, arguments: Any, attributes: Any) -> Tensor:
    tensor = rebuild(*arguments)
    return _with_attributes(tensor if cls is None else Tensor.as_subclass(tensor, cls), attributes)


def _sparse_tensor(layout: torch.layout, fields: Any) -> Tensor:
    if layout == torch.sparse_coo:
        is_coalesced = fields[3] if len(fields) > 3 else None
        return torch.sparse_coo_tensor(
            *fields[:3], is_coalesced=is_coalesced, check_invariants=True
        )
    return torch.sparse_compressed_tensor(*fields, layout=layout, check_invariants=True)


_LAYOUTS = {str(one): one for one in vars(torch).values() if isinstance(one, torch.layout)}
_DENSE_NAMES: dict[str, Any] = {
    **{
        f"torch.{name}": dtype for dtype, name in torch.storage._dtype_to_storage_type_map().items()
    },
    "torch.storage.UntypedStorage": torch.uint8,
    "torch.Tensor": None,
    "torch._tensor._rebuild_from_type_v2": _tensor_of_class,
    "torch._utils._rebuild_parameter": lambda data, grad, _: torch.nn.Parameter(data, grad),
    "torch._utils._rebuild_parameter_with_state": lambda data, grad, _, attributes: (
        _with_attributes(torch.nn.Parameter(data, grad), attributes)
    ),
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_of_dtype,
}
TENSOR_NAMES: dict[str, Any] = {
    **_DENSE_NAMES,
    "torch._utils._rebuild_sparse_tensor": _sparse_tensor,
    "torch.serialization._get_layout": lambda name: _LAYOUTS[name],
    # This is how a plain pickle holds a tensor's values.
    "torch.storage._load_from_bytes": lambda data: read_torch_file(io.BytesIO(data)),
}
