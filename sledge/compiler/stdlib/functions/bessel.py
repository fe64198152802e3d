"""Bessel functions of integer order, and the log of the modified Bessel function of real order."""

import math

from numpy.polynomial import Polynomial

from sledge.frontend.stan.types import Domain

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, Primitive, as_expr, make_load, select
from .. import formulas as f
from ..domains import NONNEGATIVE
from .scalars import binary_elementwise_builtin, check_arguments

_MIN_ASYMPTOTIC_RADIUS = 30
"""From this value of hypot(v, z) up, Debye's expansion has twelve digits. Below it, the power series does."""
_POWER_SERIES_TERMS, _DEBYE_TERMS = 45, 10


def _register_bessel(
    name: str, scipy_name: str, lower_order_weight: float, higher_order_weight: float, limit: float
) -> None:
    """Register a Bessel function of integer order v, which tends to `limit` at infinity.

    By the recurrence relation, its derivative is a weighted sum of the functions of the two adjacent orders.
    """
    bessel: Primitive = f.make_scipy_primitive(
        scipy_name,
        lambda _, v, x: (0, lower_order_weight * bessel(v - 1, x) + higher_order_weight * bessel(v + 1, x)),
    )

    @binary_elementwise_builtin(name, "int, real -> real")
    def emit_call(_: IrBuilder, v: Expr, x: Expr) -> Expr:
        # A function of the first kind has the parity of v. One of the second kind is undefined for x < 0.
        left_limit = select((v % 2).equals(0), limit, -limit) if "first" in name else math.nan
        return select(x.equals(math.inf), limit, select(x.equals(-math.inf), left_limit, bessel(v, x)))


_register_bessel("bessel_first_kind", "jv", 0.5, -0.5, 0.0)
_register_bessel("bessel_second_kind", "yv", 0.5, -0.5, 0.0)
_register_bessel("modified_bessel_first_kind", "iv", 0.5, 0.5, math.inf)
_register_bessel("modified_bessel_second_kind", "kv", -0.5, -0.5, 0.0)


def _compute_debye_coefficients() -> list[list[float]]:
    """Return the coefficients of u_k(p) / p^k in powers of p^2, for Debye's polynomials u_1, u_2, ..."""
    p, polynomial, coefficients = Polynomial([0, 1]), Polynomial([1]), []
    for k in range(1, _DEBYE_TERMS):
        polynomial = p**2 * (1 - p**2) * polynomial.deriv() / 2 + ((1 - 5 * p**2) * polynomial).integ() / 8
        coefficients.append(polynomial.coef[k::2].tolist())
    return coefficients


def _expand_log_bessel_i(v: Expr, z: Expr, radius: Expr) -> Expr:
    """Return log I_v(z) by Debye's uniform asymptotic expansion in 1 / `radius`, which is hypot(`v`, `z`)."""
    inverse, correction = 1 / radius, as_expr(0.0)
    for coefficients in reversed(_compute_debye_coefficients()):
        correction = inverse * (f.evaluate_polynomial(coefficients, f.square(v * inverse)) + correction)
    return radius - v * f.asinh(v / z) - 0.5 * f.log(radius) - f.LOG_SQRT_TWO_PI + f.log1p(correction)


def _emit_log_bessel_i_series(builder: IrBuilder, v: Expr, z: Expr) -> Expr:
    """Emit log I_v(z) by its power series, multiplied through by `v` + 1 so that it holds at `v` = -1."""
    quarter_z_squared, series = 0.25 * f.square(z), builder.declare_scalar(1.0)
    with builder.emit_loop(_POWER_SERIES_TERMS) as index:
        k = _POWER_SERIES_TERMS + 1 - index
        builder.emit_store(series, 1 + make_load(series) * (quarter_z_squared / (k * (v + k))))
    return f.multiply_log(v, 0.5 * z) - f.lgamma(v + 2) + f.log(v + 1 + quarter_z_squared * make_load(series))


@binary_elementwise_builtin("log_modified_bessel_first_kind", "real, real -> real")
def _log_modified_bessel_first_kind(builder: IrBuilder, v: Expr, z: Expr) -> Expr:
    order_domain = Domain("at least -1", lower=-1)
    check_arguments(builder, "log_modified_bessel_first_kind", v=(v, order_domain), z=(z, NONNEGATIVE))
    v, z = builder.emit_temporary(v), builder.emit_temporary(z)
    radius, result = f.hypot(v, z), builder.declare_scalar(0.0)
    with builder.emit_if(radius < _MIN_ASYMPTOTIC_RADIUS):
        builder.emit_store(result, _emit_log_bessel_i_series(builder, v, z))
    with builder.emit_if(~(radius < _MIN_ASYMPTOTIC_RADIUS)):
        builder.emit_store(result, select(z.equals(math.inf), z, _expand_log_bessel_i(v, z, radius)))
    return select(v.equals(-1) & z.equals(0), -math.inf, make_load(result))
