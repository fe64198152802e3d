"""Hidden Markov models: the marginal likelihood, smoothing and draws of the state sequence."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from sledge.frontend.stan.types import Type

from ...ir.builder import IrBuilder
from ...ir.expressions import (
    ZERO,
    Expr,
    as_expr,
    keep_gradient_only,
    make_load,
    minimum,
    select,
    stop_gradient,
)
from ...ir.values import (
    Value,
    copy_value,
    fill_variable,
    make_matrix,
    make_vector,
    materialize_value,
    require_same_size,
    sum_elements,
)
from .. import formulas as f
from ..constraint_checks import ConstraintChecker
from ..functions.reductions import emit_log_sum_exp_shift, log_sum_exp, softmax
from ..registry import builtin
from ..views import WriteOnceContainer, detach_elements, get_column, map_elements, transpose_value
from .categorical import draw_category
from .mixtures import MAX_LOG_PARTIAL, emit_log_mixture, emit_mixture_terms

_HMM_PARAMETERS = "matrix, matrix, vector"
_TIME_SERIES = Type("vector", 1)
"""The type of a table with a vector over the states for each time."""
_UNDERFLOW_BOUND = 1e-250
"""An upper bound on the probability that one underflow loses."""
_ZERO_OFFSET = 1e-150
"""A derivative with respect to a zero probability is evaluated at this value, where its log is finite."""


@dataclass(frozen=True)
class _HiddenMarkovModel:
    """The materialized arguments of an HMM function. `log_densities` has a column for each time."""

    log_densities: Value
    transitions: Value
    initial_distribution: Value

    @property
    def state_count(self) -> Expr:
        return self.initial_distribution.shape[0]

    @property
    def time_count(self) -> Expr:
        return self.log_densities.shape[1]

    def map_probabilities(self, formula: Callable[[Expr], Expr]) -> _HiddenMarkovModel:
        """Return the model with `formula` applied to each transition and initial probability."""
        return _HiddenMarkovModel(
            self.log_densities,
            map_elements(self.transitions, formula),
            map_elements(self.initial_distribution, formula),
        )


def _check_arguments(builder: IrBuilder, name: str, *arguments: Value) -> _HiddenMarkovModel:
    model = _HiddenMarkovModel(*(materialize_value(builder, argument) for argument in arguments))
    checker = ConstraintChecker(builder, f"{name}: the transition matrix")
    require_same_size(builder, name, model.log_densities.shape[0], checker.check_square(model.transitions))
    require_same_size(builder, name, model.log_densities.shape[0], model.state_count)
    ConstraintChecker(builder, f"{name}: the initial distribution").check_simplex(model.initial_distribution)
    with checker.iterate_rows(model.transitions) as checker_and_row:
        ConstraintChecker.check_simplex(*checker_and_row)
    return model


def _replace_non_finite(log_normalizer: Expr) -> Expr:
    """Return `log_normalizer`, or 0 unless it is finite, so that impossible states stay at -inf."""
    return select(f.is_finite(log_normalizer), log_normalizer, 0.0)


class _LogForwardFilter:
    """Emits the forward algorithm on the log scale, where no state's probability underflows.

    `log_filtered[t, k]` is the log probability of state k given the observations up to time t.
    `log_ratios[t, k]` is the log density of observation t in state k, minus its log predictive density.
    """

    def __init__(self, builder: IrBuilder, model: _HiddenMarkovModel) -> None:
        self._builder, self._model, state_count = builder, model, model.state_count
        log_filtered, log_ratios = (
            WriteOnceContainer(builder, _TIME_SERIES, model.time_count, state_count) for _ in range(2)
        )
        log_likelihood = builder.declare_scalar(0.0)
        log_predicted = copy_value(builder, map_elements(model.initial_distribution, f.log))
        with builder.emit_loop(model.time_count) as t:
            log_densities = get_column(model.log_densities, t)
            reachable_log_densities = make_vector(
                state_count, lambda k: select(log_predicted.at(k) > -math.inf, log_densities.at(k), -math.inf)
            )
            shift = emit_log_sum_exp_shift(builder, reachable_log_densities)
            log_joint = make_vector(
                state_count, lambda k: log_predicted.at(k) + (log_densities.at(k) - shift)
            )
            log_evidence = builder.emit_temporary(log_sum_exp(builder, log_joint))
            builder.emit_accumulate(log_likelihood, shift + log_evidence)
            # The normalizer cancels in the smoothed probabilities, so its adjoint is only rounding error.
            log_normalizer = stop_gradient(_replace_non_finite(log_evidence))
            log_ratios.set_slice(map_elements(log_densities, lambda x: x - shift - log_normalizer), t)
            log_filtered.set_slice(map_elements(log_joint, lambda x: x - log_normalizer), t)
            fill_variable(
                builder,
                log_predicted,
                lambda k: emit_log_mixture(
                    builder, get_column(model.transitions, k), log_filtered.value.get_subvalue(t)
                ),
            )
        self.log_filtered, self.log_ratios = log_filtered.value, log_ratios.value
        self.log_likelihood = make_load(log_likelihood)

    def check_likelihood(self, name: str) -> None:
        """Emit a rejection unless the states have a posterior distribution."""
        message = f"{name}: the log likelihood of the observations is {{}}, but must be finite"
        self._builder.reject_unless(f.is_finite(self.log_likelihood), message, self.log_likelihood)

    def emit_backward_pass(self) -> Value:
        """Return the log likelihood of the observations after time t given state k, up to a constant."""
        builder, model = self._builder, self._model
        result = WriteOnceContainer(builder, _TIME_SERIES, model.time_count, model.state_count)
        log_backward = copy_value(builder, make_vector(model.state_count, lambda _: ZERO))
        with builder.emit_loop(model.time_count) as iteration:
            t = model.time_count - 1 - iteration
            result.set_slice(log_backward.value, t)
            log_terms = make_vector(model.state_count, lambda k: self.log_ratios.at(t, k) + result.at(t, k))
            fill_variable(
                builder,
                log_backward,
                lambda j: emit_log_mixture(builder, model.transitions.get_subvalue(j), log_terms),
            )
        return result.value

    def get_log_smoothed(self, log_backward: Value, t: Expr) -> Value:
        """Return the unnormalized log probabilities of the states at `t`, given all observations."""
        return make_vector(
            self._model.state_count, lambda k: self.log_filtered.at(t, k) + log_backward.at(t, k)
        )


def _emit_scaled_log_likelihood(builder: IrBuilder, model: _HiddenMarkovModel) -> tuple[Expr, Expr]:
    """Return the log likelihood by the scaled forward algorithm, and a bound on its error from underflow.

    It takes one exponential for each time and state, against one for each transition on the log scale.
    The bound follows the same recursion as the probabilities, starting from every possible underflow.
    """
    state_count, transitions = model.state_count, model.transitions
    log_likelihood, scaled_likelihood = builder.declare_scalar(0.0), builder.declare_scalar(1.0)
    predicted = copy_value(builder, model.initial_distribution)
    predicted_errors = copy_value(builder, make_vector(state_count, lambda _: ZERO))
    with builder.emit_loop(model.time_count) as t:
        log_densities = get_column(model.log_densities, t)
        shift = emit_log_sum_exp_shift(builder, log_densities)
        densities = materialize_value(builder, map_elements(log_densities, lambda x: f.exp(x - shift)))
        joint = materialize_value(
            builder, make_vector(state_count, lambda k: predicted.at(k) * densities.at(k))
        )
        errors = make_vector(
            state_count, lambda k: predicted_errors.at(k) * densities.at(k) + _UNDERFLOW_BOUND
        )
        errors = materialize_value(builder, detach_elements(errors))
        total = sum_elements(builder, joint)
        # Clamping makes the errors exceed the probabilities, so the bound is at least 1 from then on.
        evidence = stop_gradient(select(total > _UNDERFLOW_BOUND, total, _UNDERFLOW_BOUND))
        builder.emit_accumulate(log_likelihood, shift + f.log(evidence))
        inverse = builder.emit_temporary(1 / evidence)
        builder.emit_store(scaled_likelihood, total * inverse)

        def predict_state(weights: Value, k: Expr) -> Expr:
            return builder.emit_sum(state_count, lambda j: weights.at(j) * transitions.at(j, k)) * inverse

        fill_variable(builder, predicted, lambda k: predict_state(joint, k))
        fill_variable(builder, predicted_errors, lambda k: stop_gradient(predict_state(errors, k)))
    # The scale factors are constants, so the gradient is that of the last scaled likelihood, which is 1.
    result = make_load(log_likelihood) + keep_gradient_only(make_load(scaled_likelihood))
    return result, sum_elements(builder, predicted_errors.value)


def _emit_log_scale_likelihood(builder: IrBuilder, model: _HiddenMarkovModel) -> Expr:
    """Emit the log likelihood by the log-scale filter, with its gradient by the forward-backward algorithm.

    Differentiating the filter would lose the derivative for a zero probability of an unreachable state.
    """
    arguments = model.log_densities, model.transitions, model.initial_distribution
    forward = _LogForwardFilter(builder, _HiddenMarkovModel(*map(detach_elements, arguments)))
    log_backward, result = forward.emit_backward_pass(), builder.declare_scalar(forward.log_likelihood)
    with builder.emit_loop(model.time_count) as t:
        log_smoothed = forward.get_log_smoothed(log_backward, t)
        log_normalizer = builder.emit_temporary(_replace_non_finite(log_sum_exp(builder, log_smoothed)))

        def add_partial(argument: Expr, log_partial: Expr) -> None:
            partial = f.exp(minimum(log_partial - log_normalizer, MAX_LOG_PARTIAL))
            builder.emit_accumulate(result, f.attach_partials(as_expr(0.0), (argument, partial)))

        with builder.emit_loop(model.state_count) as k:
            add_partial(model.log_densities.at(k, t), log_smoothed.at(k))
            log_future = forward.log_ratios.at(t, k) + log_backward.at(t, k)
            with builder.emit_if(t.equals(0)):
                add_partial(model.initial_distribution.at(k), log_future)
            with builder.emit_if(t > 0), builder.emit_loop(model.state_count) as j:
                add_partial(model.transitions.at(j, k), forward.log_filtered.at(t - 1, j) + log_future)
    return make_load(result)


@builtin("hmm_marginal", f"{_HMM_PARAMETERS} -> real")
def _hmm_marginal(builder: IrBuilder, *arguments: Value) -> Expr:
    model = _check_arguments(builder, "hmm_marginal", *arguments)
    log_likelihood, error_bound = _emit_scaled_log_likelihood(builder, model)
    result = builder.declare_scalar(log_likelihood)
    with builder.emit_if(~(error_bound < sys.float_info.epsilon), is_rare=True):
        builder.emit_store(result, _emit_log_scale_likelihood(builder, model))
    return make_load(result)


def _emit_smoothed_probabilities(builder: IrBuilder, name: str, model: _HiddenMarkovModel) -> Value:
    """Return the smoothed state probabilities, by the forward-backward algorithm."""
    forward = _LogForwardFilter(builder, model)
    forward.check_likelihood(name)
    log_backward = forward.emit_backward_pass()
    smoothed = WriteOnceContainer(builder, _TIME_SERIES, model.time_count, model.state_count)
    with builder.emit_loop(model.time_count) as t:
        smoothed.set_slice(softmax(builder, forward.get_log_smoothed(log_backward, t)), t)
    return transpose_value(smoothed.value)


@builtin("hmm_hidden_state_prob", f"{_HMM_PARAMETERS} -> matrix")
def _hmm_hidden_state_prob(builder: IrBuilder, *arguments: Value) -> Value:
    """Return the smoothed state probabilities.

    No derivative flows through an unreachable state, whose log probability is -inf. The derivatives with
    respect to zero probabilities therefore come from a second pass, in which those equal `_ZERO_OFFSET`.
    """
    name = "hmm_hidden_state_prob"
    model = _check_arguments(builder, name, *arguments)
    if not builder.needs_gradient:
        return _emit_smoothed_probabilities(builder, name, model)
    nonzero_model = model.map_probabilities(lambda p: select(p > 0, p, 0.0))
    smoothed = _emit_smoothed_probabilities(builder, name, nonzero_model)
    is_zero = model.map_probabilities(lambda p: as_expr(0.0) if p.is_data_only else select(p > 0, 0.0, 1.0))
    perturbed = copy_value(builder, map_elements(smoothed, lambda _: as_expr(0.0)))
    with builder.emit_if(
        sum_elements(builder, is_zero.transitions) + sum_elements(builder, is_zero.initial_distribution) > 0,
        is_rare=True,
    ):
        perturbed_model = replace(
            model.map_probabilities(lambda p: select(p > 0, stop_gradient(p), p + _ZERO_OFFSET)),
            log_densities=detach_elements(model.log_densities),
        )
        fill_variable(builder, perturbed, _emit_smoothed_probabilities(builder, name, perturbed_model).at)
    return make_matrix(
        model.state_count,
        model.time_count,
        lambda k, t: smoothed.at(k, t) + keep_gradient_only(perturbed.at(k, t)),
    )


@builtin("hmm_latent_rng", f"{_HMM_PARAMETERS} -> int[]")
def _hmm_latent_rng(builder: IrBuilder, *arguments: Value) -> Value:
    """Draw a state sequence by forward filtering, backward sampling (FFBS)."""
    name = "hmm_latent_rng"
    model = _check_arguments(builder, name, *arguments)
    forward = _LogForwardFilter(builder, model)
    forward.check_likelihood(name)
    path = WriteOnceContainer(builder, Type("int", 1), model.time_count)
    next_state = builder.declare_scalar(0)
    with builder.emit_loop(model.time_count) as iteration:
        t = model.time_count - 1 - iteration
        transitions = get_column(model.transitions, make_load(next_state))
        weights, _ = emit_mixture_terms(
            builder,
            map_elements(transitions, lambda probability: select(iteration > 0, probability, 1.0)),
            forward.log_filtered.get_subvalue(t),
        )
        path.set_element(draw_category(builder, weights), t)
        builder.emit_store(next_state, path.at(t) - 1)
    return path.value
