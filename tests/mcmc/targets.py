"""Densities with known moments, written directly to the native contract, and helpers to sample them."""

import dataclasses
import functools
import math
import threading

import numba
import numpy as np
from pydantic import TypeAdapter

from sledge.density import FATAL, HEADER_SIZE, REJECT, STATUS, STOP, STOPPED, Density
from sledge.errors import Problem, RunError
from sledge.mcmc import RunConfig, RunReport, sample
from sledge.spec.samplers import SamplerSettings

POINTER = numba.types.CPointer(numba.float64)
DATA_OFFSET = HEADER_SIZE  # a target's constants follow the header of its workspace
BASIC_METHODS = ["nuts", "hmc", "mh"]
FAST_METHODS = [*BASIC_METHODS, "slice", "gibbs", "tempering"]
ALL_METHODS = [*FAST_METHODS, "riemannian"]


@functools.cache
def _compile_entry(function):
    return numba.cfunc(numba.float64(POINTER, POINTER, POINTER), error_model="numpy")(function)


def make_density(function, dimension, data=(), discrete_bounds=(), operation_count=50):
    """Return a `Density` that calls `function` for both entry points, with `data` in its workspace."""
    address = _compile_entry(function).address
    return Density(
        dimension=dimension,
        discrete_bounds=np.array(discrete_bounds, np.int64).reshape(-1, 2),
        gradient_entry=address,
        value_entry=address,
        create_workspace=lambda: np.concatenate([np.zeros(HEADER_SIZE), data]),
        operation_count=operation_count,
        diagnose_failure=lambda position: RunError(Problem(repr(position.tolist()), "/model")),
    )


def _evaluate_multi_normal(workspace, x, gradient):
    """Return a multivariate normal's log density. The data are its size, mean and precision matrix."""
    size = int(workspace[DATA_OFFSET])
    mean, precision = DATA_OFFSET + 1, DATA_OFFSET + 1 + size
    lp = 0.0
    for row in range(size):
        derivative = 0.0
        for column in range(size):
            derivative -= workspace[precision + row * size + column] * (x[column] - workspace[mean + column])
        gradient[row] = derivative
        lp += 0.5 * derivative * (x[row] - workspace[mean + row])
    return lp


def make_normal(mean, covariance):
    size = len(mean)
    data = [size, *mean, *np.linalg.inv(covariance).ravel()]
    return make_density(_evaluate_multi_normal, size, data, operation_count=2 * size * size)


def _evaluate_independent_normals(workspace, x, gradient):
    lp = 0.0
    for index in range(int(workspace[DATA_OFFSET])):
        gradient[index] = -x[index] * workspace[DATA_OFFSET + 1 + index]
        lp += 0.5 * gradient[index] * x[index]
    return lp


def make_independent_normals(sds):
    sds = np.asarray(sds, float)
    return make_density(
        _evaluate_independent_normals, len(sds), np.append(len(sds), sds**-2), operation_count=4 * len(sds)
    )


def evaluate_logit_beta(workspace, x, gradient):
    """Return the log density of the logit of a beta variate. The data are its two shapes."""
    successes, failures = workspace[DATA_OFFSET], workspace[DATA_OFFSET + 1]
    gradient[0] = successes - (successes + failures) / (1 + math.exp(-x[0]))
    return -successes * math.log1p(math.exp(-x[0])) - failures * math.log1p(math.exp(x[0]))


def evaluate_log_gamma(workspace, x, gradient):
    """Return the log density of the log of a gamma variate. The data are its shape and rate."""
    shape, rate = workspace[DATA_OFFSET], workspace[DATA_OFFSET + 1]
    gradient[0] = shape - rate * math.exp(x[0])
    return shape * x[0] - rate * math.exp(x[0])


def evaluate_rayleigh(workspace, x, gradient):
    """Return the Rayleigh log density, which is NaN below 0."""
    gradient[0] = 1 / x[0] - x[0]
    return np.log(x[0]) - 0.5 * x[0] ** 2


def evaluate_normal_with_nan_gradient(workspace, x, gradient):
    """Return a bivariate standard normal's log density, with a NaN gradient where x[0] is above 2."""
    gradient[0], gradient[1] = np.nan if x[0] > 2 else -x[0], -x[1]
    return -0.5 * (x[0] ** 2 + x[1] ** 2)


def evaluate_truncated_normal(workspace, x, gradient):
    """Return a standard normal's log density, or set a status below a threshold. The data are those two.

    With the status `STOPPED`, it loops until the run is cancelled.
    """
    if x[0] < workspace[DATA_OFFSET]:
        while workspace[DATA_OFFSET + 1] == STOPPED and workspace[STOP] == 0:
            workspace[DATA_OFFSET + 2 + int(workspace[STATUS])] += 1  # may alias STOP, which forces a reload
        workspace[STATUS] = workspace[DATA_OFFSET + 1]
        return -np.inf
    gradient[0] = -x[0]
    return -0.5 * x[0] ** 2


def make_rejecting_normal(threshold):
    return make_density(evaluate_truncated_normal, 1, [threshold, REJECT])


def make_failing_normal(threshold):
    return make_density(evaluate_truncated_normal, 1, [threshold, FATAL])


def make_hanging_normal(threshold):
    return make_density(evaluate_truncated_normal, 1, [threshold, STOPPED, 0])


def evaluate_exact_line(workspace, x, gradient):
    """Return the improper log posterior of (slope, log sigma) for the noiseless data y = 2x at x =
    1, 2, 3.
    """
    squares, precision = 14 * (x[0] - 2) ** 2, math.exp(-2 * x[1])
    gradient[0] = -14 * (x[0] - 2) * precision
    gradient[1] = squares * precision - 2
    return -0.5 * squares * precision - 2 * x[1]


def evaluate_funnel(workspace, x, gradient):
    """Return the log density of Neal's funnel in 10 dimensions."""
    precision, squares = math.exp(-x[0]), 0.0
    for index in range(1, 10):
        gradient[index] = -x[index] * precision
        squares += x[index] ** 2
    gradient[0] = -x[0] / 9 - 4.5 + 0.5 * squares * precision
    return -(x[0] ** 2) / 18 - 4.5 * x[0] - 0.5 * squares * precision


def evaluate_two_modes(workspace, x, gradient):
    """Return the log density of narrow normal modes at -1.5 and 1.5.

    The data are the left's log weight and sd.
    """
    log_weight, sd = workspace[DATA_OFFSET], workspace[DATA_OFFSET + 1]
    if x[0] < -1:
        gradient[0] = -(x[0] + 1.5) / sd**2
        return log_weight - np.log(sd) - 0.5 * ((x[0] + 1.5) / sd) ** 2
    gradient[0] = -(x[0] - 1.5) / 0.01**2
    return -np.log(0.01) - 0.5 * ((x[0] - 1.5) / 0.01) ** 2


def with_parameters(density, **lengths):
    """Return `density` with its position divided into named parameters of the given `lengths`."""
    ends = np.cumsum(list(lengths.values())).tolist()
    spans = {
        name: slice(end - length, end) for (name, length), end in zip(lengths.items(), ends, strict=True)
    }
    return dataclasses.replace(density, coordinates=spans)


def with_bounds(density, lower, upper):
    """Return `density` with bounds at which trajectories reflect."""
    return dataclasses.replace(density, bounds=np.array([lower, upper], float))


def parse_settings(**fields):
    return TypeAdapter(SamplerSettings).validate_python(fields)


class ProgressRecorder:
    """A `ProgressCallback` that records its reports, and cancels once `stop_condition(reports)` holds."""

    def __init__(self, stop_condition=lambda reports: False):
        self.reports = []
        self.threads = set()
        self.stop_condition = stop_condition

    def report_progress(self, phase, fraction):
        self.threads.add(threading.current_thread())
        self.reports.append((phase, fraction))

    def should_stop(self):
        return self.stop_condition(self.reports)


@dataclasses.dataclass
class SampledRun:
    """The report and the delivered batches of a run."""

    report: RunReport
    batches: list

    def _stack_by_chain(self, get_values, is_warmup):
        batches = [batch for batch in self.batches if batch.is_warmup == is_warmup]
        chains = range(len(self.report.chains))
        return np.array(
            [
                np.concatenate([get_values(batch) for batch in batches if batch.chain == chain])
                for chain in chains
            ]
        )

    def get_draws(self, is_warmup=False):
        return self._stack_by_chain(lambda batch: batch.positions, is_warmup)

    def get_statistic(self, name):
        return self._stack_by_chain(lambda batch: batch.statistics[name], False)


def run_sampler(density, sampler=None, initializer=None, callback=None, **config):
    """Sample `density` with the settings `sampler`. `config` overrides fields of the default `RunConfig`."""
    batches = []
    config = RunConfig(**{"chains": 4, "draws": 1000, "seed": 1, **config})
    return SampledRun(
        sample(density, parse_settings(**sampler or {}), config, batches.append, initializer, callback),
        batches,
    )


def estimate_mean_and_error(values):
    """Return the mean of `values` and its batch-means standard error, asserting an ESS above 400."""
    error = values.reshape(100, -1).mean(axis=1).std(ddof=1) / 10
    assert values.var() / error**2 > 400
    return values.mean(), error


def assert_mean(values, expected):
    """Assert that the mean of `values` is within 4.5 Monte Carlo standard errors of `expected`."""
    mean, error = estimate_mean_and_error(values)
    assert abs(mean - expected) < 4.5 * error


def assert_same_mean(values, others):
    (mean, error), (other_mean, other_error) = (
        estimate_mean_and_error(values),
        estimate_mean_and_error(others),
    )
    assert abs(mean - other_mean) < 4.5 * math.hypot(error, other_error)
