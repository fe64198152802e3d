"""Scalar expression nodes and their constructors, which fold constants and simplify.

Nodes are immutable and interned (hash-consed): structurally equal expressions are the same object, which
gives common subexpression elimination. Create them with the functions and operators here, never with the
node classes' constructors.

Expressions are pure and cannot trap. Codegen clamps any index that it cannot prove in bounds and guards every
integer division, so a pass may move an expression anywhere that its `reads` allow.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from .buffers import Buffer, DType
from .opcodes import Opcode

type Operand = Expr | float
type Source = Buffer | InductionVariable
"""State that an expression can read."""
type _Bounds = tuple[float, float]

_INT64_BOUNDS = (-(2**63), 2**63 - 1)
_NO_SOURCES: frozenset[Source] = frozenset()
_EXPENSIVE_OPCODES = frozenset((Opcode.CALL, Opcode.DIV))
_serials = itertools.count()
_interned: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


class Expr:
    """A scalar expression node: `opcode` applied to `args`. Subclasses add the fields of other operands."""

    __slots__ = (
        "__weakref__",
        "args",
        "depth",
        "dtype",
        "gradient_sources",
        "high",
        "is_expensive",
        "low",
        "opcode",
        "reads",
        "serial",
    )

    is_constant: ClassVar[bool] = False

    def __init__(
        self, dtype: DType, opcode: Opcode, args: tuple[Expr, ...], source: Source | None = None
    ) -> None:
        self.opcode = opcode
        self.dtype = dtype
        self.args = args
        self.serial = next(_serials)
        """The creation order, which is the canonical order of the terms of an `AffineExpr`."""
        reads = gradient_sources = _NO_SOURCES if source is None else frozenset((source,))
        is_expensive, depth = opcode in _EXPENSIVE_OPCODES, 0
        for argument in args:
            reads = argument.reads if reads <= argument.reads else reads | argument.reads
            inherited = argument.gradient_sources
            gradient_sources = inherited if gradient_sources <= inherited else gradient_sources | inherited
            is_expensive, depth = is_expensive or argument.is_expensive, max(depth, argument.depth)
        is_differentiable = dtype == "real" and opcode is not Opcode.STOP_GRADIENT
        self.reads: frozenset[Source] = reads
        """The buffers and induction variables that the value depends on."""
        self.gradient_sources: frozenset[Source] = gradient_sources if is_differentiable else _NO_SOURCES
        """The buffers that the gradient propagates back to."""
        self.is_expensive: bool = is_expensive
        """Whether the expression contains a call or a real division."""
        self.depth: int = depth + 1
        self.low: float = math.nan
        """With `high`, inclusive bounds on the value. Both are NaN for a real whose range is unknown."""
        self.high: float = math.nan

    @property
    def constant_value(self) -> float:
        """The value of a constant. Raises TypeError for any other node."""
        raise TypeError(f"expected a constant expression, got opcode '{self.opcode}'")

    @property
    def constant_int(self) -> int:
        """The value of an int constant, such as a size. Raises TypeError for any other node."""
        if isinstance(value := self.constant_value, int):
            return value
        raise TypeError(f"expected an int constant, got {value!r}")

    @property
    def is_data_only(self) -> bool:
        """Whether the value depends only on the data and on induction variables."""
        return all(
            isinstance(source, InductionVariable) or source.contents is not None for source in self.reads
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("an Expr has no truth value at compile time; use select()")

    def __add__(self, other: Operand) -> Expr:
        return add(self, as_expr(other))

    def __radd__(self, other: Operand) -> Expr:
        return add(as_expr(other), self)

    def __sub__(self, other: Operand) -> Expr:
        return add(self, -as_expr(other))

    def __rsub__(self, other: Operand) -> Expr:
        return add(as_expr(other), -self)

    def __mul__(self, other: Operand) -> Expr:
        return multiply(self, as_expr(other))

    def __rmul__(self, other: Operand) -> Expr:
        return multiply(as_expr(other), self)

    def __truediv__(self, other: Operand) -> Expr:
        return divide(self, as_expr(other))

    def __rtruediv__(self, other: Operand) -> Expr:
        return divide(as_expr(other), self)

    def __floordiv__(self, other: Operand) -> Expr:
        return _make_int_division(Opcode.INT_DIV, self, as_expr(other))

    def __mod__(self, other: Operand) -> Expr:
        return _make_int_division(Opcode.INT_REM, self, as_expr(other))

    def __neg__(self) -> Expr:
        return negate(self)

    def __lt__(self, other: Operand) -> Expr:
        return _make_comparison(Opcode.LT, self, as_expr(other))

    def __le__(self, other: Operand) -> Expr:
        return _make_comparison(Opcode.LE, self, as_expr(other))

    def __gt__(self, other: Operand) -> Expr:
        return _make_comparison(Opcode.LT, as_expr(other), self)

    def __ge__(self, other: Operand) -> Expr:
        return _make_comparison(Opcode.LE, as_expr(other), self)

    def equals(self, other: Operand) -> Expr:
        """Build the run-time comparison for equality. `==` compares node identity, for interning."""
        return _make_comparison(Opcode.EQ, self, as_expr(other))

    def __and__(self, other: Expr) -> Expr:
        return _make_logical(Opcode.AND, self, other)

    def __or__(self, other: Expr) -> Expr:
        return _make_logical(Opcode.OR, self, other)

    def __invert__(self) -> Expr:
        if self.is_constant:
            return as_expr(not self.constant_value)
        return self.args[0] if self.opcode is Opcode.NOT else make_node(Opcode.NOT, "bool", self)


class ConstantExpr(Expr):
    """A real, int or bool literal."""

    __slots__ = ("constant_value",)
    is_constant = True
    constant_value: float

    def __init__(self, dtype: DType, value: float) -> None:
        super().__init__(dtype, Opcode.CONSTANT, ())
        self.constant_value = value


class InductionExpr(Expr):
    """The current value of an induction variable."""

    __slots__ = ("variable",)

    def __init__(self, dtype: DType, variable: InductionVariable) -> None:
        super().__init__(dtype, Opcode.INDUCTION_VARIABLE, (), variable)
        self.variable = variable


class BufferExpr(Expr):
    """A node that refers to a buffer: its ADDRESS, its run-time LENGTH, or a `LoadExpr`."""

    __slots__ = ("buffer",)

    def __init__(self, dtype: DType, opcode: Opcode, buffer: Buffer) -> None:
        super().__init__(dtype, opcode, (), buffer)
        self.buffer = buffer


class LoadExpr(BufferExpr):
    """The element `buffer[index]`. `index` is also the only item of `args`."""

    __slots__ = ("index",)

    def __init__(self, dtype: DType, buffer: Buffer, index: Expr) -> None:
        Expr.__init__(self, dtype, Opcode.LOAD, (index,), buffer)
        self.buffer, self.index = buffer, index


class CallExpr(Expr):
    """A call of `primitive` on `args`."""

    __slots__ = ("primitive",)

    def __init__(self, dtype: DType, primitive: Primitive, args: tuple[Expr, ...]) -> None:
        super().__init__(dtype, Opcode.CALL, args)
        self.primitive = primitive


class AffineExpr(Expr):
    """The integer `offset + sum(coefficients[k] * args[k])`. No item of `args` is affine or constant."""

    __slots__ = ("coefficients", "offset")

    def __init__(
        self, dtype: DType, args: tuple[Expr, ...], coefficients: tuple[int, ...], offset: int
    ) -> None:
        super().__init__(dtype, Opcode.AFFINE, args)
        self.coefficients, self.offset = coefficients, offset


@dataclass(eq=False)
class InductionVariable:
    """The index of a `ForStmt`, in `range(limit)`. `limit` is the trip count, kept for range analysis."""

    limit: Expr
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def value(self) -> Expr:
        """The expression that reads the variable; the constant 0 if the loop runs at most once."""
        return _intern_node(InductionExpr, "int", (0, max(self.limit.high - 1, 0)), self)


@dataclass(frozen=True, eq=False)
class Primitive:
    """A real function that compiles to a call into the C library or SciPy, with its derivative rule."""

    name: str
    origin: Literal["c", "scipy"]
    fold: Callable[..., Any]
    """Evaluates the function on Python floats, for constant folding."""
    partials: Callable[..., Sequence[Operand]]
    """Maps `(result, *arguments)` to the partial derivative with respect to each argument."""

    def __call__(self, *operands: Operand) -> Expr:
        args = tuple([to_real(operand) for operand in operands])
        if all(argument.is_constant for argument in args):
            with np.errstate(all="ignore"):
                return as_expr(float(self.fold(*(argument.constant_value for argument in args))))
        return _intern_node(CallExpr, "real", None, self, args)


def _intern_node[*Fields](
    node_class: Callable[[DType, *Fields], Expr], dtype: DType, bounds: _Bounds | None, *fields: *Fields
) -> Expr:
    """Return the unique `node_class(dtype, *fields)`, or a constant if `bounds` admit a single int."""
    if dtype == "int":
        if bounds is None or bounds[0] < _INT64_BOUNDS[0] or bounds[1] > _INT64_BOUNDS[1]:
            bounds = _INT64_BOUNDS
        if bounds[0] == bounds[1]:
            return as_expr(int(bounds[0]))
    key = (node_class, dtype, fields)
    node = _interned.get(key)
    if node is None:
        node = _interned[key] = node_class(dtype, *fields)
        if bounds is not None:
            node.low, node.high = bounds
    return node


def make_node(opcode: Opcode, dtype: DType, *args: Expr, bounds: _Bounds | None = None) -> Expr:
    """Intern a node whose only operands are `args`, with no algebraic simplification."""
    return _intern_node(Expr, dtype, bounds, opcode, args)


def as_expr(operand: Operand) -> Expr:
    """Convert a Python bool, int or float to a constant node. An `Expr` is returned unchanged."""
    if isinstance(operand, Expr):
        return operand
    dtype: DType = "bool" if isinstance(operand, bool) else "int" if isinstance(operand, int) else "real"
    value = float(operand) if dtype == "real" else operand
    # The key holds the repr because, as floats, 0.0 equals -0.0 and NaN differs from itself.
    key = (dtype, repr(value))
    node = _interned.get(key)
    if node is None:
        node = _interned[key] = ConstantExpr(dtype, value)
        overflows = dtype == "int" and not _INT64_BOUNDS[0] <= value <= _INT64_BOUNDS[1]
        node.low, node.high = _INT64_BOUNDS if overflows else (value, value)
    return node


TRUE, FALSE, ZERO = as_expr(True), as_expr(False), as_expr(0)


def make_load(buffer: Buffer, index: Operand = 0) -> Expr:
    """Build `buffer[index]`, folded to a constant if the element is known at compile time."""
    index = as_expr(index)
    contents = buffer.contents
    if buffer.is_constant and contents is not None and index.is_constant:
        offset = index.constant_int
        if 0 <= offset < contents.size:
            return as_expr(contents[offset].item())
    return _intern_node(LoadExpr, buffer.dtype, (buffer.low, buffer.high), buffer, index)


def make_address(buffer: Buffer) -> Expr:
    """Build a pointer to `buffer`, for an argument of a LAPACK or BLAS routine."""
    return _intern_node(BufferExpr, "int", None, Opcode.ADDRESS, buffer)


def make_length(buffer: Buffer) -> Expr:
    """Build the run-time element count of `buffer`."""
    return _intern_node(BufferExpr, "int", None, Opcode.LENGTH, buffer)


def to_real(operand: Operand) -> Expr:
    value = as_expr(operand)
    if value.dtype == "real":
        return value
    if value.is_constant:
        return as_expr(float(value.constant_value))
    if value.dtype == "bool":
        return select(value, 1.0, 0.0)
    return make_node(Opcode.TO_REAL, "real", value, bounds=(float(value.low), float(value.high)))


def to_int(value: Expr) -> Expr:
    """Convert `value` to an int, truncating toward zero. An out-of-range real gives an arbitrary int."""
    if value.dtype == "int":
        return value
    if value.dtype == "bool":
        return select(value, 1, 0)
    if value.opcode is Opcode.TO_REAL:
        return value.args[0]
    if value.is_constant and abs(value.constant_value) < 2**62:
        return as_expr(int(value.constant_value))
    return make_node(Opcode.TO_INT, "int", value)


def to_bool(value: Expr) -> Expr:
    """Convert `value` to a condition that is true where it is nonzero."""
    if value.opcode is Opcode.SELECT and value.dtype == "int" and (value.low, value.high) == (0, 1):
        condition, if_true, if_false = value.args
        return (condition & to_bool(if_true)) | (~condition & to_bool(if_false))
    return value if value.dtype == "bool" else ~value.equals(0)


def convert_dtype(value: Expr, dtype: DType) -> Expr:
    return to_real(value) if dtype == "real" else to_int(value) if dtype == "int" else to_bool(value)


def get_affine_form(value: Expr) -> tuple[dict[Expr, int], int]:
    """Decompose the int `value` into a coefficient for each non-affine term (atom) and a constant offset."""
    if value.is_constant:
        return {}, value.constant_int
    if isinstance(value, AffineExpr):
        return dict(zip(value.args, value.coefficients, strict=True)), value.offset
    return {value: 1}, 0


def make_affine(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """Build `offset + sum(scale * term)` in canonical form, so that indices compare by identity."""
    merged: dict[Expr, int] = {}
    for term, scale in terms:
        atoms, term_offset = get_affine_form(term)
        offset += scale * term_offset
        for atom, coefficient in atoms.items():
            merged[atom] = merged.get(atom, 0) + scale * coefficient
    args = tuple(sorted((atom for atom in merged if merged[atom]), key=lambda atom: atom.serial))
    coefficients = tuple(merged[atom] for atom in args)
    if not args:
        return as_expr(offset)
    if coefficients == (1,) and offset == 0:
        return args[0]
    negated = {atom: -coefficient for atom, coefficient in merged.items()}
    bounds = (offset - _compute_upper_bound(negated), offset + _compute_upper_bound(merged))
    return _intern_node(AffineExpr, "int", bounds, args, coefficients, offset)


def _compute_upper_bound(terms: dict[Expr, int]) -> float:
    """Bound `sum(scale * atom)` from above.

    An induction variable whose trip count depends on outer loops is replaced by that trip count, which is
    tighter than interval arithmetic for triangular loops, as in `x[t - k]`.
    """
    interval_bound = sum(scale * (atom.high if scale > 0 else atom.low) for atom, scale in terms.items())
    dependent = [
        atom
        for atom, scale in terms.items()
        if scale > 0 and isinstance(atom, InductionExpr) and not atom.variable.limit.is_constant
    ]
    if not dependent:
        return interval_bound
    innermost = max(dependent, key=lambda atom: atom.variable.serial)
    remaining = dict(terms)
    scale = remaining.pop(innermost)
    atoms, offset = get_affine_form(innermost.variable.limit)
    for atom, coefficient in atoms.items():
        remaining[atom] = remaining.get(atom, 0) + scale * coefficient
    return min(interval_bound, scale * (offset - 1) + _compute_upper_bound(remaining))


def _promote_operands(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Convert both operands to real if either is real, and otherwise to int."""
    if left.dtype == "real" or right.dtype == "real":
        return to_real(left), to_real(right)
    return to_int(left), to_int(right)


def add(left: Expr, right: Expr) -> Expr:
    left, right = _promote_operands(left, right)
    if left.dtype == "int":
        return make_affine([(left, 1), (right, 1)])
    if left.is_constant and right.is_constant:
        return as_expr(left.constant_value + right.constant_value)
    if left.is_constant and left.constant_value == 0:
        return right
    if right.is_constant and right.constant_value == 0:
        return left
    return make_node(Opcode.ADD, "real", left, right)


def negate(value: Expr) -> Expr:
    if value.dtype != "real":
        return make_affine([(to_int(value), -1)])
    if value.is_constant:
        return as_expr(-value.constant_value)
    return value.args[0] if value.opcode is Opcode.NEG else make_node(Opcode.NEG, "real", value)


def multiply(left: Expr, right: Expr) -> Expr:
    """Build `left * right` in canonical form: a constant factor first, and any negation outermost."""
    left, right = _promote_operands(left, right)
    if right.is_constant:
        left, right = right, left
    if left.dtype == "int":
        if left.is_constant:
            return make_affine([(right, left.constant_int)])
        corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
        return make_node(Opcode.INT_MUL, "int", left, right, bounds=(min(corners), max(corners)))
    if left.opcode is Opcode.NEG:
        return -multiply(left.args[0], right)
    if right.opcode is Opcode.NEG:
        return -multiply(left, right.args[0])
    if left.is_constant:
        factor = left.constant_value
        if right.is_constant:
            return as_expr(factor * right.constant_value)
        if abs(factor) == 1:
            return right if factor == 1 else -right
        if abs(factor) in (0.5, 2) and right.opcode is Opcode.MUL and right.args[0].is_constant:
            return factor * right.args[0] * right.args[1]
    return make_node(Opcode.MUL, "real", left, right)


def divide(left: Expr, right: Expr) -> Expr:
    """Build the real quotient `left / right`. Int operands are converted to real."""
    left, right = to_real(left), to_real(right)
    if right.is_constant:
        if left.is_constant:
            with np.errstate(all="ignore"):
                return as_expr(float(np.divide(left.constant_value, right.constant_value)))
        if right.constant_value in (1, 2, 4):
            return left * (1 / right.constant_value)
    return make_node(Opcode.DIV, "real", left, right)


def _make_int_division(opcode: Opcode, left: Expr, right: Expr) -> Expr:
    """Build an INT_DIV or INT_REM that truncates toward zero, as Stan does. A zero divisor acts as 1."""
    left, right = to_int(left), to_int(right)
    if left.is_constant and right.is_constant:
        dividend, divisor = left.constant_int, right.constant_int or 1
        quotient = abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)
        return as_expr(quotient if opcode is Opcode.INT_DIV else dividend - quotient * divisor)
    if opcode is Opcode.INT_REM:
        magnitude = max(abs(right.low), abs(right.high), 1) - 1
        is_nonnegative = left.low >= 0
    else:
        magnitude = max(abs(left.low), abs(left.high)) // max(right.low, 1)
        is_nonnegative = min(left.low, right.low) >= 0
    return make_node(opcode, "int", left, right, bounds=(0 if is_nonnegative else -magnitude, magnitude))


def _make_comparison(opcode: Opcode, left: Expr, right: Expr) -> Expr:
    """Build an LT, LE or EQ, folded to TRUE or FALSE if the operands' bounds decide it."""
    left, right = _promote_operands(left, right)
    if left.opcode is Opcode.TO_REAL and right.is_constant:
        threshold = right.constant_value
        if threshold.is_integer() and abs(threshold) < 2**31:
            left, right = left.args[0], to_int(right)
    first, second = (left - right, ZERO) if left.dtype == "int" else (left, right)
    if opcode is Opcode.EQ:
        is_true = first.high <= second.low and second.high <= first.low
        is_false = first.high < second.low or second.high < first.low
    else:
        is_true = first.high < second.low or (opcode is Opcode.LE and first.high <= second.low)
        is_false = second.high < first.low or (opcode is Opcode.LT and second.high <= first.low)
    return TRUE if is_true else FALSE if is_false else make_node(opcode, "bool", left, right)


def _make_logical(opcode: Opcode, left: Expr, right: Expr) -> Expr:
    """Build an AND or OR, simplified if an operand is constant, or equals or negates the other."""
    identity = TRUE if opcode is Opcode.AND else FALSE
    if left is identity or left is right:
        return right
    if right is identity:
        return left
    if left.is_constant or right.is_constant or left is ~right:
        return ~identity
    return make_node(opcode, "bool", left, right)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """Build `if_true if condition else if_false` without a branch: both arms are evaluated."""
    first, second = as_expr(if_true), as_expr(if_false)
    if first.dtype != second.dtype:
        first, second = _promote_operands(first, second)
    if condition.is_constant or first is second:
        return second if condition is FALSE else first
    if condition.opcode is Opcode.NOT:
        condition, first, second = condition.args[0], second, first
    if first.dtype != "int":
        return make_node(Opcode.SELECT, first.dtype, condition, first, second)
    is_maximum = condition.opcode is Opcode.LT and condition.args == (second, first)
    bounds = (max if is_maximum else min)(first.low, second.low), max(first.high, second.high)
    return make_node(Opcode.SELECT, "int", condition, first, second, bounds=bounds)


def maximum(left: Operand, right: Operand) -> Expr:
    """Build the larger operand, or `left` if either is NaN."""
    first, second = _promote_operands(as_expr(left), as_expr(right))
    return select(first < second, second, first)


def minimum(left: Operand, right: Operand) -> Expr:
    """Build the smaller operand, or `left` if either is NaN."""
    first, second = _promote_operands(as_expr(left), as_expr(right))
    return select(second < first, second, first)


def stop_gradient(value: Expr) -> Expr:
    """Build an expression that equals the real `value` and that autodiff treats as a constant."""
    return value if value.is_data_only else make_node(Opcode.STOP_GRADIENT, "real", value)


def keep_gradient_only(value: Expr) -> Expr:
    """Build an expression that equals zero and has the gradient of `value`, for custom derivative rules."""
    if value.gradient_sources and not value.is_data_only:
        return make_node(Opcode.GRADIENT_ONLY, "real", value)
    return as_expr(0.0)


def sum_exprs(terms: Iterable[Operand]) -> Expr:
    """Build the real sum of `terms`, added from left to right."""
    return sum(terms, as_expr(0.0))  # type: ignore[return-value]
