"""The job kind `evaluate`: the log density and its gradient at user-supplied points."""

import math

import numpy as np

from sledge.results.formats import ResultRow, to_json_values
from sledge.spec.kinds import EvaluateSpec
from sledge.tasks.context import JobContext
from sledge.tasks.log_density import LogDensityFunction
from sledge.tasks.preparation import PreparedJob
from sledge.tasks.settings_validation import read_points


def run_evaluate_job(context: JobContext, job: PreparedJob[EvaluateSpec]) -> list[ResultRow]:
    """Return the log density and gradient at each of the spec's `points`, on the constrained scale."""
    compiled = context.compile_model(job, gradient=True, value=False, constrained=True)
    log_density, position_indices = LogDensityFunction(context, compiled), compiled.get_position_indices()
    continuous_names = [parameter.name for parameter in compiled.parameters if parameter.kind == "real"]
    shapes = {parameter.name: parameter.shape for parameter in compiled.parameters}
    position = np.empty(compiled.density.size)
    rows: list[ResultRow] = []
    for point in read_points(job.spec, job.program, shapes):
        context.report_progress("computing", len(rows) / len(job.spec.points))
        for name, values in point.items():
            position[position_indices[name]] = values
        lp, gradient = log_density(position)
        context.raise_for_numerical_failure(f"at `points[{len(rows)}]`, ")
        encoded_gradient = to_json_values(gradient, "real")
        gradient_by_name = {
            name: np.asarray(encoded_gradient[position_indices[name]]).tolist() for name in continuous_names
        }
        encoded_lp = to_json_values(np.array([lp]), "real").item()
        rows.append({"log_density": encoded_lp, "gradient": gradient_by_name if math.isfinite(lp) else None})
    return rows
