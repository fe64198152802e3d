"""Extraction of sufficient statistics: sums over the data that factor out of a likelihood."""

from dataclasses import replace

from ..ir.algebra import multiply_exprs, split_factors, split_terms
from ..ir.buffers import make_shared_buffer
from ..ir.builder import IrBuilder
from ..ir.expressions import make_load, sum_exprs
from ..ir.statements import TARGET, Body, ForStmt, Stmt, StoreStmt, make_accumulation, simplify_statement


def extract_sufficient_statistics(loop: ForStmt, precompute_builder: IrBuilder) -> Body:
    """Rewrite each target term `invariant * f(data[i])` of `loop` as `invariant` times a precomputed sum."""
    hoisted: list[Stmt] = []
    remaining_body: list[Stmt] = []
    for statement in loop.body:
        if isinstance(statement, StoreStmt) and statement.buffer is TARGET:
            terms, remaining_terms = split_terms(statement.value), []
            for term in terms:
                factors = split_factors(term)
                invariants = [factor for factor in factors if loop.writes.isdisjoint(factor.reads)]
                varying = multiply_exprs(factor for factor in factors if factor not in invariants)
                if not varying.is_data_only:
                    remaining_terms.append(term)
                    continue
                statistic = make_shared_buffer("real", 1)
                precompute_builder.emit(replace(loop, body=(make_accumulation(statistic, 0, varying),)))
                hoisted.append(
                    make_accumulation(TARGET, 0, multiply_exprs(invariants) * make_load(statistic))
                )
            if len(remaining_terms) < len(terms):
                statement = replace(statement, value=sum_exprs(remaining_terms))
        remaining_body += simplify_statement(statement)
    return (*hoisted, *simplify_statement(replace(loop, body=tuple(remaining_body))))
