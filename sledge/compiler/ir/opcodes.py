"""The opcodes of expression nodes."""

from enum import StrEnum, auto


class Opcode(StrEnum):
    """The operation of an `Expr`. A `StrEnum` hashes in C, which matters for interning and rule tables."""

    # Nodes with typed fields. Each of these opcodes has its own subclass of `Expr`.
    CONSTANT = auto()
    INDUCTION_VARIABLE = auto()
    LOAD = auto()
    ADDRESS = auto()
    LENGTH = auto()
    CALL = auto()
    AFFINE = auto()

    # Real arithmetic. Subtraction is ADD of a NEG.
    ADD = auto()
    NEG = auto()
    MUL = auto()
    DIV = auto()

    # Integer arithmetic that is not affine.
    INT_MUL = auto()
    INT_DIV = auto()
    INT_REM = auto()

    # Comparisons of two reals or two ints. Any comparison with NaN is false.
    LT = auto()
    LE = auto()
    EQ = auto()

    # Logic. Both operands are always evaluated, as are both arms of a SELECT.
    AND = auto()
    OR = auto()
    NOT = auto()
    SELECT = auto()

    # Conversions.
    TO_REAL = auto()
    TO_INT = auto()

    # Autodiff markers: the operand's value with no gradient, and its gradient with the value zero.
    STOP_GRADIENT = auto()
    GRADIENT_ONLY = auto()

    # Bit manipulation, which only codegen creates.
    BITCAST = auto()
    BIT_AND = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
