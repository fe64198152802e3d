"""Generates the statements of `log_density`, which adds the sum of its elements to `target`."""

from collections.abc import Mapping
from dataclasses import replace

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import REAL

from .entries import ModelEntry
from .nodes import make_prefix
from .operations import OperationTranslator
from .summands import SummandAnalysis, list_summands
from .terms import Term
from .translation import ExpressionTranslator


def translate_log_density(
    root: ast.Expression, translator: ExpressionTranslator, definitions: Mapping[str, ModelEntry]
) -> list[Term]:
    """Return terms whose elements sum to the value that `root` adds to the log density.

    Columns of densities and totals are added separately, so their lengths may differ. `definitions` are the
    model's priors and derived values.
    """
    terms = [(translator.translate_expression(node), sign) for node, sign in list_summands(root)]
    if SummandAnalysis(translator, definitions).check_and_separate(root):
        return [_negate_term(term) if sign < 0 else term for term, sign in terms]
    return [translator.translate_expression(root)]


def build_increment(
    location: ast.Location, term: Term, operations: OperationTranslator
) -> tuple[ast.Statement, list[Term]]:
    """Return the statement that adds the elements of `term` to `target`, and the terms that it uses."""
    term = term.total or term
    if not (term.element and term.temporaries):
        return ast.TargetIncrement(location, term.expression), [term]
    loop, [row] = operations.vectorizer.split_rows(location, [term], [REAL])
    assert loop
    statement: ast.Statement = ast.TargetIncrement(location, value := row.expression)
    if isinstance(value, ast.Conditional):
        # The compiler vectorizes branches that only add to `target`, but not a density inside `?:`.
        if_true, if_false = (
            ast.TargetIncrement(location, branch) for branch in (value.if_true, value.if_false)
        )
        statement = ast.If(location, value.condition, if_true, if_false)
    return loop.wrap_statement(statement), [row]


def _negate_term(term: Term) -> Term:
    term = term.total or term.to_vector()
    element = term.element and _negate_term(term.element)
    return replace(term, expression=make_prefix("-", term.expression), element=element)
