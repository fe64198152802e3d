"""Generates the statement of a likelihood that has `where`, `weights` or censoring: one loop over rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.types import REAL

from .distributions import EntryDistribution
from .entries import RowOption
from .nodes import GENERATED, make_call, make_infix, make_number
from .operations import OperationTranslator
from .row_options import add_option_checks, check_option_forms, may_have_zero_weights
from .terms import Term


def build_row_likelihood(
    distribution: EntryDistribution,
    variate: Term,
    options: Mapping[RowOption, Term],
    operations: OperationTranslator,
) -> tuple[ast.Statement, list[Term]]:
    """Return the statement that adds each row's log-likelihood to `target`, and the terms that it uses."""
    location = distribution.call.location
    terms, row_types = distribution.match_rows(variate, operations)
    check_option_forms(options, has_rows=variate.type.rank > row_types[0].rank)
    cutoffs = list(filter(None, distribution.truncation))
    if cutoffs or options.keys() & {"right_censored", "left_censored"}:
        _require_cdf(distribution, variate, operations)
    loop, rows = operations.vectorizer.split_rows(
        location, [*terms, *options.values()], [*row_types, *[REAL] * len(options)]
    )
    add_option_checks(location, options, operations)
    match = operations.match_overload(distribution.density, rows[: len(terms)])
    assert match
    row = _RowDistribution(distribution, [term.expression for term in match[0]])
    row_options = dict(zip(options, rows[len(terms) :], strict=True))
    weight = row_options.get("weights")

    def build_increment(log_likelihood: ast.Expression) -> ast.Statement:
        value = row.apply_truncation(log_likelihood)
        return ast.TargetIncrement(location, make_infix("*", weight.expression, value) if weight else value)

    statement = build_increment(make_call(distribution.density, *row.arguments))
    if is_censored := row_options.get("left_censored"):
        statement = _make_branch(is_censored, build_increment(row.make_left_tail()), statement)
    if is_censored := row_options.get("right_censored"):
        statement = _make_branch(is_censored, build_increment(row.make_right_tail()), statement)
    # A row of weight 0 is skipped, since its log-likelihood may be -inf.
    if weight and may_have_zero_weights(options["weights"], operations.inference):
        statement = _make_branch(weight, statement)
    if is_covered := row_options.get("where"):
        statement = _make_branch(is_covered, statement)
    return loop.wrap_statement(statement) if loop else statement, [*rows, *cutoffs]


@dataclass(frozen=True)
class _RowDistribution:
    """Builds the log probabilities of one row. `arguments` are its variate and then its parameters."""

    distribution: EntryDistribution
    arguments: Sequence[ast.Expression]

    def make_right_tail(self) -> ast.Expression:
        """Return log P(variate < Y <= upper cutoff)."""
        return self._make_interval(self.arguments[0], self._get_cutoffs()[1])

    def make_left_tail(self) -> ast.Expression:
        """Return log P(lower cutoff <= Y < variate)."""
        lower = self._get_cutoffs()[0]
        return self._make_interval(lower and self._make_below(lower), self._make_below(self.arguments[0]))

    def apply_truncation(self, log_probability: ast.Expression) -> ast.Expression:
        """Normalize `log_probability` to the truncation interval. It is -inf for a variate outside that."""
        (lower, upper), variate = self._get_cutoffs(), self.arguments[0]
        if not (lower or upper):
            return log_probability
        value: ast.Expression = make_infix(
            "-", log_probability, self._make_interval(lower and self._make_below(lower), upper)
        )
        for symbol, cutoff in (("<", lower), (">", upper)):
            if cutoff:
                is_outside = make_infix(symbol, variate, cutoff)
                value = ast.Conditional(GENERATED, is_outside, make_number(-math.inf), value)
        return value

    def _get_cutoffs(self) -> list[ast.Expression | None]:
        return [cutoff.expression if cutoff else None for cutoff in self.distribution.truncation]

    def _make_below(self, value: ast.Expression) -> ast.Expression:
        """Return the point whose cdf is P(Y < `value`)."""
        return make_infix("-", value, make_number(1)) if self.distribution.is_discrete else value

    def _make_interval(self, lower: ast.Expression | None, upper: ast.Expression | None) -> ast.Expression:
        """Return log P(`lower` < Y <= `upper`). At most one bound may be None."""

        def call_tail(suffix: str, bound: ast.Expression | None) -> ast.Expression:
            assert bound
            return make_call(f"{self.distribution.family}_{suffix}", bound, *self.arguments[1:])

        if not (lower and upper):
            return call_tail("lccdf", lower) if lower else call_tail("lcdf", upper)
        # In the right tail both cdf values round to 1, so the complementary cdf is used there.
        return ast.Conditional(
            GENERATED,
            make_infix("<", call_tail("lcdf", lower), make_number(math.log(0.5))),
            make_call("log_diff_exp", call_tail("lcdf", upper), call_tail("lcdf", lower)),
            make_call("log_diff_exp", call_tail("lccdf", lower), call_tail("lccdf", upper)),
        )


def _require_cdf(distribution: EntryDistribution, variate: Term, operations: OperationTranslator) -> None:
    """Raise CompileError unless each row is one number with a cdf, as censoring and truncation require."""
    if f"{distribution.family}_lcdf" not in operations.library:
        detail = f"'{distribution.call.name}' has no cdf, so it cannot be censored or truncated"
        raise CompileError(distribution.call.location, detail)
    if any(len(term.axes) > 1 for term in (variate, *distribution.arguments)):
        detail = "censoring, and truncation together with an option, apply to columns, not to a matrix"
        raise CompileError(distribution.call.location, detail)


def _make_branch(condition: Term, if_true: ast.Statement, if_false: ast.Statement | None = None) -> ast.If:
    return ast.If(GENERATED, condition.to_condition(), if_true, if_false)
