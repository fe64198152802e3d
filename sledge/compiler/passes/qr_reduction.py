"""QR reduction: replaces a sum of squared residuals that are linear in the parameters with a triangular one.

If row i of the design matrix D holds the gradient of residual i and its value at zero, the sum is
|D [theta, 1]|^2. With D = QR it equals |R [theta, 1]|^2, which has only as many rows as D has columns. Unlike
the normal equations' D'D, R keeps the precision of collinear data. `qr_conditioning` decides when theta must
be measured from another center than zero, and when the reduction would lose accuracy.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..autodiff.reverse_mode import differentiate_body
from ..ir.algebra import multiply_exprs, split_factors
from ..ir.buffers import Buffer, make_shared_buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, LoadExpr, as_expr, make_load, minimum, select, sum_exprs
from ..ir.opcodes import Opcode
from ..ir.rewriting import make_rewriter, walk_nodes
from ..ir.statements import (
    TARGET,
    Body,
    DeclareStmt,
    ForStmt,
    IfStmt,
    StoreStmt,
    collect_expressions,
    make_accumulation,
    rewrite_expressions,
    walk_statements,
)
from ..stdlib.formulas import is_nan, sqrt, square
from .qr_conditioning import DEFAULT_PLAN, QrPlan, choose_qr_plan

_MAX_UNKNOWNS = 256
_MIN_SAVED_LOADS = 150
"""With a smaller saving for each evaluation, the extra compile time is not recovered."""
_GATHER_COST_IN_LOADS = 6
_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class _LeastSquaresLoop:
    """A loop that adds `scale * residual^2` to the target, where the residual is linear in the unknowns."""

    loop: ForStmt
    scale: Expr
    residual: Expr
    """One iteration's weighted residual, which follows all statements of the loop but the last."""
    column_offsets: dict[Buffer, int]
    """The first column of the design matrix for each buffer of unknowns."""
    column_count: int
    """One column for each unknown, and a last one for the constant term."""


class QrReduction:
    """Reduces the least-squares loops of one density, and checks the R factors once they are computed.

    The factors only exist after "prepare" has run. If `revise_plans` then finds one inadequate, the density
    must be compiled again, so models that need no repair pay nothing for it.
    """

    def __init__(self, precompute_builder: IrBuilder) -> None:
        self._precompute_builder = precompute_builder
        self._reductions: list[tuple[_LeastSquaresLoop, Buffer]] = []
        self._plans: Iterator[QrPlan] = itertools.repeat(DEFAULT_PLAN)

    def reduce_loop(self, loop: ForStmt) -> Body:
        """Replace a linear least-squares `loop` with a loop over its precomputed R factor, if profitable."""
        problem = _match_least_squares(loop)
        if problem is None or not _is_profitable(problem) or not (plan := next(self._plans)).is_enabled:
            return (loop,)
        builder, column_offsets = IrBuilder(), problem.column_offsets
        center = make_shared_buffer("real", problem.column_count)
        r_factor = _emit_qr_factorization(problem, center, self._precompute_builder)
        self._reductions.append((problem, r_factor))
        if plan is not DEFAULT_PLAN:
            assert center.contents is not None
            center.contents[:-1] = plan.center
            read_marks = _emit_read_marks(problem, center, self._precompute_builder)
            column_offsets = {_emit_centered_unknowns(problem, plan, center, read_marks, builder): 0}
        _emit_reduced_loop(problem, r_factor, column_offsets, builder)
        return tuple(builder.statements)

    def revise_plans(self) -> bool:
        """Choose how to compile each reduced loop next time, and return whether any must change."""
        plans = []
        for problem, r_factor in self._reductions:
            assert r_factor.contents is not None
            matrix = r_factor.contents.reshape(problem.column_count, -1).T
            plans.append(choose_qr_plan(matrix, problem.column_offsets))
        self._plans = iter(plans)
        return any(plan is not DEFAULT_PLAN for plan in plans)


def _emit_reduced_loop(
    problem: _LeastSquaresLoop, r_factor: Buffer, column_offsets: dict[Buffer, int], builder: IrBuilder
) -> None:
    """Emit the loop over the rows of `r_factor`. `column_offsets` maps each buffer to its first column."""
    column_count = problem.column_count
    with builder.emit_loop(column_count) as row:

        def emit_dot_product(unknowns: Buffer, offset: int) -> Expr:
            return builder.emit_sum(
                unknowns.capacity or 0,
                lambda k: make_load(r_factor, (offset + k) * column_count + row) * make_load(unknowns, k),
            )

        products = [emit_dot_product(unknowns, offset) for unknowns, offset in column_offsets.items()]
        residual = sum_exprs([make_load(r_factor, (column_count - 1) * column_count + row), *products])
        builder.emit_accumulate(TARGET, problem.scale * square(residual))


def _emit_centered_unknowns(
    problem: _LeastSquaresLoop, plan: QrPlan, center: Buffer, read_marks: Buffer, builder: IrBuilder
) -> Buffer:
    """Emit an array of the unknowns minus `center` or the reference, and zero where no row reads one."""
    reference = next(
        make_load(unknowns, plan.reference_column - offset)
        for unknowns, offset in reversed(problem.column_offsets.items())
        if offset <= plan.reference_column
    )
    centered = builder.declare_buffer(Buffer("real", problem.column_count - 1, is_write_once=True))
    for unknowns, offset in problem.column_offsets.items():
        with builder.emit_loop(unknowns.capacity or 0) as k:
            origin = reference if offset in plan.relative_columns else make_load(center, offset + k)
            is_read = is_nan(make_load(read_marks, offset + k))
            builder.emit_store(centered, select(is_read, make_load(unknowns, k) - origin, 0.0), offset + k)
    return centered


def _match_least_squares(loop: ForStmt) -> _LeastSquaresLoop | None:
    """Match a `loop` whose only effect is `target += invariant * data * residual^2`, or return None."""
    *prefix, last = loop.body
    if loop.outer_writes != {TARGET} or any(TARGET in statement.writes for statement in prefix):
        return None
    if not isinstance(last, StoreStmt) or last.buffer is not TARGET:
        return None
    factors = split_factors(last.value)
    invariants = [factor for factor in factors if loop.writes.isdisjoint(factor.reads)]
    weights = [factor for factor in factors if factor not in invariants and factor.is_data_only]
    residuals = [factor for factor in factors if factor not in invariants and not factor.is_data_only]
    if len(residuals) != 2 or residuals[0] is not residuals[1]:
        return None
    if not all(power % 2 == 0 or weight.low >= 0 for weight, power in Counter(weights).items()):
        return None
    residual = sqrt(multiply_exprs(weights)) * residuals[0]
    residual_body = (*prefix, make_accumulation(TARGET, 0, residual))
    if not _is_linear(residual_body):
        return None
    column_offsets, unknown_count = dict[Buffer, int](), 0
    for node in walk_nodes(collect_expressions(residual_body)):
        if (
            isinstance(node, LoadExpr)
            and not node.is_data_only
            and node.buffer not in (*loop.local_buffers, *column_offsets)
        ):
            column_offsets[node.buffer] = unknown_count
            unknown_count += node.buffer.capacity or _MAX_UNKNOWNS + 1
    if not 0 < unknown_count <= _MAX_UNKNOWNS:
        return None
    return _LeastSquaresLoop(loop, multiply_exprs(invariants), residual, column_offsets, unknown_count + 1)


def _is_linear(body: Body) -> bool:
    """Return whether `body` is affine in its non-data loads, with data-only indices and control flow."""
    for statement in walk_statements(body):
        if not isinstance(statement, StoreStmt | DeclareStmt | ForStmt | IfStmt):
            return False
        control_operands = (statement.index,) if isinstance(statement, StoreStmt) else statement.expressions
        if not all(expression.is_data_only for expression in control_operands):
            return False
    nodes = walk_nodes(collect_expressions(body), lambda node: not node.is_data_only)
    return all(node.is_data_only or (node.dtype == "real" and _is_linear_operation(node)) for node in nodes)


def _is_linear_operation(node: Expr) -> bool:
    """Return whether `node` is linear in those of its arguments that are not data-only."""
    match node.opcode:
        case Opcode.ADD | Opcode.NEG:
            return True
        case Opcode.MUL:
            return any(argument.is_data_only for argument in node.args)
        case Opcode.DIV:
            return node.args[1].is_data_only
        case Opcode.SELECT | Opcode.LOAD:
            return node.args[0].is_data_only
    return False


def _is_profitable(problem: _LeastSquaresLoop) -> bool:
    """Return whether the original loop executes enough more loads than a loop over the R factor would."""
    gathered_buffers = {
        node.buffer
        for node in walk_nodes([*collect_expressions(problem.loop.body[:-1]), problem.residual])
        if isinstance(node, LoadExpr) and node.index.reads - problem.loop.writes
    }
    loads_per_row = 1 + sum(
        _GATHER_COST_IN_LOADS if unknowns in gathered_buffers else unknowns.capacity or 0
        for unknowns in problem.column_offsets
    )
    return (
        problem.loop.trip_count.constant_int * loads_per_row >= 2 * problem.column_count**2 + _MIN_SAVED_LOADS
    )


def _emit_qr_factorization(problem: _LeastSquaresLoop, center: Buffer, builder: IrBuilder) -> Buffer:
    """Emit the QR factorization of the design matrix, and return the shared, column-major buffer for R.

    Each chunk of rows is stacked under the current R and factorized, so memory does not grow with the rows.
    """
    width, row_count = problem.column_count, problem.loop.trip_count.constant_int
    chunk_rows = min(row_count, _CHUNK_ROWS)
    r_factor, height = make_shared_buffer("real", width * width), width + chunk_rows
    r_factor.is_finite = True  # Otherwise `choose_qr_plan` disables the reduction.
    with builder.emit_loop(-(-row_count // chunk_rows)) as chunk:
        design = builder.declare_zeros(height * width)
        with builder.emit_loop(width) as column, builder.emit_loop(column + 1) as row:
            builder.emit_store(design, make_load(r_factor, column * width + row), column * height + row)
        with builder.emit_loop(minimum(chunk_rows, row_count - chunk * chunk_rows)) as row:
            design_row = _emit_design_row(problem, chunk * chunk_rows + row, center, builder)
            with builder.emit_loop(width) as column:
                builder.emit_store(design, make_load(design_row, column), column * height + width + row)
        tau, work = (
            builder.declare_array("real", as_expr(width)),
            builder.declare_array("real", as_expr(32 * width)),
        )
        builder.call_lapack("dgeqrf", height, width, design, height, tau, work, 32 * width)
        with builder.emit_loop(width) as column, builder.emit_loop(column + 1) as row:
            builder.emit_store(r_factor, make_load(design, column * height + row), column * width + row)
    return r_factor


def _emit_read_marks(problem: _LeastSquaresLoop, center: Buffer, builder: IrBuilder) -> Buffer:
    """Emit a shared array that is NaN for each unknown that some row reads, even with a zero coefficient."""
    read_marks = make_shared_buffer("real", problem.column_count)
    with builder.emit_loop(problem.loop.trip_count) as row:
        # A NaN adjoint propagates along every data dependence.
        _emit_residual_gradient(problem, row, center, read_marks, builder, seed=math.nan)
    return read_marks


def _emit_design_row(problem: _LeastSquaresLoop, row: Expr, center: Buffer, builder: IrBuilder) -> Buffer:
    """Emit one `row` of the design matrix: the residual's gradient, then its value at `center`."""
    design_row = builder.declare_zeros(problem.column_count)
    _emit_residual_gradient(problem, row, center, design_row, builder)
    builder.emit_store(design_row, make_load(TARGET), problem.column_count - 1)
    return design_row


def _emit_residual_gradient(
    problem: _LeastSquaresLoop,
    row: Expr,
    center: Buffer,
    gradient: Buffer,
    builder: IrBuilder,
    seed: float = 1,
) -> None:
    """Set the target to `seed` times the residual of `row` at `center`; add its gradient to `gradient`."""

    def replace_unknown(node: Expr) -> Expr | None:
        if isinstance(node, LoadExpr) and node.buffer in problem.column_offsets:
            return make_load(center, problem.column_offsets[node.buffer] + node.index)
        return None

    loop = problem.loop
    body = (*loop.body[:-1], make_accumulation(TARGET, 0, seed * problem.residual))
    body = replace(loop, body=body).instantiate_body(row)
    builder.emit_store(TARGET, 0.0)
    builder.emit(
        *differentiate_body(rewrite_expressions(body, make_rewriter(replace_unknown)), {center: gradient})
    )
