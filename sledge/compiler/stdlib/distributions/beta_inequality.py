"""The probability that one beta variable exceeds another: the tails of the beta-binomial families.

For X ~ beta(a, b) and Y ~ beta(c, d), incrementing b or c reduces P(X > Y) by a closed-form amount. Applying
this recurrence until the remainder is negligible gives a series of positive terms whose ratio tends to 1/4.
"""

import math
from itertools import product

from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, Operand, make_load, select, to_real
from .. import formulas as f
from ..saddle_point import compute_gamma_peak, compute_log_ratio, differentiate_gamma_peak
from ..tail_probabilities import NEGLIGIBLE_LOG_RATIO, LogTails, derive_tails_from_smaller

_MAX_TERM_COUNT = 4096
"""A longer series varies so slowly that its remainder equals an integral, to nine digits of the sum."""
_FIRST_NODE_OFFSET, _LOG_NODE_SPACING = 1e-5, 0.1


def compute_log_beta_overlap(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """Return lbeta(`a` + `c`, `b` + `d`) - lbeta(`a`, `b`) - lbeta(`c`, `d`) in saddle-point form.

    The deviances are those of the 2 x 2 table [[`a`, `b`], [`c`, `d`]] from the product of its margins.
    """
    cells, rows, columns, total = ((a, b), (c, d)), (a + b, c + d), (a + c, b + d), a + b + c + d
    excess = b * (c / total) - a * (d / total)
    value, partials = compute_gamma_peak(total), []
    for margin in (*rows, *columns):
        value -= compute_gamma_peak(margin)
    for i, j in product(range(2), repeat=2):
        cell, mean, difference = cells[i][j], rows[i] * (columns[j] / total), (-1) ** (i + j) * excess
        value += compute_gamma_peak(cell) - f.half_poisson_deviance(cell, mean, difference)
        own, row, column, overall = map(differentiate_gamma_peak, (cell, rows[i], columns[j], total))
        partials.append((cell, compute_log_ratio(mean, cell, difference) + (own - row) + (overall - column)))
    return f.attach_partials(value, *partials)


def _compute_step(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    """Return the decrease in P(X > Y) from incrementing `b` and `c`, and the new beta overlap.

    Both are relative to the beta overlap at these shapes.
    """
    total = a + b + c + d
    intermediate_overlap = (b + d) / total * ((a + b) / b)
    return 1 / b + intermediate_overlap / c, intermediate_overlap * ((a + c) / (total + 1)) * ((c + d) / c)


def emit_beta_inequality_tails(builder: IrBuilder, *shapes: Operand) -> LogTails:
    """Emit log P(X < Y) and log P(X > Y) for X ~ beta(a, b), Y ~ beta(c, d) and `shapes` (a, b, c, d)."""
    a, b, c, d = map(to_real, shapes)
    # logit(X) - logit(Y) is log-concave, so the tail that excludes its mean is at most 1 - 1/e (Grünbaum).
    is_upper_smaller = builder.emit_temporary(f.digamma(a) + f.digamma(d) < f.digamma(b) + f.digamma(c))
    a, b, c, d = (
        make_load(builder.declare_scalar(select(is_upper_smaller, *pair)))
        for pair in ((a, c), (b, d), (c, a), (d, b))
    )
    log_first_overlap = make_load(builder.declare_scalar(compute_log_beta_overlap(a, b, c, d)))
    term_index, overlap, series = (builder.declare_scalar(initial) for initial in (0, 1.0, 0.0))
    has_remainder = make_load(overlap) > math.exp(-NEGLIGIBLE_LOG_RATIO) * make_load(series)
    k = make_load(term_index)
    with builder.emit_while(has_remainder & (k < _MAX_TERM_COUNT)):
        decrease, overlap_ratio = _compute_step(a, b + k, c + k, d)
        builder.emit_accumulate(series, make_load(overlap) * decrease)
        builder.emit_store(overlap, make_load(overlap) * overlap_ratio)
        builder.emit_accumulate(term_index, 1)
    # The integral from _MAX_TERM_COUNT - 1/2, by the trapezoidal rule in the log of the offset from there.
    offset = builder.declare_scalar(_FIRST_NODE_OFFSET)
    with builder.emit_while(has_remainder):
        k = _MAX_TERM_COUNT - 0.5 + make_load(offset)
        builder.emit_store(overlap, f.exp(compute_log_beta_overlap(a, b + k, c + k, d) - log_first_overlap))
        weight = _LOG_NODE_SPACING * make_load(offset)
        builder.emit_accumulate(series, weight * make_load(overlap) * _compute_step(a, b + k, c + k, d)[0])
        builder.emit_store(offset, math.exp(_LOG_NODE_SPACING) * make_load(offset))
    return derive_tails_from_smaller(~is_upper_smaller, log_first_overlap + f.log(make_load(series)))
