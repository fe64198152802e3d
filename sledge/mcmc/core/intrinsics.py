"""Numba intrinsics for native functions: SIMD arithmetic, raw memory access and indirect calls."""

import ctypes
import operator
from collections.abc import Callable
from typing import Any, Final, Protocol

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types

from sledge.mcmc.core.jit import Address

FLOAT_BYTES: Final = 8
SIMD_WIDTH: Final = 8
SIMD_BYTES: Final = SIMD_WIDTH * FLOAT_BYTES

_INT: Final = types.int64
_FLOAT: Final = types.float64
_LLVM_DOUBLE: Final = ir.DoubleType()
_LLVM_VECTOR: Final = ir.VectorType(_LLVM_DOUBLE, SIMD_WIDTH)


class SimdVector(Protocol):
    """`SIMD_WIDTH` doubles in registers. LLVM splits the vector if the CPU's registers are narrower."""

    def __add__(self, other: SimdVector) -> SimdVector: ...

    def __mul__(self, other: SimdVector) -> SimdVector: ...


class _SimdVectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a `SimdVector`."""


_SIMD: Final = _SimdVectorType("SimdVector")


def _create_simd_data_model(manager: Any, simd_type: Any) -> Any:
    return extending.models.PrimitiveModel(manager, simd_type, _LLVM_VECTOR)


def _register_lowering(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    """Make Numba lower a call of `function` to the LLVM IR that `emit(builder, *arguments)` emits."""

    def lower_call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else result

    template = numba.core.typing.make_concrete_template(function.__name__, function, [signature])
    numba.core.typing.templates.infer_global(function, types.Function(template))
    extending.lower_builtin(function, *signature.args)(lower_call)


def _make_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return a function that only native code can call, and that Numba lowers with `emit`."""

    def reject_python_call(*_: object) -> None:
        raise TypeError(f"The intrinsic with signature {signature} can be called only from a @jit function")

    _register_lowering(reject_python_call, signature, emit)
    return reject_python_call


def make_record_cast(record_type: type[Any]) -> Any:
    """Return an intrinsic that casts an address to a reference to the ctypes structure `record_type`."""
    pointer_type = ir.ArrayType(ir.IntType(8), ctypes.sizeof(record_type)).as_pointer()
    numba_type = numba.from_dtype(np.dtype(record_type))
    return _make_intrinsic(numba_type(_INT), lambda builder, address: builder.inttoptr(address, pointer_type))


def _emit_vector_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, _LLVM_VECTOR.as_pointer()), align=FLOAT_BYTES)


def _emit_vector_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, _LLVM_VECTOR.as_pointer()), align=FLOAT_BYTES)


def _emit_element_pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _LLVM_DOUBLE.as_pointer()), [index])


def _emit_shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(indices))(indices))


def _emit_broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_LLVM_VECTOR(None), value, ir.IntType(32)(0))
    return _emit_shuffle(builder, vector, [0] * SIMD_WIDTH)


def _emit_horizontal_sum(builder: Any, vector: Any) -> Any:
    """Emit a pairwise sum of the lanes of `vector`, in an order that does not depend on the CPU."""
    while half := vector.type.count // 2:
        lower, upper = (
            _emit_shuffle(builder, vector, list(range(start, start + half))) for start in (0, half)
        )
        vector = builder.fadd(lower, upper)
    return builder.extract_element(vector, ir.IntType(32)(0))


def _emit_indirect_call(builder: Any, return_type: Any, address: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)


def _emit_double_call(builder: Any, *arguments: Any) -> Any:
    return _emit_indirect_call(builder, _LLVM_DOUBLE, *arguments)


def _emit_void_call(builder: Any, *arguments: Any) -> Any:
    return _emit_indirect_call(builder, ir.VoidType(), *arguments)


extending.register_model(_SimdVectorType)(_create_simd_data_model)
_register_lowering(
    operator.add, _SIMD(_SIMD, _SIMD), lambda builder, a, b: builder.fadd(a, b, flags=["contract"])
)
_register_lowering(
    operator.mul, _SIMD(_SIMD, _SIMD), lambda builder, a, b: builder.fmul(a, b, flags=["contract"])
)

load: Callable[[Address], SimdVector] = _make_intrinsic(_SIMD(_INT), _emit_vector_load)
store: Callable[[Address, SimdVector], None] = _make_intrinsic(types.void(_INT, _SIMD), _emit_vector_store)
broadcast: Callable[[float], SimdVector] = _make_intrinsic(_SIMD(_FLOAT), _emit_broadcast)
sum_lanes: Callable[[SimdVector], float] = _make_intrinsic(_FLOAT(_SIMD), _emit_horizontal_sum)

# Scalar access to element `index` of the array of doubles at `address`.
read: Callable[[Address, int], float] = _make_intrinsic(
    _FLOAT(_INT, _INT),
    lambda builder, address, index: builder.load(_emit_element_pointer(builder, address, index)),
)
write: Callable[[Address, int, float], None] = _make_intrinsic(
    types.void(_INT, _INT, _FLOAT),
    lambda builder, address, index, value: builder.store(
        value, _emit_element_pointer(builder, address, index)
    ),
)

# Indirect calls. The first argument is the address of the callee.
call_density: Callable[[Address, Address, Address, Address], float] = _make_intrinsic(
    _FLOAT(_INT, _INT, _INT, _INT), _emit_double_call
)
call_drift: Callable[[Address, Address, Address, float], float] = _make_intrinsic(
    _FLOAT(_INT, _INT, _INT, _FLOAT), _emit_double_call
)
call_dsyev: Callable[..., None] = _make_intrinsic(types.void(*[_INT] * 10), _emit_void_call)
call_entry: Callable[[Address, Address], None] = _make_intrinsic(types.void(_INT, _INT), _emit_void_call)
