"""Resolves the addresses of compiled routines in NumPy and SciPy, and of callbacks into Python."""

import ctypes
from functools import cache

import numpy.random._generator
import scipy.linalg.cython_blas
import scipy.linalg.cython_lapack
import scipy.special.cython_special

from ..stdlib.arbitrary_precision import CALLBACKS

INTRINSICS = frozenset({"sqrt", "fabs", "floor", "ceil", "trunc", "round"})
"""The C functions that are emitted as LLVM intrinsics, which have scalar and vector instructions."""

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_numpy_random_library = ctypes.CDLL(numpy.random._generator.__file__)


@cache
def resolve_special_function(name: str, arity: int) -> int:
    """Return the address of the `scipy.special` function `name` on `arity` doubles.

    The function takes one more argument, an int that Cython uses for dispatch.
    """
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for export, capsule in vars(scipy.special.cython_special)["__pyx_capi__"].items():
        if (
            export.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
            and _get_capsule_name(capsule) == signature
        ):
            return int(_get_capsule_pointer(capsule, signature))
    raise LookupError(
        f"scipy.special.cython_special exports no function '{name}' with {arity} double arguments"
    )


@cache
def resolve_lapack_routine(name: str) -> tuple[int, bool]:
    """Return the address of a LAPACK, BLAS or callback routine, and whether its last argument is `info`."""
    if name in CALLBACKS:
        return ctypes.cast(CALLBACKS[name], ctypes.c_void_p).value or 0, True
    lapack, blas = (
        vars(module)["__pyx_capi__"] for module in (scipy.linalg.cython_lapack, scipy.linalg.cython_blas)
    )
    capsule = lapack.get(name) or blas[name]
    return int(_get_capsule_pointer(capsule, _get_capsule_name(capsule))), name in lapack


@cache
def resolve_rng_function(distribution: str) -> int:
    """Return the address of NumPy's C function `random_<distribution>`."""
    return ctypes.cast(getattr(_numpy_random_library, f"random_{distribution}"), ctypes.c_void_p).value or 0
