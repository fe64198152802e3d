"""Chooses between the centered and the non-centered parameterization of group effects.

Where the data constrain the effects weakly, their scale may be near zero, and only the non-centered form
samples without divergences. Elsewhere that form is merely slower, so it is the default. The test is an F
statistic: the variance that the effects explain, by least squares, beyond the rest of their linear predictor.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from sledge.frontend.stan import ast
from sledge.tables.column_data import Floats, Ints

from .data_inference import DataTypeInference
from .entries import ModelEntry, index_definitions

_MIN_F_STATISTIC = 5
"""At this value, the effects' standard deviation is about twice the standard error of one effect."""
_MIN_LIKELIHOOD_RATIO_STATISTIC = 60
"""Approximately twice the log likelihood ratio against a scale of zero."""
_MAX_ROWS = 20_000
_MIN_GROUPS = 10
_MAX_TERMS = 100
_MAX_VISITED_NODES = 2_000
_MAX_LSQR_ITERATIONS = 300

_DATA_FUNCTIONS: Mapping[str, Callable[..., Floats]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "minus": operator.neg,
    "scalar_pow": np.power,
    "square": np.square,
    "sqrt": np.sqrt,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "mean": np.mean,
    "sd": np.std,
}
_INVERSE_LINKS = {
    "bernoulli": "inv_logit",
    "binomial": "inv_logit",
    "poisson": "exp",
    "neg_binomial_2": "exp",
}
_PREDICTOR_ARGUMENT = {
    **dict.fromkeys(("normal", "lognormal", "logistic", "bernoulli_logit", "poisson_log"), 0),
    **dict.fromkeys(("bernoulli", "poisson", "neg_binomial_2", "neg_binomial_2_log"), 0),
    **dict.fromkeys(("student_t", "binomial", "binomial_logit"), 1),
}
"""For each likelihood, the index of the argument that contains the linear predictor."""


class _NotLinearError(Exception):
    """The likelihood is not a linear model that the F test can fit."""


@dataclass(frozen=True)
class _LinearTerm:
    """A term of a linear predictor: `factor` alone, or times `parameter`, indexed by `levels` if a vector."""

    factor: Floats
    parameter: str | None = None
    levels: Ints | None = None


def should_use_centered_form(
    prior: ModelEntry, prior_mean: ast.Expression, entries: list[ModelEntry], inference: DataTypeInference
) -> bool:
    """Return whether any likelihood in `entries` strongly constrains the group effects of `prior`."""
    for entry in entries:
        if entry.section == "likelihood" and not entry.options and inference.input_data:
            try:
                with np.errstate(all="ignore"):
                    if _GroupEffectTest(entries, inference).is_significant(entry, prior.name, prior_mean):
                        return True
            except _NotLinearError, ValueError, TypeError, RecursionError:
                continue
    return False


class _GroupEffectTest:
    """An F test of group effects, on a linear approximation of one likelihood."""

    def __init__(self, entries: list[ModelEntry], inference: DataTypeInference) -> None:
        self._definitions = index_definitions(entries)
        self._inference = inference
        self._visited_node_count = 0

    def is_significant(self, likelihood: ModelEntry, parameter: str, prior_mean: ast.Expression) -> bool:
        """Compare the least-squares fits of `likelihood` with and without the effects `parameter`."""
        response, standard_errors, predictor = self._linearize_likelihood(likelihood)
        terms = self._extract_terms(predictor)
        effect = next((term for term in terms if term.parameter == parameter), None)
        if effect is None or effect.levels is None or response.shape != effect.levels.shape:
            return False
        null_terms = [term for term in terms if term.parameter not in (parameter, None)]
        # Variance that the prior's mean explains, such as a coarser group's, is no evidence for the effects.
        null_terms += [
            _LinearTerm(effect.factor * term.factor, parameter, term.levels)
            for term in self._extract_terms(prior_mean)
        ]
        response = response - sum(term.factor for term in terms if term.parameter is None)
        rows = _subsample_rows(effect.levels)
        weights = np.broadcast_to(1 if standard_errors is None else 1 / standard_errors, response.shape)
        null_rss, null_column_count = _fit_least_squares(response, weights, null_terms, rows)
        full_rss, full_column_count = _fit_least_squares(response, weights, [*null_terms, effect], rows)
        effect_df, residual_df = full_column_count - null_column_count, len(rows) - full_column_count
        if standard_errors is not None:
            variance = 1.0
        else:
            variance = full_rss / residual_df if residual_df > effect_df else np.inf
        f_statistic = np.divide(null_rss - full_rss, effect_df * variance)
        return bool(
            f_statistic > _MIN_F_STATISTIC and effect_df * (f_statistic - 1) > _MIN_LIKELIHOOD_RATIO_STATISTIC
        )

    def _linearize_likelihood(self, likelihood: ModelEntry) -> tuple[Floats, Floats | None, ast.Expression]:
        """Return the observations on the link scale, their standard errors if known, and the predictor."""
        call = likelihood.value
        assert isinstance(call, ast.Call) and likelihood.key
        if (index := _PREDICTOR_ARGUMENT.get(call.name, len(call.arguments))) >= len(call.arguments):
            raise _NotLinearError
        observed, predictor = self._evaluate_data(likelihood.key), self._inline_derived(call.arguments[index])
        if call.name in _INVERSE_LINKS:
            if not (isinstance(predictor, ast.Call) and predictor.name == _INVERSE_LINKS[call.name]):
                raise _NotLinearError
            predictor = predictor.arguments[0]
        if call.name.startswith("binomial"):
            successes, failures = observed + 0.5, self._evaluate_data(call.arguments[0]) - observed + 0.5
            return np.log(successes / failures), np.sqrt(1 / successes + 1 / failures), predictor
        if call.name.startswith("poisson"):
            return np.log(observed + 0.5), 1 / np.sqrt(observed + 0.5), predictor
        if call.name.startswith("neg_binomial"):
            return np.log(observed + 0.5), None, predictor
        observed = np.log(observed) if call.name == "lognormal" else observed
        if call.name in ("normal", "lognormal") and self._is_data(call.arguments[-1]):
            return observed, self._evaluate_data(call.arguments[-1]), predictor
        return observed, None, predictor

    def _inline_derived(self, node: ast.Expression) -> ast.Expression:
        """Return the expression that `node` stands for if it names a derived value, and otherwise `node`."""
        while isinstance(node, ast.Name) and node.name in self._definitions:
            if self._definitions[node.name].section != "derived":
                break
            node = self._definitions[node.name].value
        return node

    def _is_data(self, root: ast.Expression) -> bool:
        nodes = ast.walk_preorder(root)
        return not any(isinstance(node, ast.Name) and node.name in self._definitions for node in nodes)

    def _evaluate_data(self, node: ast.Expression) -> Floats:
        """Evaluate `node`. Raise _NotLinearError if it depends on a parameter."""
        terms = self._extract_terms(node)
        if not _are_data(terms):
            raise _NotLinearError
        return _sum_factors(terms)

    def _extract_terms(self, node: ast.Expression) -> list[_LinearTerm]:
        """Decompose `node` into a sum of terms that are linear in the parameters."""
        self._visited_node_count += 1
        if self._visited_node_count > _MAX_VISITED_NODES:
            raise _NotLinearError
        definitions, inference = self._definitions, self._inference
        match self._inline_derived(node):
            case ast.Number(value=value):
                return [_LinearTerm(np.array(float(value)))]
            case ast.Name(name=name) if name not in definitions:
                assert inference.input_data
                if len(inference.input_data.get_shape(name)) < 2:
                    return [_LinearTerm(inference.input_data.get_numbers(name))]
            case ast.Name(name=name) if not definitions[name].sizes:
                return [_LinearTerm(np.array(1.0), name)]
            case ast.Indexed(container=ast.Name(name=name), indices=[ast.Name(name=column) as index]):
                levels = inference.is_column(index) and inference.get_levels(inference.get_group(column))
                if levels and name in definitions and definitions[name].section == "priors":
                    return [_LinearTerm(np.array(1.0), name, levels.codes[column])]
            case ast.Call(name=function, arguments=arguments) if function in _DATA_FUNCTIONS:
                return _combine_terms(function, [self._extract_terms(argument) for argument in arguments])
        raise _NotLinearError


def _combine_terms(function: str, operands: Sequence[list[_LinearTerm]]) -> list[_LinearTerm]:
    """Apply `function` to `operands`. Raise _NotLinearError unless the result is linear too."""
    first, last = operands[0], operands[-1]
    if all(map(_are_data, operands)):
        return [_LinearTerm(np.asarray(_DATA_FUNCTIONS[function](*map(_sum_factors, operands))))]
    if function in ("add", "subtract") and len(first) + len(last) <= _MAX_TERMS:
        return first + (last if function == "add" else _scale_terms(last, -1))
    if function == "minus":
        return _scale_terms(first, -1)
    if function == "multiply" and _are_data(first):
        return _scale_terms(last, _sum_factors(first))
    if function == "multiply" and _are_data(last):
        return _scale_terms(first, _sum_factors(last))
    if function == "divide" and _are_data(last):
        return _scale_terms(first, 1 / _sum_factors(last))
    raise _NotLinearError


def _are_data(terms: list[_LinearTerm]) -> bool:
    return not any(term.parameter for term in terms)


def _scale_terms(terms: list[_LinearTerm], factor: Floats | float) -> list[_LinearTerm]:
    return [_LinearTerm(term.factor * factor, term.parameter, term.levels) for term in terms]


def _sum_factors(terms: list[_LinearTerm]) -> Floats:
    return np.asarray(sum(term.factor for term in terms))


def _subsample_rows(levels: Ints) -> Ints:
    """Select about _MAX_ROWS rows, in complete groups if possible, since the statistic averages
    over groups.
    """
    last_level = max(int(np.searchsorted(np.bincount(levels).cumsum(), _MAX_ROWS)), _MIN_GROUPS)
    rows = np.flatnonzero(levels <= last_level)
    return rows[:: len(rows) // (2 * _MAX_ROWS) + 1]


def _fit_least_squares(
    response: Floats, weights: Floats, terms: Sequence[_LinearTerm], rows: Ints
) -> tuple[float, int]:
    """Regress `response` on an intercept and `terms`. Return the residual sum of squares and column count."""
    blocks = []
    for term in [_LinearTerm(np.array(1.0)), *terms]:
        values = np.broadcast_to(term.factor, response.shape)[rows] * weights[rows]
        levels = np.broadcast_to(0 if term.levels is None else term.levels, response.shape)[rows]
        columns = np.unique(levels, return_inverse=True)[1]
        # Scaling the columns to unit norm preconditions LSQR.
        norms = np.sqrt(np.bincount(columns, values**2))
        values = values / np.where(norms > 0, norms, 1)[columns]
        blocks.append(sparse.csr_array((values, (np.arange(len(rows)), columns))))
    design, target = sparse.hstack(blocks, format="csr"), (response * weights)[rows]
    if not (np.isfinite(design.data).all() and np.isfinite(target).all()):
        raise _NotLinearError
    residual_norm = lsqr(design, target, atol=1e-10, btol=1e-10, iter_lim=_MAX_LSQR_ITERATIONS)[3]
    return float(residual_norm) ** 2, design.shape[1]
