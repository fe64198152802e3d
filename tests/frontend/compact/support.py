"""Helpers that validate and compile compact models in the test process."""

import numpy as np
import pytest

from sledge.compiler.model import Model
from sledge.errors import InvalidJobError
from sledge.tasks.preparation import parse_spec, prepare_job, validate_job


def make_compact_spec(priors, likelihood=None, derived=None, data=None, **other_sections):
    model = {"priors": priors, "likelihood": likelihood, "derived": derived, **other_sections}
    return parse_spec({"model": model, "data": data or {}})


def get_validation_problem(spec):
    """Return the one problem with which validation rejects `spec`."""
    with pytest.raises(InvalidJobError) as caught:
        validate_job(spec, 2**30)
    [problem] = caught.value.problems
    return problem


def evaluate_at_point(spec, point, include_priors=True):
    """Return the log density, without the Jacobian, and every output at the constrained values in `point`."""
    job = prepare_job(spec, priors=include_priors)
    model = Model(job.program, job.data, seed=1, gradient=False, value=True, constrained=True)
    parameters = [np.ravel(point[parameter.name], "F") for parameter in job.program.parameters]
    position = np.concatenate(parameters).astype(float)
    [row] = model.write_array(model.density.create_workspace(), position[None], np.random.default_rng(1))
    values = {
        output.name: row[output.offset : output.offset + output.size].reshape(output.shape)
        for output in model.variables
    }
    return model.evaluate_log_density(position)[0], values


def evaluate_with_gradient(spec, position):
    """Return the log density and its gradient at the unconstrained `position`."""
    job = prepare_job(spec)
    model = Model(job.program, job.data, seed=1, gradient=True, value=False)
    return model.evaluate_log_density(np.array(position, float))
