"""The multivariate normal, multivariate Student t and multivariate Gaussian process distributions."""

from collections.abc import Callable
from dataclasses import dataclass

from sledge.frontend.stan.types import VECTOR

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, make_load
from ...ir.values import Value, copy_value, make_vector, materialize_value, require_same_size
from .. import formulas as f
from ..broadcasting import BroadcastArguments, make_vector_rng_type_rule
from ..constraint_checks import ConstraintChecker
from ..domains import ANY, FINITE, POSITIVE, check_domain
from ..linalg.cholesky import (
    factorize_cholesky,
    solve_lower_triangular,
    solve_upper_triangular,
    sum_log_diagonal,
)
from ..linalg.products import dot_self, multiply_matrix_vector
from ..registry import builtin
from ..stirling import log_rising_factorial
from ..views import transpose_value


@dataclass(frozen=True)
class _FactoredCovariance:
    """A covariance matrix, stored as its Cholesky factor, or as that of its inverse if `is_precision`."""

    builder: IrBuilder
    name: str
    factor: Value
    is_precision: bool

    def emit_half_log_determinant(self) -> Expr:
        """Emit half the log determinant of the covariance matrix."""
        return (-1 if self.is_precision else 1) * sum_log_diagonal(self.builder, self.factor)

    def emit_squared_mahalanobis_norm(self, x: Value) -> Expr:
        """Emit the quadratic form x' inverse(covariance) x."""
        if self.is_precision:
            return dot_self(
                self.builder, multiply_matrix_vector(self.builder, transpose_value(self.factor), x)
            )
        return dot_self(self.builder, solve_lower_triangular(self.builder, self.factor, x))

    def emit_log_density(self, ys: Value, means: Value, standard_lpdf: Callable[[Expr, Expr], Expr]) -> Expr:
        """Emit the log density of an elliptical distribution, summed over the broadcast `ys` and `means`.

        `standard_lpdf` maps the dimension and the squared Mahalanobis norm to the log density for identity
        covariance.
        """
        builder = self.builder
        size = require_same_size(builder, self.name, self._check_dimension(means), ys.shape[-1])
        batch = BroadcastArguments(builder, self.name, [ys, means], [1, 1])

        def emit_term(y: Value, mean: Value) -> Expr:
            def get_residual(i: Expr) -> Expr:
                observed, location = y.at(i), mean.at(i)
                check_domain(builder, f"{self.name}: y", ANY, observed)
                check_domain(builder, f"{self.name}: mu", FINITE, location)
                return observed - location

            return standard_lpdf(size, self.emit_squared_mahalanobis_norm(make_vector(size, get_residual)))

        return batch.emit_sum(emit_term) - batch.batch_size * self.emit_half_log_determinant()

    def emit_draws(self, means: Value, draw_scale: Callable[[], Expr | float] = lambda: 1.0) -> Value:
        """Emit one draw for each of `means`: the mean plus correlated normal noise times `draw_scale()`."""
        builder, size = self.builder, self._check_dimension(means)

        def draw_vector(mean: Value) -> Value:
            noise = copy_value(
                builder, make_vector(size, lambda _: builder.call_rng("standard_normal"))
            ).value
            if self.is_precision:
                correlated_noise = solve_upper_triangular(builder, transpose_value(self.factor), noise)
            else:
                correlated_noise = multiply_matrix_vector(builder, self.factor, noise)
            scale = builder.declare_scalar(draw_scale())
            return make_vector(size, lambda i: mean.at(i) + make_load(scale) * correlated_noise.at(i))

        means = materialize_value(builder, means)
        ConstraintChecker(builder, f"{self.name}: mu").check_elements(means, FINITE, always=True)
        return BroadcastArguments(builder, self.name, [means], [1]).emit_draws(VECTOR, [size], draw_vector)

    def _check_dimension(self, means: Value) -> Expr:
        """Require that the length of the `means` vectors equals the matrix size, and return it."""
        return require_same_size(self.builder, self.name, self.factor.shape[0], means.shape[-1])


def _factorize_covariance(builder: IrBuilder, name: str, scale_matrix: Value) -> _FactoredCovariance:
    """Check and factorize `scale_matrix`.

    The suffix of the distribution's `name` says whether it is a Cholesky factor, a precision or a covariance
    matrix.
    """
    if name.endswith("_cholesky"):
        # As in Stan, the density ignores the elements above the diagonal.
        ConstraintChecker(builder, f"{name}: the factor").check_square(scale_matrix)
        return _FactoredCovariance(builder, name, materialize_value(builder, scale_matrix), False)
    is_precision = name.endswith("_prec")
    checker = ConstraintChecker(
        builder, f"{name}: the {'precision' if is_precision else 'covariance'} matrix"
    )
    return _FactoredCovariance(builder, name, factorize_cholesky(checker, scale_matrix), is_precision)


def _standard_multi_normal_lpdf(size: Expr, squared_norm: Expr) -> Expr:
    return -0.5 * squared_norm - size * f.LOG_SQRT_TWO_PI


def _register_multi_normal(name: str) -> None:
    builtin(f"{name}_lpdf", "vectors, vectors, matrix -> real")(
        lambda builder, y, mu, scale_matrix: _factorize_covariance(
            builder, name, scale_matrix
        ).emit_log_density(y, mu, _standard_multi_normal_lpdf)
    )
    builtin(f"{name}_rng", "vectors, matrix", result_rule=make_vector_rng_type_rule(0))(
        lambda builder, mu, scale_matrix: _factorize_covariance(builder, name, scale_matrix).emit_draws(mu)
    )


def _register_multi_student_t(name: str) -> None:
    @builtin(f"{name}_lpdf", "vectors, real, vectors, matrix -> real")
    def emit_lpdf(builder: IrBuilder, y: Value, nu: Expr, mu: Value, scale_matrix: Value) -> Expr:
        check_domain(builder, f"{name}: nu", POSITIVE, nu)

        def standard_lpdf(size: Expr, squared_norm: Expr) -> Expr:
            exponent = 0.5 * (nu + size)
            log_normalizer = log_rising_factorial(0.5 * nu, 0.5 * size) - 0.5 * size * (f.log(nu) + f.LOG_PI)
            return log_normalizer - exponent * f.log1p(squared_norm * (1 / nu))

        return _factorize_covariance(builder, name, scale_matrix).emit_log_density(y, mu, standard_lpdf)

    @builtin(f"{name}_rng", "real, vectors, matrix", result_rule=make_vector_rng_type_rule(1))
    def emit_rng(builder: IrBuilder, nu: Expr, mu: Value, scale_matrix: Value) -> Value:
        check_domain(builder, f"{name}: nu", POSITIVE, nu)
        return _factorize_covariance(builder, name, scale_matrix).emit_draws(
            mu, lambda: f.sqrt(nu / builder.call_rng("chisquare", nu))
        )


def _register_multi_gp(name: str) -> None:
    @builtin(f"{name}_lpdf", "matrix, matrix, vector -> real")
    def emit_lpdf(builder: IrBuilder, y: Value, scale_matrix: Value, precisions: Value) -> Expr:
        """Emit the log density of rows `y[i]` ~ multi_normal(0, covariance / `precisions[i]`)."""
        covariance = _factorize_covariance(builder, name, scale_matrix)
        precisions = materialize_value(builder, precisions)
        ConstraintChecker(builder, f"{name}: w").check_elements(precisions, POSITIVE)
        row_count = require_same_size(builder, name, y.shape[0], precisions.shape[0])
        size = require_same_size(builder, name, y.shape[1], scale_matrix.shape[0])

        def emit_row_lpdf(i: Expr) -> Expr:
            squared_norm = precisions.at(i) * covariance.emit_squared_mahalanobis_norm(y.get_subvalue(i))
            return _standard_multi_normal_lpdf(size, squared_norm) + 0.5 * size * f.log(precisions.at(i))

        return builder.emit_sum(row_count, emit_row_lpdf) - row_count * covariance.emit_half_log_determinant()


_register_multi_normal("multi_normal")
_register_multi_normal("multi_normal_prec")
_register_multi_normal("multi_normal_cholesky")
_register_multi_student_t("multi_student_t")
_register_multi_student_t("multi_student_t_cholesky")
_register_multi_gp("multi_gp")
_register_multi_gp("multi_gp_cholesky")
