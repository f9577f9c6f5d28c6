"""The numba decorators with which every kernel in the package is compiled.

All of them use unchecked division and assume that no value is NaN, which lets loops vectorize.
Sums are never reordered, so a result does not depend on the memory alignment of an array.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, cast
from zlib import crc32

import numpy as np
from numba import config, njit
from numba.core import event
from numba.extending import is_jitted, register_jitable

_ARITHMETIC_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nnan", "nsz"}}
_CACHE_LINE_BYTES = 64
_UNCACHED_ADVICE = "To keep the result, set NUMBA_CACHE_DIR to a writable directory."

# The names of the modules that define a function which a kernel can call.
_jit_modules: set[str] = set()


def compile_kernel[Function: Callable[..., Any]](
    function: Function, *, nogil: bool = True
) -> Function:
    """Compile `function` on first use, release the GIL during calls, and cache the machine code.

    If no cache directory is writable, each process compiles the kernel again. With
    NUMBA_DISABLE_JIT=1 it runs as Python, where overflow and division by zero raise no warning,
    as in machine code.
    """
    if config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    _jit_modules.add(function.__module__)
    # numba finds cached code by this name. It detects changes to the kernel's source file,
    # but not to a function or constant that the kernel imports.
    function.__qualname__ += f"_{_compute_cache_key(function.__module__):x}"
    dispatcher = njit(nogil=nogil, no_cfunc_wrapper=True, **_ARITHMETIC_OPTIONS)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # neither the installation nor the user's cache directory is writable
        _CompilationLogger.advice = _UNCACHED_ADVICE
    return cast(Function, dispatcher)


def compile_short_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that holds the GIL, because its run time is below a thread switch's."""
    return compile_kernel(function, nogil=False)


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. Omitting the Python wrapper saves compile time."""
    _jit_modules.add(function.__module__)
    decorator = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_ARITHMETIC_OPTIONS)
    return cast(Function, decorator(function))


def register_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels inline `function`. Calls from Python still run the uncompiled function."""
    _jit_modules.add(function.__module__)
    return cast(Function, register_jitable(forceinline=True, **_ARITHMETIC_OPTIONS)(function))


def get_python_function[Function: Callable[..., Any]](kernel: Function) -> Function:
    """Return the uncompiled form of `kernel`, which accepts Python callables as arguments."""
    return cast(Function, getattr(kernel, "py_func", kernel))


@register_inline
def compute_alignment_offset(array: Any) -> int:
    """Return the index of the first entry of the vector `array` that starts a cache line.

    A vector load that spans two cache lines is slower than an aligned one.
    """
    misalignment = np.intp(array.ctypes.data) % _CACHE_LINE_BYTES
    return int((_CACHE_LINE_BYTES - misalignment) // array.itemsize)


def _compute_cache_key(module_name: str) -> int:
    """Compute a checksum of the source files and constants that the module's kernels use."""
    return crc32(b"".join(_iterate_dependencies(module_name, {__name__})), _hash_source(__name__))


def _iterate_dependencies(module_name: str, visited: set[str]) -> Iterator[bytes]:
    """Yield a module's source checksum and constants, then those of the kernels that it imports.

    numba embeds global numbers, arrays and tuples in the machine code, so imported ones are
    included too. Modules in `visited` are skipped, and this one is added to it.
    """
    if module_name in visited:
        return
    visited.add(module_name)
    yield _hash_source(module_name).to_bytes(4)
    package_prefix = module_name.partition(".")[0] + "."
    for value in list(vars(sys.modules[module_name]).values()):
        if isinstance(value, ModuleType):
            if value.__name__.startswith(package_prefix):
                yield from _iterate_dependencies(value.__name__, visited)
        elif isinstance(value, FunctionType) or is_jitted(value):
            if value.__module__ in _jit_modules:
                yield from _iterate_dependencies(value.__module__, visited)
        else:
            yield _serialize_constant(value)


def _serialize_constant(value: object) -> bytes:
    """Serialize a number, array, tuple or named-tuple class. Any other value gives no bytes."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.tobytes()
    if isinstance(value, int | float | complex | np.number):
        return repr(value).encode()
    if isinstance(value, tuple):
        return b",".join(map(_serialize_constant, value))
    if isinstance(value, type) and issubclass(value, tuple):
        return repr(getattr(value, "_fields", ())).encode()
    return b""


@cache
def _hash_source(module_name: str) -> int:
    """Compute the checksum of a module's source file."""
    return crc32(Path(str(sys.modules[module_name].__file__)).read_bytes())


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs, once in each process, why the first fit after an installation is slow."""

    has_logged = False
    advice = "This happens only once."

    def on_start(self, compile_event: Any) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__
        if not self.has_logged and module_name.startswith("qcog."):
            self.has_logged = True
            logging.getLogger(__name__).info("Compiling for this machine. %s", self.advice)

    def on_end(self, compile_event: Any) -> None:
        """Ignore the event. numba requires this method."""


event.register("numba:compile", _CompilationLogger())
