"""Emits calls to NumPy's random number generators and to LAPACK and BLAS."""

from sledge.density import RNG_POINTER

from ..ir.opcodes import Opcode
from ..ir.statements import CallStmt, RngCallStmt
from .expression_emitter import ExpressionEmitter
from .llvm_builder import format_pointer, format_type
from .symbols import resolve_lapack_routine, resolve_rng_function


def emit_external_call(expressions: ExpressionEmitter, call: CallStmt) -> None:
    """Emit an RNG or LAPACK `call`, and store its result in `call.buffer`."""
    result = (
        _emit_rng_call(expressions, call)
        if isinstance(call, RngCallStmt)
        else _emit_lapack_call(expressions, call)
    )
    pointer = expressions.allocator.emit_base_pointer(call.buffer)
    expressions.llvm.emit(f"store {format_type(call.buffer.dtype)} {result}, ptr {pointer}")
    expressions.invalidate_sources(call.writes)


def _emit_rng_call(expressions: ExpressionEmitter, call: CallStmt) -> str:
    """Emit a draw from the bit generator in the workspace header, and return it as a double."""
    llvm = expressions.llvm
    bit_generator = llvm.emit_value(
        f"load ptr, ptr {expressions.allocator.emit_offset_pointer('%workspace', RNG_POINTER)}"
    )
    arguments = [
        ("ptr", bit_generator),
        *(("double", expressions.emit_expr(argument)) for argument in call.arguments),
    ]
    callee = format_pointer(resolve_rng_function(call.routine))
    if call.routine == "binomial":
        # `random_binomial` takes an integer trial count, and a struct in which it caches its setup.
        trial_count = llvm.emit_value(f"fptosi double {arguments[2][1]} to i64")
        arguments[2:] = ("i64", trial_count), ("ptr", llvm.emit_alloca("[32 x i64]"))
    if call.routine in ("binomial", "poisson"):
        return llvm.emit_value(f"sitofp i64 {llvm.emit_call('i64', callee, *arguments)} to double")
    return llvm.emit_call("double", callee, *arguments)


def _emit_lapack_call(expressions: ExpressionEmitter, call: CallStmt) -> str:
    """Emit a Fortran call, which passes every argument by reference, and return `info` (0 for BLAS).

    The target is little-endian, so a pointer to an i64 also serves as a pointer to an int or a char.
    """
    llvm, pointers = expressions.llvm, []
    for argument in call.arguments:
        pointer = operand = expressions.emit_expr(argument)
        if argument.opcode is not Opcode.ADDRESS:
            pointer = llvm.emit_alloca(format_type(argument.dtype))
            llvm.emit(f"store {format_type(argument.dtype)} {operand}, ptr {pointer}")
        pointers.append(pointer)
    address, has_info = resolve_lapack_routine(call.routine)
    info = llvm.emit_alloca("i32")
    llvm.emit_call(
        "void", format_pointer(address), *(("ptr", pointer) for pointer in pointers + [info] * has_info)
    )
    return llvm.emit_value(f"sext i32 {llvm.emit_value(f'load i32, ptr {info}')} to i64")
