"""Partial evaluation of data-only subexpressions in loops, into tables laid out for vector loads."""

import math

from sledge.spec.compiler_limits import MAX_PRECOMPUTED_ELEMENTS

from ..ir.buffers import Buffer, make_shared_buffer
from ..ir.builder import IrBuilder
from ..ir.dependence import has_independent_iterations
from ..ir.expressions import (
    ZERO,
    Expr,
    InductionExpr,
    InductionVariable,
    LoadExpr,
    get_affine_form,
    make_load,
)
from ..ir.finiteness import is_always_finite
from ..ir.opcodes import Opcode
from ..ir.rewriting import make_rewriter
from ..ir.statements import Body, ForStmt, Stmt, StoreStmt, rewrite_expressions, walk_statements


def precompute_data_expressions(body: Body, precompute_builder: IrBuilder) -> Body:
    """Replace data-only subexpressions, such as `log(x[i])`, with loads from tables that are filled once."""
    return rewrite_expressions(
        body, make_rewriter(_DataExpressionTabulator(body, precompute_builder).tabulate_node)
    )


class _DataExpressionTabulator:
    """Creates the tables for one body, within a total budget of `MAX_PRECOMPUTED_ELEMENTS` elements."""

    def __init__(self, body: Body, precompute_builder: IrBuilder) -> None:
        loops = (statement for statement in walk_statements(body) if isinstance(statement, ForStmt))
        self._parallel_variables = {
            loop.induction_variable for loop in loops if has_independent_iterations(loop)
        }
        self._element_budget = MAX_PRECOMPUTED_ELEMENTS
        self._precompute_builder = precompute_builder

    def tabulate_node(self, node: Expr) -> Expr | None:
        """Emit a table of `node` over its induction variables and return a load from it, or else None.

        The variable of the longest loop with independent iterations gets unit stride, as that loop is the
        likeliest to be vectorized.
        """
        if node.dtype != "real" or node.opcode is Opcode.NEG or not node.is_data_only:
            return None
        variables = [source for source in node.reads if isinstance(source, InductionVariable)]
        if not variables or not all(variable.limit.is_constant for variable in variables):
            return None
        variables.sort(
            key=lambda variable: (
                variable in self._parallel_variables,
                variable.limit.constant_int,
                variable.serial,
            )
        )
        element_count = math.prod(variable.limit.constant_int for variable in variables)
        if element_count > self._element_budget or not self._is_profitable(
            node, variables[-1], element_count
        ):
            return None
        self._element_budget -= element_count
        table, index = make_shared_buffer("real", element_count), ZERO
        table.is_finite = is_always_finite(node)
        for variable in variables:
            index = index * variable.limit + variable.value
        loop_nest: Stmt = StoreStmt(table, index, node)
        for variable in reversed(variables):
            loop_nest = ForStmt(variable, variable.limit, (loop_nest,))
        self._precompute_builder.emit(loop_nest)
        return make_load(table, index)

    def _is_profitable(self, node: Expr, unit_stride_variable: InductionVariable, element_count: int) -> bool:
        """Return whether a table of `node` saves a gather or a computation, at an acceptable size."""
        if isinstance(node, LoadExpr):
            atoms, _ = get_affine_form(node.index)
            is_contiguous = atoms.get(unit_stride_variable.value) == 1 and all(
                isinstance(atom, InductionExpr) for atom in atoms
            )
            if is_contiguous or unit_stride_variable not in self._parallel_variables:
                return False
        # The table of a cheap expression must be no larger than the largest array that the expression reads.
        capacities = (source.capacity or 0 for source in node.reads if isinstance(source, Buffer))
        return node.is_expensive or element_count <= max(
            [unit_stride_variable.limit.constant_int, *capacities]
        )
