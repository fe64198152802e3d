"""The distribution of a prior or likelihood: its `~` statement, and the type and bounds that it implies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError, format_name_suggestion
from sledge.frontend.stan.types import MATRIX, VECTOR, Domain, Type

from .entries import ModelEntry
from .nodes import make_call, make_number, make_prefix
from .operations import OperationTranslator
from .terms import UNKNOWN_AXIS, Axis, Term, broadcast_axes, unify_axes
from .translation import CATEGORICAL_FAMILIES, ExpressionTranslator

FLAT = "flat"

_HALF_FAMILIES = {"half_normal": ("scale",), "half_cauchy": ("scale",), "half_student_t": ("nu", "scale")}
"""The parameter names of each distribution that is centered on 0 and truncated below it."""
_SUPPORT_ARGUMENTS = {
    "uniform": (0, 1),
    "discrete_range": (0, 1),
    "pareto": (0, None),
    "pareto_type_2": (0, None),
}
"""The indices of the arguments that are the lower and upper bound of the support."""
_VECTOR_FAMILIES = {
    "dirichlet": ("simplex", 0),
    **dict.fromkeys(("multi_normal", "multi_normal_cholesky", "multi_normal_prec"), (None, 0)),
    **dict.fromkeys(("multi_student_t", "multi_student_t_cholesky"), (None, 1)),
}
"""The constrained type of the variate, and the index of the argument that has the variate's length."""
_MATRIX_FAMILIES = {
    "lkj_corr": "corr_matrix",
    "lkj_corr_cholesky": "cholesky_factor_corr",
    **dict.fromkeys(("wishart", "inv_wishart"), "cov_matrix"),
    **dict.fromkeys(("wishart_cholesky", "inv_wishart_cholesky"), "cholesky_factor_cov"),
}
"""The constrained type of the variate."""


@dataclass(frozen=True)
class EntryDistribution:
    """The distribution of one entry, with its arguments and truncation bounds translated."""

    call: ast.Call
    """As the user wrote it."""
    family: str
    """Stan's name for the distribution, or FLAT."""
    density: str
    """The name of its `_lpdf` or `_lpmf` function."""
    domains: Sequence[Domain]
    """The domains of the variate and the arguments. Empty unless the distribution is univariate."""
    arguments: Sequence[Term]
    truncation: Sequence[Term | None]

    @property
    def is_discrete(self) -> bool:
        return self.density.endswith("_lpmf")

    @property
    def structure(self) -> str | None:
        """The keyword of the variate's constrained type, such as "simplex"."""
        return _MATRIX_FAMILIES.get(self.family) or _VECTOR_FAMILIES.get(self.family, (None,))[0]

    def infer_parameter_axes(self, key_axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        """Return the axes of a parameter with this prior: `key_axes` broadcast with the arguments' axes.

        Vector and matrix families prefer `key_axes`, and categorical families use only them.
        """
        location, argument_axes = self.call.location, [argument.axes for argument in self.arguments]
        if self.family in _MATRIX_FAMILIES:
            axes = next(filter(None, (key_axes, *argument_axes)), (UNKNOWN_AXIS,))
            return (unify_axes(location, axes[0], axes[-1]),) * 2
        if self.family in _VECTOR_FAMILIES:
            if len(key_axes) > 1:
                raise CompileError(
                    location, f"'{self.family}' is a distribution of one vector, so the key takes one size"
                )
            return key_axes or next(filter(None, argument_axes), (UNKNOWN_AXIS,))[:1]
        if self.family in CATEGORICAL_FAMILIES:
            return key_axes
        if not self.domains and self.family != FLAT:
            raise CompileError(location, f"'{self.family}' can be a likelihood, but not a prior")
        return broadcast_axes(location, [key_axes, *argument_axes])

    def infer_bounds(self) -> list[ast.Expression | None]:
        """Return the lower and upper bound of the variate: the support intersected with the truncation."""
        bounds = self._get_support()
        for side, (cutoff, int_function) in enumerate(zip(self.truncation, ("max", "min"), strict=True)):
            if cutoff and self.structure:
                raise CompileError(self.call.location, f"'{self.family}' cannot be truncated")
            if cutoff:
                function, bound = int_function if self.is_discrete else f"f{int_function}", bounds[side]
                bounds[side] = make_call(function, bound, cutoff.expression) if bound else cutoff.expression
        return bounds

    def build_statement(
        self, variate: Term, operations: OperationTranslator
    ) -> tuple[ast.Statement, list[Term]]:
        """Return `variate ~ ...` and the terms that it uses, in a loop if no overload takes all rows."""
        location, loop = self.call.location, None
        terms, row_types = self.match_rows(variate, operations)
        if self.domains:
            terms = [_flatten_matrix(term) if term.type == MATRIX else term for term in terms]
        if not (match := operations.match_overload(self.density, terms)):
            loop, terms = operations.vectorizer.split_rows(location, terms, row_types)
            match = operations.match_overload(self.density, terms)
        if not match:
            raise self._make_mismatch_error(terms, operations)
        density = ast.Call(location, self.family, [term.expression for term in match[0]])
        lower, upper = (cutoff.expression if cutoff else None for cutoff in self.truncation)
        statement = ast.Tilde(location, density, lower, upper)
        return loop.wrap_statement(statement) if loop else statement, [*terms, *filter(None, self.truncation)]

    def match_rows(self, variate: Term, operations: OperationTranslator) -> tuple[list[Term], list[Type]]:
        """Return `variate` followed by the arguments, and the type of each in the density of one row."""
        terms = [variate, *self._broadcast_arguments(variate)]
        if self.domains:
            broadcast_axes(self.call.location, [term.axes for term in terms])
        if (row_types := operations.find_row_types(self.call.location, self.density, terms)) is None:
            raise self._make_mismatch_error(terms, operations)
        is_split = [term.type.rank > type.rank for term, type in zip(terms, row_types, strict=True)]
        if any(is_split) and not is_split[0]:
            key, argument = ("vector", "has several rows") if variate.axes else ("number", "is a list")
            raise CompileError(self.call.location, f"the key is a single {key}, but an argument {argument}")
        return terms, row_types

    def _get_support(self) -> list[ast.Expression | None]:
        """Return the lower and upper bound of the support, with None for an infinite one."""
        if self.family in _SUPPORT_ARGUMENTS:
            return list(map(self._get_bound_argument, _SUPPORT_ARGUMENTS[self.family]))
        if self.family == "von_mises":
            return [make_prefix("-", make_call("pi")), make_call("pi")]
        if self.family in CATEGORICAL_FAMILIES:
            axes = self.arguments[0].axes if self.arguments else ()
            return [make_number(1), axes[0].size if axes else None]
        domain = self.domains[0] if self.domains else Domain("")
        if domain.upper_bound_argument:
            return [_make_bound(domain.lower), self._get_bound_argument(domain.upper_bound_argument - 1)]
        return [_make_bound(domain.lower), _make_bound(domain.upper)]

    def _get_bound_argument(self, index: int | None) -> ast.Expression | None:
        """Return the argument at `index`, if there is one, with the type that the variate's bound needs."""
        if index is None or index >= len(self.arguments):
            return None
        return (self.arguments[index] if self.is_discrete else self.arguments[index].to_vector()).expression

    def _broadcast_arguments(self, variate: Term) -> list[Term]:
        """Return the arguments, with the scalar in `dirichlet(1)` or `multi_normal(0, S)` made a vector."""
        arguments = list(self.arguments)
        _, index = _VECTOR_FAMILIES.get(self.family, (None, len(arguments)))
        if index < len(arguments) and variate.axes and not arguments[index].axes:
            if not (size := variate.axes[-1].size):
                detail = f"the length of the key is unknown, so argument {index + 1} must be a list"
                raise CompileError(self.call.location, detail)
            repeated = make_call("rep_vector", arguments[index].expression, size)
            arguments[index] = Term.from_operands([arguments[index]], repeated, VECTOR)
        return arguments

    def _make_mismatch_error(self, terms: Sequence[Term], operations: OperationTranslator) -> CompileError:
        """Return the error for `terms`, the variate and arguments, which fit no overload of the density."""
        name, expected_count, actual_count = self.call.name, len(self.domains) - 1, len(self.arguments)
        if self.domains and actual_count != expected_count:
            plural = "s" * (expected_count != 1)
            detail = f"'{name}' takes {expected_count} argument{plural}, not {actual_count}"
        elif self.is_discrete and not terms[0].is_int and terms[0].int_dependencies is None:
            detail = f"'{name}' is a distribution of integers, but the key is not integer-valued"
        else:
            return operations.make_mismatch_error(self.call, self.density, terms)
        return CompileError(self.call.location, detail)


def translate_distribution(
    entry: ModelEntry,
    group_axis: Axis | None,
    translator: ExpressionTranslator,
    operations: OperationTranslator,
) -> EntryDistribution:
    """Resolve the distribution of `entry`, and translate its arguments and truncation bounds.

    A half distribution becomes the full one, centered on 0 and truncated below it.
    """
    call = entry.value
    assert isinstance(call, ast.Call)
    family, location = call.name, call.location
    arguments = [translator.translate_expression(argument, group_axis) for argument in call.arguments]
    truncation = [translator.translate_expression(bound) if bound else None for bound in entry.truncation]
    if any(cutoff and cutoff.axes for cutoff in truncation):
        raise CompileError(location, "the bounds of a truncation must be single numbers")
    if family == FLAT:
        if arguments:
            detail = "'flat' takes no arguments; for bounds, write 'flat T[0, ]' or use 'uniform'"
            raise CompileError(location, detail)
        return EntryDistribution(call, FLAT, "", (), (), truncation)
    if parameters := _HALF_FAMILIES.get(family):
        if len(arguments) != len(parameters):
            raise CompileError(
                location, f"write '{family}({', '.join(parameters)})'; its location is fixed at 0"
            )
        if truncation[0]:
            raise CompileError(location, f"'{family}' is already truncated below at 0")
        family, truncation[0] = family.removeprefix("half_"), Term.from_int(0)
        arguments.insert(-1, Term.from_int(0))
    density = _resolve_density(replace(call, name=family), operations)
    if density.endswith("_lpmf"):
        truncation = [
            cutoff and operations.require_int(location, cutoff, "each bound of a truncation")
            for cutoff in truncation
        ]
    return EntryDistribution(
        call, family, density, operations.library[density].domains, arguments, truncation
    )


def _resolve_density(call: ast.Call, operations: OperationTranslator) -> str:
    """Return the density function of `call`. For an unknown name, also suggest `flat` and half families."""
    try:
        return operations.resolver.resolve_density_name(call)
    except CompileError:
        is_similar = call.name.lower().startswith(("half", "flat"))
        if is_similar and (hint := format_name_suggestion(call.name, [FLAT, *_HALF_FAMILIES])):
            raise CompileError(call.location, f"unknown distribution '{call.name}'{hint}") from None
        raise


def _make_bound(value: float) -> ast.Expression | None:
    """Return a literal for a finite `value`, as an int if possible so that it can bound an int parameter."""
    if not math.isfinite(value):
        return None
    return make_number(int(value) if value.is_integer() else value)


def _flatten_matrix(matrix: Term) -> Term:
    return Term.from_operands([matrix], make_call("to_vector", matrix.expression), VECTOR)
