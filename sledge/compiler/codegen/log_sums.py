"""Strength reduction in vectorized loops: a sum of logarithms becomes the logarithm of a product.

Each term gains an absolute error of about 1e-16, which is negligible in a log density.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

from ..ir.algebra import split_coefficient, split_terms
from ..ir.buffers import Buffer, make_scalar_buffer
from ..ir.expressions import CallExpr, Expr, make_load, select, sum_exprs
from ..ir.opcodes import Opcode
from ..ir.rewriting import walk_nodes
from ..ir.statements import (
    TARGET,
    Body,
    ForStmt,
    IfStmt,
    Stmt,
    StoreStmt,
    collect_expressions,
    make_accumulation,
    make_store,
    transform_statements,
)
from ..stdlib.formulas import log, log1p, log2
from .vector_math import split_exponent

_MAX_COEFFICIENT = 100
"""A larger coefficient would magnify the rounding error."""
_MIN_FACTOR, _MAX_FACTOR = 2.0**-1000, 2.0**1000


@dataclass(frozen=True)
class RunningProduct:
    """Each lane's product of the `x` in terms `coefficient * log(x)`, stored as `mantissa * 2^exponent`.

    Its logarithms use `log2`, which is a call and not an inline expansion, to keep the code small.
    """

    coefficient: float
    mantissa: Buffer
    exponent: Buffer

    def build_prologue(self) -> Body:
        """Return statements that set the product to 1."""
        return make_store(self.mantissa, 0, 1.0), make_store(self.exponent, 0, 0.0)

    def build_update(self, x: Expr) -> Body:
        """Return statements that multiply the product by `x`, or add an extreme `x` term to the target."""
        is_in_range = (x > _MIN_FACTOR) & (x < _MAX_FACTOR)
        exponent, mantissa = split_exponent(make_load(self.mantissa) * select(is_in_range, x, 1.0))
        fallback = IfStmt(~is_in_range, (self._add_to_target(log2(x)),))
        return make_accumulation(self.exponent, 0, exponent), make_store(self.mantissa, 0, mantissa), fallback

    def build_epilogue(self) -> Body:
        """Return statements that add `coefficient * log(product)` to the target."""
        return (self._add_to_target(log2(make_load(self.mantissa)) + make_load(self.exponent)),)

    def _add_to_target(self, base2_logarithm: Expr) -> StoreStmt:
        """Build `target += coefficient * log(x)` from `base2_logarithm`, which is `log2(x)`."""
        return make_accumulation(TARGET, 0, self.coefficient * math.log(2) * base2_logarithm)


def convert_log_sums_to_products(loop: ForStmt) -> tuple[ForStmt, list[RunningProduct]]:
    """Replace the `log` and `log1p` target terms of `loop` with a running product for each coefficient."""
    roots = collect_expressions(loop.body)
    use_counts = Counter([*roots, *(argument for node in walk_nodes(roots) for argument in node.args)])
    products: dict[float, RunningProduct] = {}

    def extract_log_terms(value: Expr) -> tuple[Expr, list[tuple[float, Expr]]]:
        """Return the other terms, and the coefficient and argument of each logarithm with no other use."""
        other_terms, log_terms = [], []
        for term in split_terms(value):
            scale, factor = split_coefficient(term)
            if (
                abs(scale) > _MAX_COEFFICIENT
                or use_counts[factor] > 1
                or loop.writes.isdisjoint(factor.reads)
            ):
                other_terms.append(term)
            elif isinstance(factor, CallExpr) and factor.primitive in (log, log1p):
                log_terms.append((scale, factor.args[0] if factor.primitive is log else 1 + factor.args[0]))
            elif factor.opcode is Opcode.SELECT:
                condition = factor.args[0]
                (true_remainder, true_logs), (false_remainder, false_logs) = map(
                    extract_log_terms, factor.args[1:]
                )
                other_terms.append(scale * select(condition, true_remainder, false_remainder))
                log_terms += [
                    (scale * coefficient, select(condition, x, 1.0)) for coefficient, x in true_logs
                ]
                log_terms += [
                    (scale * coefficient, select(condition, 1.0, x)) for coefficient, x in false_logs
                ]
            else:
                other_terms.append(term)
        return sum_exprs(other_terms) if log_terms else value, log_terms

    def rewrite_store(statement: Stmt) -> Body:
        if not isinstance(statement, StoreStmt):
            return (statement,)
        remainder, log_terms = extract_log_terms(statement.value)
        statements: Body = (replace(statement, value=remainder),)
        for coefficient, x in log_terms:
            if coefficient not in products:
                products[coefficient] = RunningProduct(
                    coefficient, make_scalar_buffer("real"), make_scalar_buffer("real")
                )
            statements += products[coefficient].build_update(x)
        return statements

    body = transform_statements(loop.body, rewrite_store, lambda statement: TARGET in statement.writes)
    return replace(loop, body=body), list(products.values())
