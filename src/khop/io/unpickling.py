"""An unpickler that runs nothing but the names that it is given, and the names of plain data."""

import collections
import pickle
import struct
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from khop.errors import DGLError

_PYTHON_STEPS: dict[int, Any] = pickle._Unpickler.dispatch
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_MATRICES = ("csr_matrix", "csc_matrix", "csr_array", "csc_array")


def _filling(step: bytes, kind: type, depth: int | None) -> Callable[["Unpickler"], None]:
    """Allow a step only on a ``kind``, found ``depth`` down the stack or else below the mark."""

    def checked(self: "Unpickler") -> None:
        target = self.metastack[-1][-1] if depth is None else self.stack[-depth]
        if not isinstance(target, kind):
            raise DGLError(f"it adds items to a {type(target).__name__}, which is not plain data.")
        _PYTHON_STEPS[step[0]](self)

    return checked


class Unpickler(pickle._Unpickler):
    """Python's own implementation, since only there can each instruction be checked.

    Args:
        names: What each "module.name" stands for, besides those of plain data.
        classes: Those whose instances the pickle may fill.
    """

    stack: list[Any]
    metastack: list[list[Any]]
    read: Any

    def __init__(self, file: Any, names: Mapping[str, Any], classes: tuple[type, ...]) -> None:
        super().__init__(file, encoding="latin1")
        self._names = {**_PLAIN_NAMES, "copyreg._reconstructor": self._blank_instance, **names}
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        """Return what a name stands for, or refuse it."""
        module = _PYTHON_2_MODULES.get(module, module).replace("numpy._core", "numpy.core")
        if module.startswith("scipy.sparse.") and name in _MATRICES:
            import scipy.sparse

            return getattr(scipy.sparse, name)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if f"{module}.{name}" not in self._names:
            raise DGLError(f"it uses {module}.{name}, which is not plain data.")
        return self._names[f"{module}.{name}"]

    def _blank_instance(self, cls: type, base: type, state: None) -> Any:
        if base is not object or not (cls.__name__ in _MATRICES or issubclass(cls, self._classes)):
            raise DGLError(f"it makes a {cls!r}, which is not plain data.")
        return object.__new__(cls)

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):
            # Fields, sub-arrays or flags could make NumPy read the data as pointers.
            if any(part is not None for part in state[2:5]) or state[7] not in (0, target.flags):
                raise DGLError("it holds an array with fields or objects, which is not plain data.")
        elif not (_is_matrix(target) or isinstance(target, (*_BUILDABLE, *self._classes))):
            raise DGLError(f"it changes {target!r}, which is not plain data.")
        _PYTHON_STEPS[pickle.BUILD[0]](self)
        if _is_matrix(target):
            type(target).check_format(target, full_check=True)

    def _read_bytearray(self) -> None:
        # Python's version allocates the claimed length before it reads.
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(length)))

    dispatch: ClassVar[dict[int, Any]] = _PYTHON_STEPS | {
        pickle.BUILD[0]: _build,
        pickle.BYTEARRAY8[0]: _read_bytearray,
        pickle.SETITEM[0]: _filling(pickle.SETITEM, dict, 3),
        pickle.SETITEMS[0]: _filling(pickle.SETITEMS, dict, None),
        pickle.APPEND[0]: _filling(pickle.APPEND, list, 2),
        pickle.APPENDS[0]: _filling(pickle.APPENDS, list, None),
        pickle.ADDITEMS[0]: _filling(pickle.ADDITEMS, set, None),
    }


def _is_matrix(value: Any) -> bool:
    return type(value).__name__ in _MATRICES


def _dtype(code: str, *_: Any) -> np.dtype:
    dtype = np.dtype(str(code), copy=True)
    if dtype.kind not in "biufcSU":
        raise DGLError(f"it holds an array of dtype {code!r}, which is not plain data.")
    return dtype


def _array(data: Any, dtype: Any, shape: Any = (), order: Any = "C") -> np.ndarray:
    if not isinstance(dtype, np.dtype):
        raise DGLError(f"it holds an array of dtype {dtype!r}, which is not plain data.")
    return np.frombuffer(_as_bytes(data), dtype).reshape(shape, order=order).copy("K")


def _as_bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    """Return bytes that old protocols spell as text. Unlike ``bytes``, this takes no length."""
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


_BUILDABLE = (np.ndarray, collections.OrderedDict)
_PLAIN_TYPES = (bool, complex, dict, float, frozenset, int, list, object, set, slice, str, tuple)
_PLAIN_NAMES: dict[str, Any] = {
    **{f"builtins.{plain.__name__}": plain for plain in _PLAIN_TYPES},
    "_codecs.encode": _as_bytes,
    "builtins.bytearray": lambda *args: bytearray(_as_bytes(*args)),
    "builtins.bytes": _as_bytes,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype)[()],
    "numpy.core.numeric._frombuffer": _array,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
}
