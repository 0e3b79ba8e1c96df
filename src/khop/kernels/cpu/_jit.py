"""Compile kernels with Numba, without the GIL, and cache them on disk.

A kernel allocates nothing: its launcher does, with ``runtime.buffers.empty``. Division follows
NumPy, so dividing by zero raises nothing.
"""

import ast
import contextlib
import functools
import hashlib
import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock

from khop.runtime import interrupts

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# The modules whose code or constants can end up inside a kernel.
_INLINED = ("khop.kernels.cpu.", "khop.kernels.reference.", "khop.rng")


def jit(function: Callable[..., Any]) -> Any:
    """Make a kernel that Python can call.

    It may be a closure over numbers, strings and booleans, which are then compile-time constants;
    wrap its factory in ``functools.cache``. The disk cache notices edits to the kernel's file and
    to the CPU kernels, reference kernels and ``rng`` that it reaches by ``from ... import ...``.
    """
    # Numba names both machine code and cache files after the function.
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    if not all(isinstance(value, int | float | str | None) for value in constants):
        raise TypeError(f"{function.__qualname__} may close only over numbers and strings.")
    function.__qualname__ = "_".join([function.__qualname__, *map(str, constants)])
    kernel = numba.njit(**_OPTIONS)(function)
    # LLVM calls back into Python, where an interrupt would be lost and leave half a kernel.
    kernel.compile = interrupts.postponed()(kernel.compile)
    kernel.run_shares = functools.partial(_run_shares, kernel)
    with contextlib.suppress(RuntimeError):  # The function has no file, so it is not cached.
        kernel._cache = _DiskCache(function)
    return kernel


def inline(function: Callable[..., Any]) -> Any:
    """Make a function that only kernels call, and that is compiled into them."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def _run_shares(*args: Any) -> None:
    _team().run_shares(*args)


@functools.cache
def _team() -> Any:
    # Late, since that module's launcher is itself a kernel.
    return importlib.import_module("khop.kernels.cpu._team")


def cache_folder() -> str | None:
    """Return where kernels are saved, or ``None`` if no folder can be written."""
    with contextlib.suppress(RuntimeError):
        return caching.FunctionCache(cache_folder).cache_path
    return None


class _FirstChoice(caching.CompileResultCacheImpl):
    """Finds ``NUMBA_CACHE_DIR``, or else ``__pycache__``, even if it is read-only."""

    _locator_classes = tuple(
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda _: None})
        for locator in caching.CacheImpl._locator_classes[:2]
    )


class _FirstWritable(caching.CompileResultCacheImpl):
    """Numba's own search, which ends with the user's cache folder, and then the first choice."""

    _locator_classes = (*caching.CacheImpl._locator_classes, *_FirstChoice._locator_classes)


class _DiskCache(caching.FunctionCache):
    """Numba's cache, with an index for each signature and a stamp that covers helper files.

    With one index for all signatures, two processes that compile different ones at once can pair
    a signature with the other's code.
    """

    _impl_class = _FirstWritable

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stamp = _source_stamp(function.__module__)
        self._folder = self.cache_path

    def _index_key(self, signature: Any, codegen: Any) -> str:
        # Numba asks for the key just before each load or save, under its compiler lock.
        key = _digest(str((tuple(map(str, signature)), codegen.magic_tuple())))
        name = f"{self._impl.filename_base}.{key}"
        self._cache_file = _CheckedFiles(self._folder, name, self._stamp)
        return key

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a kernel. A container image may hold it in a folder that is now read-only."""
        first = _FirstChoice(self._py_func).locator.get_cache_path()
        for folder in dict.fromkeys([first, self.cache_path]):
            self._folder = folder
            if (result := super().load_overload(signature, context)) is not None:
                return result
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Save a kernel, unless the disk refuses: that costs only a later compilation."""
        self._folder = self.cache_path
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


class _CheckedFiles(caching.IndexDataCacheFile):
    """An index of one kernel, and its code with a checksum that covers the stamp too.

    Numba writes the index first. If the code's write fails, the new index names the old code.
    """

    def save(self, key: str, data: Any) -> None:
        """Replace both files, whatever state they are in."""
        code = serialize.dumps(data)
        self.flush()
        super().save(key, (self._checksum(code), code))

    def load(self, key: str) -> Any:
        """Return the kernel, or ``None`` if it is absent, damaged or out of date."""
        with contextlib.suppress(Exception):  # A damaged pickle can raise almost anything.
            checksum, code = super().load(key)
            if checksum == self._checksum(code):
                return pickle.loads(code)
        return None

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(f"{numba.__version__} {self._source_stamp}".encode() + code).digest()


@functools.cache
def _source_stamp(module: str) -> str:
    source = inspect.getsource(sys.modules[module])
    imported = {
        name
        for line in ast.parse(source).body
        if isinstance(line, ast.ImportFrom)
        for name in (str(line.module), *(f"{line.module}.{alias.name}" for alias in line.names))
        if name.startswith(_INLINED) and name in sys.modules
    }
    return _digest(source + "".join(map(_source_stamp, sorted(imported))))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread compiles would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
