"""The job kind `markov_chain`: a simulated path of a finite Markov chain, and its stationary distribution."""

from bisect import bisect_right
from typing import Final

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from sledge.density import Floats
from sledge.diagnostics.formatting import format_list
from sledge.spec.kind_results import MarkovChainResult, MarkovChainWarning
from sledge.spec.kinds import MarkovChainSpec
from sledge.tasks.context import JobContext
from sledge.tasks.preparation import PreparedJob

_STEPS_PER_BATCH: Final = 2**16


def run_markov_chain_job(context: JobContext, job: PreparedJob[MarkovChainSpec]) -> MarkovChainResult:
    """Simulate the chain and solve for its stationary distribution.

    Warn if that is not unique or it is periodic.
    """
    matrix = np.array(job.spec.transition_matrix)
    matrix /= matrix.sum(axis=1, keepdims=True)
    path = np.array(_simulate_path(context, job.spec, matrix))
    frequencies = np.bincount(path, minlength=len(matrix)) / len(path)
    closed_classes, stationary, warnings = _find_closed_classes(matrix > 0), None, []
    if len(closed_classes) > 1:
        class_list = format_list(
            (f"{{{format_list(states + 1, len(states))}}}" for states in closed_classes), len(closed_classes)
        )
        message = (
            "The chain has no unique stationary distribution: it never leaves any of the closed classes "
            f"{class_list}, so its long-run distribution depends on `start`."
        )
        warnings.append(MarkovChainWarning(code="no_unique_stationary", message=message))
    else:
        recurrent = matrix[np.ix_(closed_classes[0], closed_classes[0])]
        stationary = np.zeros(len(matrix))
        stationary[closed_classes[0]] = _compute_stationary_distribution(recurrent)
        if (period := _compute_period(recurrent > 0)) > 1:
            message = (
                f"The chain has period {period}. Its frequencies converge to the stationary distribution, "
                "but the distribution at each step is periodic."
            )
            warnings.append(MarkovChainWarning(code="periodic", message=message))
    return MarkovChainResult(
        path=(path + 1).tolist(),
        frequencies=frequencies.tolist(),
        stationary=None if stationary is None else stationary.tolist(),
        warnings=warnings,
    )


def _simulate_path(context: JobContext, spec: MarkovChainSpec, matrix: Floats) -> list[int]:
    """Return the 0-based start state and the state after each of `spec.steps` transitions of `matrix`."""
    cumulative = matrix.cumsum(axis=1)
    thresholds = (cumulative / cumulative[:, -1:]).tolist()  # each row ends at exactly 1
    rng, path = np.random.default_rng(context.seed), [spec.start - 1]
    for completed_steps in range(0, spec.steps, _STEPS_PER_BATCH):
        context.cancellation.raise_if_cancelled()
        context.report_progress("computing", completed_steps / spec.steps)
        for uniform in rng.random(min(_STEPS_PER_BATCH, spec.steps - completed_steps)).tolist():
            path.append(bisect_right(thresholds[path[-1]], uniform))
    return path


def _find_closed_classes(adjacency: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """Return the states of each closed communicating class (a strongly connected component with no exit)."""
    class_count, classes = csgraph.connected_components(adjacency, connection="strong")
    transient_classes = set(classes[(adjacency & (classes[:, None] != classes)).any(axis=1)].tolist())
    return sorted(
        (np.flatnonzero(classes == label) for label in range(class_count) if label not in transient_classes),
        key=min,
    )


def _compute_period(adjacency: NDArray[np.bool_]) -> int:
    """Return the period of an irreducible chain: the greatest common divisor of its cycle lengths."""
    distances = csgraph.shortest_path(adjacency, unweighted=True, indices=0).astype(int)
    origins, destinations = np.nonzero(adjacency)
    return int(np.gcd.reduce(distances[origins] + 1 - distances[destinations]))


def _compute_stationary_distribution(matrix: Floats) -> Floats:
    """Solve for the stationary distribution of the irreducible transition `matrix`.

    Grassmann-Taksar-Heyman elimination never subtracts, so small probabilities keep their relative precision.
    """
    matrix, exit_probabilities = matrix.copy(), np.ones(len(matrix))
    for last in range(len(matrix) - 1, 0, -1):
        exit_probabilities[last] = max(matrix[last, :last].sum(), np.finfo(float).tiny)
        matrix[:last, :last] += np.outer(matrix[:last, last], matrix[last, :last] / exit_probabilities[last])
    weights = np.ones(len(matrix))
    for state in range(1, len(matrix)):
        weights[state] = weights[:state] @ matrix[:state, state] / exit_probabilities[state]
        weights[: state + 1] /= weights[: state + 1].sum()
    return weights
