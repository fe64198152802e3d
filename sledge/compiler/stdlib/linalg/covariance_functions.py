"""Covariance functions (kernels) for Gaussian processes."""

import math
from collections.abc import Callable

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, to_real
from ...ir.values import Value, make_matrix, materialize_value, require_same_size
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..domains import ANY, NONNEGATIVE, POSITIVE, check_domain
from ..registry import builtin
from ..views import as_reals
from .products import dot_product, squared_distance, to_norm

_POINT_TYPES = ("real[]", "vector[]", "row_vector[]")


def _register_kernel(
    name: str, signature: str, point_types: tuple[str, ...], make_kernel: Callable[..., Callable[..., Expr]]
) -> None:
    """Register the covariance matrix function `name`, for one array of points and for two.

    `make_kernel` takes the builder and the hyperparameters in `signature`, and returns the covariance of two
    points.
    """

    def build_cross_covariance(
        builder: IrBuilder, left: Value, right: Value, *parameters: Value | Expr
    ) -> Value:
        left, right = (materialize_value(builder, as_reals(points)) for points in (left, right))
        for points in dict.fromkeys((left, right)):
            ConstraintChecker(builder, f"{name}: the points").check_elements(points, ANY)
        covariance = make_kernel(builder, *parameters)
        return make_matrix(
            left.shape[0],
            right.shape[0],
            lambda i, j: covariance(left.get_subvalue(i), right.get_subvalue(j)),
        )

    def build_covariance(builder: IrBuilder, x: Value, *parameters: Value | Expr) -> Value:
        x = materialize_value(builder, as_reals(x))
        return build_cross_covariance(builder, x, x, *parameters)

    builtin(name, *(f"{point_type}, {signature} -> matrix" for point_type in point_types))(build_covariance)
    builtin(name, *(f"{point_type}, {point_type}, {signature} -> matrix" for point_type in point_types))(
        build_cross_covariance
    )


def _register_stationary_kernel(name: str, correlation: Callable[[Expr], Expr]) -> None:
    """Register a stationary kernel, with a single length scale or with one for each dimension (ARD).

    `correlation` is a function of the squared distance in units of the length scale.
    """

    def make_kernel(builder: IrBuilder, sigma: Expr, length_scales: Value) -> Callable[[Value, Value], Expr]:
        length_scales = materialize_value(builder, as_reals(length_scales))
        check_domain(builder, f"{name}: sigma", POSITIVE, sigma)
        ConstraintChecker(builder, f"{name}: the length scale").check_elements(length_scales, POSITIVE)

        def emit_scaled_squared_distance(a: Value, b: Value) -> Expr:
            if not length_scales.shape:
                return squared_distance(builder, a, b) * (1 / f.square(length_scales.at()))
            size = require_same_size(
                builder,
                name,
                require_same_size(builder, name, a.shape[0], b.shape[0]),
                length_scales.shape[0],
            )
            return builder.emit_sum(size, lambda k: f.square((a.at(k) - b.at(k)) * (1 / length_scales.at(k))))

        return lambda a, b: f.square(sigma) * correlation(emit_scaled_squared_distance(a, b))

    _register_kernel(name, "real, scalar", _POINT_TYPES, make_kernel)
    _register_kernel(name, "real, real[]", _POINT_TYPES[1:], make_kernel)


def _make_matern_correlation(
    order: int, polynomial: Callable[[Expr], Expr | float]
) -> Callable[[Expr], Expr]:
    """Return the Matern correlation of smoothness `order` / 2, as a function of the squared distance."""

    def compute_correlation(r_squared: Expr) -> Expr:
        r = math.sqrt(order) * to_norm(r_squared)
        return polynomial(r) * f.exp(-r)

    return compute_correlation


def _make_periodic_kernel(
    builder: IrBuilder, sigma: Expr, length_scale: Expr, period: Expr
) -> Callable[[Value, Value], Expr]:
    """Check the hyperparameters, and return the periodic (exp-sine-squared) covariance of two points."""
    for description, parameter in (
        ("sigma", sigma),
        ("the length scale", length_scale),
        ("the period", period),
    ):
        check_domain(builder, f"gp_periodic_cov: {description}", POSITIVE, parameter)

    def compute_covariance(a: Value, b: Value) -> Expr:
        phase = to_norm(squared_distance(builder, a, b)) * (math.pi / period)
        return f.square(sigma) * f.exp(f.square(f.sin(phase)) * (-2 / f.square(length_scale)))

    return compute_covariance


def _make_dot_product_kernel(builder: IrBuilder, sigma: Expr) -> Callable[[Value, Value], Expr]:
    """Check `sigma`, and return the linear covariance of two points: `sigma`^2 plus their dot product."""
    check_domain(builder, "gp_dot_prod_cov: sigma", NONNEGATIVE, sigma)
    return lambda a, b: (
        f.square(sigma) + (dot_product(builder, a, b) if a.shape else to_real(a.at()) * b.at())
    )


_register_stationary_kernel("gp_exp_quad_cov", lambda r_squared: f.exp(-0.5 * r_squared))
_register_stationary_kernel("gp_exponential_cov", _make_matern_correlation(1, lambda _: 1.0))
_register_stationary_kernel("gp_matern32_cov", _make_matern_correlation(3, lambda r: 1 + r))
_register_stationary_kernel(
    "gp_matern52_cov", _make_matern_correlation(5, lambda r: 1 + r + f.square(r) * (1 / 3))
)
_register_stationary_kernel("cov_exp_quad", lambda r_squared: f.exp(-0.5 * r_squared))
_register_kernel("gp_periodic_cov", "real, real, real", _POINT_TYPES, _make_periodic_kernel)
_register_kernel("gp_dot_prod_cov", "real", _POINT_TYPES, _make_dot_product_kernel)
