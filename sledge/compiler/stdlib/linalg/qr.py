"""The QR decomposition by Householder reflections, normalized so that the diagonal of R is non-negative."""

import sys

from sledge.frontend.stan.types import MATRIX, VECTOR

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, maximum, minimum, select
from ...ir.values import BufferVariable, Value, copy_value, make_matrix, materialize_value
from .. import formulas as f
from ..registry import builtin
from ..views import WriteOnceContainer, get_column, make_identity, transpose_value
from .cholesky import solve_upper_triangular
from .products import dot_self


class _HouseholderQr:
    """Emits the factorization.

    Reflector k is I - tau[k] v v', where v is column k of `_reflectors` from row k down.
    """

    def __init__(self, builder: IrBuilder, x: Value) -> None:
        self._builder, (self.row_count, self.column_count) = builder, x.shape
        self.reflector_count = builder.emit_temporary(minimum(self.row_count, self.column_count))
        self._work = work = copy_value(builder, x)
        self._reflectors = WriteOnceContainer(builder, MATRIX, self.row_count, self.reflector_count)
        self._tau = WriteOnceContainer(builder, VECTOR, self.reflector_count)
        with builder.emit_loop(self.reflector_count) as k:
            pivot, subdiagonal_count = builder.emit_temporary(work.at(k, k)), self.row_count - k - 1
            subdiagonal_squared_norm = builder.emit_sum(
                subdiagonal_count, lambda i: f.square(work.at(k + 1 + i, k))
            )
            norm = f.sqrt(f.square(pivot) + subdiagonal_squared_norm)
            # Choose the sign opposite to the pivot, to avoid cancellation in the subtraction.
            beta = builder.emit_temporary(select(pivot >= 0, -norm, norm))
            is_identity = norm.equals(0) | (subdiagonal_count <= 0)
            self._tau.set_element(select(is_identity, 0.0, (beta - pivot) / beta), k)
            self._reflectors.set_element(1.0, k, k)
            scale = builder.emit_temporary(select(is_identity, 0.0, 1 / (pivot - beta)))
            with builder.emit_loop(subdiagonal_count) as i:
                self._reflectors.set_element(work.at(k + 1 + i, k) * scale, k + 1 + i, k)
            self._apply_reflector(work, k)

    def _apply_reflector(self, x: BufferVariable, k: Expr) -> None:
        """Apply reflector `k` to `x` in place.

        Columns before `k` are skipped: they are zero in the affected rows.
        """
        builder, row_count = self._builder, self.row_count - k
        with builder.emit_loop(x.shape[1] - k) as column_offset:
            j = k + column_offset
            projection = builder.emit_sum(row_count, lambda i: self._reflectors.at(k + i, k) * x.at(k + i, j))
            multiplier = builder.emit_temporary(-self._tau.at(k) * projection)
            with builder.emit_loop(row_count) as i:
                builder.emit_accumulate(
                    x.buffer, multiplier * self._reflectors.at(k + i, k), x.compute_offset(k + i, j)
                )

    def _get_diagonal_sign(self, k: Expr) -> Expr:
        """Return the sign for row `k` of R and column `k` of Q that makes R[k, k] non-negative."""
        return select((k < self.reflector_count) & (self._work.at(k, k) < 0), -1.0, 1.0)

    def build_q(self, *, is_thin: bool) -> Value:
        """Return the orthogonal factor Q, by backward accumulation of the reflectors."""
        result = copy_value(
            self._builder, make_identity(self.row_count, self.reflector_count if is_thin else self.row_count)
        )
        with self._builder.emit_loop(self.reflector_count) as iteration:
            self._apply_reflector(result, self.reflector_count - 1 - iteration)
        return make_matrix(
            self.row_count, result.shape[1], lambda i, j: self._get_diagonal_sign(j) * result.at(i, j)
        )

    def build_r(self, *, is_thin: bool) -> Value:
        """Return the upper triangular factor R."""
        row_count = self.reflector_count if is_thin else self.row_count
        return make_matrix(
            row_count,
            self.column_count,
            lambda i, j: select(i <= j, self._get_diagonal_sign(i) * self._work.at(i, j), 0.0),
        )


builtin("qr_Q", "matrix -> matrix")(lambda builder, x: _HouseholderQr(builder, x).build_q(is_thin=False))
builtin("qr_R", "matrix -> matrix")(lambda builder, x: _HouseholderQr(builder, x).build_r(is_thin=False))
builtin("qr_thin_Q", "matrix -> matrix")(lambda builder, x: _HouseholderQr(builder, x).build_q(is_thin=True))
builtin("qr_thin_R", "matrix -> matrix")(lambda builder, x: _HouseholderQr(builder, x).build_r(is_thin=True))


@builtin("generalized_inverse", "matrix -> matrix")
def _generalized_inverse(builder: IrBuilder, x: Value) -> Value:
    """Return the Moore-Penrose pseudoinverse of a full-rank `x`: inverse(R) Q' for `x` or its transpose."""
    x, (row_count, column_count) = materialize_value(builder, x), x.shape
    is_tall, length, rank = row_count >= column_count, maximum(*x.shape), minimum(*x.shape)

    def get_element(matrix: Value, i: Expr, j: Expr) -> Expr:
        return matrix.at(select(is_tall, i, j), select(is_tall, j, i))

    tall = make_matrix(length, rank, lambda i, j: get_element(x, i, j))
    factorization = _HouseholderQr(builder, tall)
    upper = materialize_value(builder, factorization.build_r(is_thin=True))
    with builder.emit_loop(rank) as j:
        rounding_error = 4 * sys.float_info.epsilon * length * f.sqrt(dot_self(builder, get_column(tall, j)))
        message = "generalized_inverse: the matrix must have full rank, but is singular to working precision"
        builder.reject_unless(upper.at(j, j) > rounding_error, message)
    wide = solve_upper_triangular(builder, upper, transpose_value(factorization.build_q(is_thin=True)))
    return make_matrix(column_count, row_count, lambda i, j: get_element(wide, i, j), is_view=True)
