"""The generalized hypergeometric function pFq and its special cases.

The series is summed in double precision where its truncation and rounding errors are provably small. A
slowly converging tail is integrated just below z = 1, and extrapolated at z = 1 and z = -1. Any other
argument is evaluated in arbitrary precision.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import (
    FALSE,
    TRUE,
    Expr,
    as_expr,
    keep_gradient_only,
    make_load,
    maximum,
    minimum,
    select,
    stop_gradient,
    sum_exprs,
    to_int,
    to_real,
)
from ...ir.values import Value, materialize_value
from .. import formulas as f
from ..arbitrary_precision import HYPERGEOMETRIC_ROUTINE
from ..registry import builtin
from ..stirling import log_rising_factorial

_MAX_TERMS = 100_000
_MAX_RUNTIME_PARAMETERS = 8
"""The limit on the length of a parameter container whose size is unknown at compile time."""
_TRUNCATION_ERROR, _TAIL_ERROR = 1e-17, 1e-11
_MAX_CANCELLATION = 1e4
"""The largest accepted ratio of the sum of the terms' magnitudes to the magnitude of their sum."""
_MIN_TERM, _MIN_FACTOR = 1e-280, 1e-3
_MAX_LOG_PREFACTOR = 600
_EXTRAPOLATION_ORDER = 7
_MIN_SLOW_ARGUMENT, _LEADING_TERMS = 0.999, 2000
"""Between this z and 1, the terms after the leading ones vary slowly enough to be integrated."""
_QUADRATURE_START, _QUADRATURE_STEP = -3.5, 0.125


@dataclass(frozen=True)
class _Parameter:
    """A numerator or denominator parameter. One beyond the run-time size of its container is not present."""

    value: Expr
    is_present: Expr = TRUE

    @property
    def is_active(self) -> bool:
        """Whether the derivative with respect to it may be needed."""
        return bool(self.value.gradient_sources) and not self.value.is_data_only

    def get_factor(self, k: Expr) -> Expr:
        """Return its factor in the ratio of term `k` + 1 to term `k`."""
        return select(self.is_present, self.value + k, 1.0)


def _count_present(parameters: Sequence[_Parameter]) -> Expr:
    return sum((to_int(parameter.is_present) for parameter in parameters), as_expr(0))


@dataclass(frozen=True)
class _Series:
    """The arguments of pFq."""

    numerators: Sequence[_Parameter]
    denominators: Sequence[_Parameter]
    z: Expr

    @property
    def excess_order(self) -> Expr:
        """p - q - 1. The radius of convergence is infinite, 1 or 0 if this is negative, zero or positive."""
        return _count_present(self.numerators) - _count_present(self.denominators) - 1

    def sum_differences(self, function: Callable[[Expr], Expr]) -> Expr:
        """Return the sum of `function` over the denominator parameters minus that over the numerators."""
        return sum_exprs(
            select(parameter.is_present, sign * function(parameter.value), 0.0)
            for sign, parameters in ((1, self.denominators), (-1, self.numerators))
            for parameter in parameters
        )

    def get_term_ratio(self, k: Expr, *, skips_zeros: bool = False) -> Expr:
        """Return term `k` + 1 over term `k`.

        With `skips_zeros`, a vanishing factor of an active parameter is 1, as in the derivative's series.
        """
        ratio = self.z / (k + 1)
        for a, b in itertools.zip_longest(self.numerators, self.denominators):
            factor = a.get_factor(k) if a else as_expr(1.0)
            if a and a.is_active and skips_zeros:
                factor = select(f.fabs(factor) < _MIN_FACTOR, 1.0, factor)
            ratio *= factor / b.get_factor(k) if b else factor
        return ratio

    def compute_ratio_bound(self, k: Expr) -> Expr:
        """Return an upper bound on the magnitude of every term ratio from index `k` on."""
        bound = select(self.excess_order > 0, math.inf, f.fabs(self.z))
        for a, b in itertools.zip_longest(self.numerators, [_Parameter(as_expr(1.0)), *self.denominators]):
            divisor = b.get_factor(k) if b else as_expr(1.0)
            factor = 1 / divisor
            if a:
                factor = select(a.is_present, maximum(f.fabs(a.get_factor(k)) / divisor, 1.0), factor)
            bound *= select(divisor > 0, factor, math.inf)
        return bound


class _PartialSum:
    """The running sum of a series that starts with the term 1, and the sum of its terms' magnitudes."""

    def __init__(self, builder: IrBuilder) -> None:
        self._builder = builder
        self._buffers = [builder.declare_scalar(1.0) for _ in range(3)]
        self.term, self.total, self._magnitude = map(make_load, self._buffers)

    def add_term(self, ratio: Expr) -> None:
        """Add the next term, which is `ratio` times the last one."""
        term, total, magnitude = self._buffers
        self._builder.emit_store(term, self.term * ratio)
        self._builder.emit_accumulate(total, self.term)
        self._builder.emit_accumulate(magnitude, stop_gradient(f.fabs(self.term)))

    @property
    def is_accurate(self) -> Expr:
        return self._magnitude < _MAX_CANCELLATION * f.fabs(self.total)


def _emit_term_count(builder: IrBuilder, series: _Series) -> tuple[Expr, Expr]:
    """Emit a trial summation that carries no gradient.

    Return the number of terms to add after the first (0 if the sum is inaccurate), and the trial's sum.
    """
    value, derivative = _PartialSum(builder), _PartialSum(builder)
    count, has_converged = builder.declare_scalar(0), builder.declare_scalar(0)
    k, term = make_load(count), f.fabs(derivative.term)
    # Outside the radius of convergence, only a polynomial ends: at a negative integer numerator parameter.
    may_continue = (series.excess_order < 0) | (series.excess_order.equals(0) & (f.fabs(series.z) < 1))
    for a in series.numerators:
        may_continue |= a.get_factor(k) <= 0
    is_in_range = (term > _MIN_TERM) & (term < math.inf)
    with builder.emit_while(
        make_load(has_converged).equals(0) & may_continue & is_in_range & (k < _MAX_TERMS)
    ):
        ratio = builder.emit_temporary(stop_gradient(series.get_term_ratio(k, skips_zeros=True)))
        value.add_term(stop_gradient(series.get_term_ratio(k)))
        derivative.add_term(ratio)
        builder.emit_accumulate(count, 1)
        tolerance = _TRUNCATION_ERROR * f.fabs(value.total) * (1 - series.compute_ratio_bound(k))
        builder.emit_store(has_converged, ratio.equals(0) | (term < tolerance))
    is_accurate = (make_load(has_converged) > 0) & value.is_accurate & derivative.is_accurate
    return builder.emit_temporary(select(is_accurate, k, 0)), value.total


def _reflect_argument(series: _Series) -> tuple[_Series, Expr]:
    """Return an equivalent series and the log of its prefactor.

    For negative z, Kummer's transformation of 1F1 and Pfaff's of 2F1 give a series that does not alternate.
    """
    parameters, z = [*series.numerators, *series.denominators], series.z
    is_fixed_size = all(parameter.is_present is TRUE for parameter in parameters)
    if not is_fixed_size or len(series.denominators) != 1 or len(series.numerators) not in (1, 2):
        return series, as_expr(0.0)
    *kept, b, c = parameters
    log_prefactor, reflected_z = (-kept[0].value * f.log1m(z), z / (z - 1)) if kept else (z, -z)
    is_reflected = (z < -0.25) & (c.value > 0) & (f.fabs(log_prefactor) < _MAX_LOG_PREFACTOR)
    numerators = [*kept, _Parameter(select(is_reflected, c.value - b.value, b.value))]
    return _Series(numerators, [c], select(is_reflected, reflected_z, z)), select(
        is_reflected, log_prefactor, 0.0
    )


def _emit_direct_sum(builder: IrBuilder, series: _Series, result: Buffer) -> Expr:
    """Store the sum of `series` in `result` if it is accurate, and return whether it is."""
    has_positive_terms = series.z > 0
    for parameter in (*series.numerators, *series.denominators):
        has_positive_terms &= parameter.get_factor(as_expr(0)) > 0
    series, log_prefactor = _reflect_argument(series)
    term_count, trial_sum = _emit_term_count(builder, series)
    overflows = has_positive_terms & trial_sum.equals(math.inf)
    with builder.emit_if(overflows):
        builder.emit_store(result, math.inf)
    with builder.emit_if(term_count > 0):
        partial_sum = _PartialSum(builder)
        with builder.emit_loop(term_count) as k:
            partial_sum.add_term(series.get_term_ratio(k))
        builder.emit_store(result, f.exp(log_prefactor) * partial_sum.total)
    return builder.emit_temporary(overflows | (term_count > 0))


def _emit_integrated_sum(builder: IrBuilder, series: _Series, result: Buffer) -> Expr:
    """Store the sum of `series` for z just below 1 in `result`, and return whether it is accurate.

    The Euler-Maclaurin formula turns the tail into an integral, for double exponential quadrature.
    """
    partial_sum, last_index = _PartialSum(builder), as_expr(float(_LEADING_TERMS))
    with builder.emit_loop(_LEADING_TERMS) as k:
        partial_sum.add_term(series.get_term_ratio(k))

    def compute_log_term(k: Expr) -> Expr:
        pairs = zip(series.numerators, [_Parameter(as_expr(1.0)), *series.denominators], strict=False)
        return k * f.log(series.z) + sum_exprs(
            select(a.is_present, log_rising_factorial(b.value + k, a.value - b.value), 0.0) for a, b in pairs
        )

    log_last_term = builder.emit_temporary(compute_log_term(last_index))
    # The integral is in units of the last term. The alternating sum is the error at twice the step.
    integral, alternating_sum, last_node = (builder.declare_scalar(0.0) for _ in range(3))
    end = f.log(1000 / (_LEADING_TERMS * (1 - series.z))) + 1
    with builder.emit_loop(to_int((end - _QUADRATURE_START) / _QUADRATURE_STEP)) as index:
        u = _QUADRATURE_START + _QUADRATURE_STEP * index
        distance = _LEADING_TERMS * f.exp(u - f.exp(-u))
        relative_term = f.exp(compute_log_term(last_index + 0.5 + distance) - log_last_term)
        builder.emit_store(last_node, _QUADRATURE_STEP * distance * (1 + f.exp(-u)) * relative_term)
        builder.emit_accumulate(integral, make_load(last_node))
        builder.emit_store(alternating_sum, stop_gradient(make_load(last_node) - make_load(alternating_sum)))
    relative_difference = series.get_term_ratio(last_index) - 1
    builder.emit_store(
        result, partial_sum.total + partial_sum.term * (make_load(integral) + relative_difference / 24)
    )
    # Halving the step squares the relative error.
    quadrature_error = f.fabs(make_load(alternating_sum)) * f.fabs(
        make_load(alternating_sum) / make_load(integral)
    )
    error = quadrature_error + make_load(last_node) + 0.01 * f.power(f.fabs(relative_difference), 3)
    is_accurate = f.fabs(partial_sum.term) * error < _TAIL_ERROR * f.fabs(make_load(result))
    for parameter in (*series.numerators, *series.denominators):
        is_accurate &= parameter.get_factor(0.5 * last_index) > 0
    has_cancelled = f.fabs(partial_sum.total) > _MAX_CANCELLATION * f.fabs(make_load(result))
    return is_accurate & partial_sum.is_accurate & ~has_cancelled


def _emit_extrapolated_sum(builder: IrBuilder, series: _Series, exponent: Expr, result: Buffer) -> Expr:
    """Store the sum of `series` at z = 1 or -1 in `result`, and return whether it is accurate.

    The remainder after an even number n of terms is n^-`exponent` times a power series in 1 / n, which
    Richardson extrapolation removes from the partial sums at n, 2 n, 4 n, ...
    """
    scale = f.fabs(series.sum_differences(f.square))
    for parameter in (*series.numerators, *series.denominators):
        scale += f.fabs(parameter.get_factor(as_expr(0)))
    end = builder.declare_scalar(2 * to_int(minimum(500.0, 8 + scale)))
    count, partial_sum = builder.declare_scalar(0), _PartialSum(builder)
    sums = builder.declare_zeros(_EXTRAPOLATION_ORDER + 1)
    with builder.emit_loop(_EXTRAPOLATION_ORDER + 1) as level:
        with builder.emit_while(make_load(count) + 1 < make_load(end)):
            partial_sum.add_term(series.get_term_ratio(make_load(count)))
            builder.emit_accumulate(count, 1)
        builder.emit_store(sums, partial_sum.total, level)
        builder.emit_store(end, 2 * make_load(end))
    estimates = [make_load(sums, level) for level in range(_EXTRAPOLATION_ORDER + 1)]
    for order in range(_EXTRAPOLATION_ORDER):
        decay, previous = f.exp(-f.LOG_TWO * exponent) * 0.5**order, estimates[0]
        estimates = [
            fine + (fine - coarse) * (decay / (1 - decay)) for coarse, fine in itertools.pairwise(estimates)
        ]
    builder.emit_store(result, estimates[0])
    has_converged = f.fabs(estimates[0] - previous) < _TAIL_ERROR * f.fabs(estimates[0])
    return has_converged & partial_sum.is_accurate


def _emit_arbitrary_precision(builder: IrBuilder, name: str, series: _Series) -> Expr:
    """Emit the callback that evaluates `series` and its gradient in arbitrary precision."""
    arguments = [*series.numerators, *series.denominators, _Parameter(series.z)]
    values, is_active, results = (builder.declare_zeros(len(arguments) + 1) for _ in range(3))
    indices = [_count_present(arguments[:index]) for index in range(len(arguments))]
    for index, argument in zip(indices, arguments, strict=True):
        builder.emit_store(values, stop_gradient(argument.value), index)
        builder.emit_store(is_active, argument.is_active, index)
    counts = _count_present(series.numerators), _count_present(arguments)
    status = builder.call_lapack(HYPERGEOMETRIC_ROUTINE, *counts, values, is_active, results)
    message = f"{name} has a pole, or cannot be computed accurately, for these parameters at z = {{}}"
    builder.reject_unless_accurate(status.equals(0), message, series.z)
    return make_load(results) + sum_exprs(
        keep_gradient_only(select(argument.is_present, make_load(results, index + 1) * argument.value, 0.0))
        for index, argument in zip(indices, arguments, strict=True)
    )


def _emit_hypergeometric(builder: IrBuilder, name: str, series: _Series) -> Expr:
    """Emit pFq by the cheapest method that is accurate. `name` is the function's name in error messages."""
    numerators, denominators = (
        [replace(parameter, value=builder.emit_temporary(parameter.value)) for parameter in parameters]
        for parameters in (series.numerators, series.denominators)
    )
    series = _Series(numerators, denominators, z := builder.emit_temporary(series.z))
    exponent = series.sum_differences(lambda value: value) + to_real(z < 0)
    is_polynomial = z.equals(0)
    for a in numerators:
        is_polynomial |= a.is_present & (a.value <= 0) & f.floor(a.value).equals(a.value)
    has_unit_radius = series.excess_order.equals(0)
    is_summable_on_circle = has_unit_radius & f.fabs(z).equals(1) & (exponent > 0)
    is_defined = (
        (series.excess_order < 0) | is_polynomial | is_summable_on_circle | (has_unit_radius & (z < 1))
    )
    builder.reject_unless(is_defined, f"{name}: the series does not converge at z = {{}}", z)

    result, is_done = builder.declare_scalar(0.0), builder.declare_scalar(0)
    with builder.emit_if(has_unit_radius & (z > _MIN_SLOW_ARGUMENT) & (z < 1)):
        builder.emit_store(is_done, _emit_integrated_sum(builder, series, result))
    with builder.emit_if(make_load(is_done).equals(0)):
        builder.emit_store(is_done, _emit_direct_sum(builder, series, result))
    # 2F1 has a closed form at z = 1, and a convergent transformation at z = -1.
    may_extrapolate = is_summable_on_circle if len(numerators) > 2 else FALSE
    with builder.emit_if(make_load(is_done).equals(0) & may_extrapolate):
        builder.emit_store(is_done, _emit_extrapolated_sum(builder, series, exponent, result))
    with builder.emit_if(make_load(is_done).equals(0)):
        builder.emit_store(result, _emit_arbitrary_precision(builder, name, series))
    return make_load(result)


def _get_parameters(builder: IrBuilder, name: str, container: Value) -> list[_Parameter]:
    """Return a `_Parameter` for each element that `container` can have."""
    size = container.size
    if size.is_constant:
        return [_Parameter(to_real(container.at(as_expr(index)))) for index in range(size.constant_int)]
    message = (
        f"{name} takes at most {_MAX_RUNTIME_PARAMETERS} parameters in a container of varying size, not {{}}"
    )
    builder.require(size <= _MAX_RUNTIME_PARAMETERS, message, size)
    container = materialize_value(builder, container)
    indices = map(as_expr, range(int(min(size.high, _MAX_RUNTIME_PARAMETERS))))
    return [_Parameter(select(i < size, to_real(container.at(i)), 0.0), i < size) for i in indices]


def _emit_for_containers(builder: IrBuilder, name: str, a: Value, b: Value, z: Expr) -> Expr:
    series = _Series(_get_parameters(builder, name, a), _get_parameters(builder, name, b), z)
    return _emit_hypergeometric(builder, name, series)


_CONTAINER_SIGNATURE = "real[]|vector|row_vector, real[]|vector|row_vector, real -> real"

builtin("hypergeometric_1F0", "real, real -> real")(
    lambda _, a, z: select(z < 1, f.exp(-a * f.log1m(z)), f.power(1 - z, -a))
)


@builtin("hypergeometric_2F1", "real, real, real, real -> real")
def _hypergeometric_2f1(builder: IrBuilder, a: Expr, b: Expr, c: Expr, z: Expr) -> Expr:
    series = _Series([_Parameter(a), _Parameter(b)], [_Parameter(c)], z)
    return _emit_hypergeometric(builder, "hypergeometric_2F1", series)


@builtin("hypergeometric_3F2", _CONTAINER_SIGNATURE)
def _hypergeometric_3f2(builder: IrBuilder, a: Value, b: Value, z: Expr) -> Expr:
    message = "hypergeometric_3F2 takes 3 and 2 coefficients, not {} and {}"
    builder.require(a.size.equals(3) & b.size.equals(2), message, a.size, b.size)
    return _emit_for_containers(builder, "hypergeometric_3F2", a, b, z)


@builtin("hypergeometric_pFq", _CONTAINER_SIGNATURE)
def _hypergeometric_pfq(builder: IrBuilder, a: Value, b: Value, z: Expr) -> Expr:
    return _emit_for_containers(builder, "hypergeometric_pFq", a, b, z)
