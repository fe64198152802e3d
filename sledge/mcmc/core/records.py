"""C structures that Python and native functions share, declared as annotated classes."""

import ctypes
from typing import Any, Final, cast

import numpy as np
from numpy.typing import NDArray

_C_TYPES: Final = {int: ctypes.c_int64, float: ctypes.c_double, np.uint64: ctypes.c_uint64}


def define_record[Record](declaration: type[Record]) -> type[Record]:
    """Convert the annotated class `declaration` to a ctypes structure whose fields start at zero.

    A field is an `int`, a `float`, an `np.uint64` or another record, embedded by value. Setting an undeclared
    field raises `AttributeError`.
    """
    fields = [(name, _C_TYPES.get(type_, type_)) for name, type_ in declaration.__annotations__.items()]
    # Without `__slots__`, ctypes would store a misspelled field in `__dict__` and leave the real one at zero.
    namespace = {"__slots__": (), "_fields_": fields, "__doc__": declaration.__doc__}
    return cast(type[Record], type(declaration.__name__, (ctypes.Structure,), namespace))


def get_record_address(record: Any) -> int:
    return ctypes.addressof(record)


def view_record(record: Any) -> NDArray[np.void]:
    """Return a zero-dimensional structured array that shares the memory of `record`."""
    return np.frombuffer(record, np.dtype(type(record))).reshape(())
