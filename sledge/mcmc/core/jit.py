"""Compilation of native functions with Numba, and the key of their on-disk cache.

Native functions access memory through raw addresses, so they allocate nothing, count no references and
check no bounds.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, cast

import numba
import numpy as np
from numba import types

from sledge import density

Address = int

_OPTIONS: Final = {"error_model": "numpy", "_nrt": False}
_PACKAGE_DIRECTORY: Final = Path(__file__).parents[1]
_LOADED_FUNCTIONS: Final[list[object]] = []  # an address is valid only while its `cfunc` is alive


def jit[Function: Callable[..., Any]](function: Function, *, force_inline: bool = False) -> Function:
    """Mark `function` as native code. Python can call it only through an address from `compile_*`."""
    compile_lazily = numba.njit(
        no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=force_inline, **_OPTIONS
    )
    return cast(Function, compile_lazily(function))


def inline_jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark `function` as native code that is inlined into each caller, where a call would be costly."""
    return jit(function, force_inline=True)


def compile_record_function(function: Callable[[Any], None], record_type: type[Any]) -> Address:
    """Compile `function` as the C function `void f(record_type *)` and return its address."""
    return _compile_cached(function, types.void(numba.from_dtype(np.dtype(record_type))))


@functools.cache
def compile_density_function(function: Callable[[Address, Address, Address], float]) -> Address:
    """Compile `function` with the signature of a `Density` entry point and return its address."""
    return _compile_cached(function, types.float64(types.int64, types.int64, types.int64))


@functools.cache
def compile_drift_function(function: Callable[[Address, Address, float], float]) -> Address:
    """Compile `function` with the signature that `call_drift` expects and return its address."""
    return _compile_cached(function, types.float64(types.int64, types.int64, types.float64))


def hash_source_tree(directory: Path) -> str:
    """Return a digest of the relative path and the content of every Python file under `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*.py")):
        digest.update(path.relative_to(directory).as_posix().encode())
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


@functools.cache
def get_cache_key() -> str:
    """Return a digest of every source file that can contribute code or a constant to a native function."""
    sources = hash_source_tree(_PACKAGE_DIRECTORY).encode() + Path(density.__file__).read_bytes()
    return hashlib.sha256(sources).hexdigest()[:12]


def _compile_cached(function: Any, signature: Any) -> Address:
    """Compile `function` as a C function with `signature`, or load it from Numba's cache."""
    python_function = function.py_func
    # Numba invalidates its cache only when the function's own file changes, not when a callee's does. It
    # names cache files by `__qualname__`, so the key goes there.
    python_function.__qualname__ = f"{python_function.__name__}_{get_cache_key()}"
    compiled = numba.cfunc(signature, cache=True, **_OPTIONS)(python_function)
    _LOADED_FUNCTIONS.append(compiled)
    return int(compiled.address)
