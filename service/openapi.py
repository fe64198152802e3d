"""An example for each OpenAPI response schema. A test validates the examples against their schemas."""

from fastapi import FastAPI

from sledge.spec.status import JOBS_PATH

_JOB_ID = "066419b1017afab35c49d9dc40"
_JOB = {
    "id": _JOB_ID,
    "owner": "default",
    "kind": "sample",
    "name": "coin",
    "labels": {},
    "status": "succeeded",
    "progress": {"phase": "done", "fraction": 1.0},
    "seed": 1,
    "created_at": "2027-01-02T17:36:06.888274Z",
    "started_at": "2027-01-02T17:36:07.051599Z",
    "finished_at": "2027-01-02T17:36:07.282696Z",
    "attempts": 1,
    "timings": {
        "queued": 0.1633,
        "compile": 0.1215,
        "warmup": 0.0168,
        "sampling": 0.0006051,
        "diagnostics": 0.03792,
    },
    "gradient_evaluations": 1599,
    "converged": False,
    "error": None,
    "links": {"self": f"{JOBS_PATH}/{_JOB_ID}", "summary": f"{JOBS_PATH}/{_JOB_ID}/summary"},
}
_DATASET = {
    "id": "65b5ff78f4814c911977e90fcb",
    "name": "radon",
    "created_at": "2027-01-02T17:36:08.891698Z",
    "rows": 2,
    "columns": [
        {
            "name": "county",
            "header": "county",
            "type": "text",
            "empty_cells": 0,
            "level_count": 2,
            "levels": ["Aitkin", "Anoka"],
        }
    ],
    "notes": [],
}
_NORMAL = {"priors": {"x": "normal(0, 1)"}}
_EXAMPLES = {
    "Job": _JOB,
    "JobPage": {"jobs": [_JOB], "next": None},
    "SampleSpec": {
        "model": {"priors": {"p": "beta(1, 1)"}, "likelihood": {"heads": "binomial(n, p)"}},
        "data": {"n": 20, "heads": 14},
        "seed": 1,
    },
    "OptimizeSpec": {"kind": "optimize", "model": _NORMAL},
    "EvaluateSpec": {"kind": "evaluate", "model": _NORMAL, "points": [{"x": 1}]},
    "TrajectorySpec": {
        "kind": "trajectory",
        "model": _NORMAL,
        "position": [0],
        "momentum": [1],
        "step_size": 0.3,
        "steps": 20,
    },
    "MarkovChainSpec": {
        "kind": "markov_chain",
        "transition_matrix": [[0.4, 0.6], [0.4, 0.6]],
        "start": 1,
        "steps": 3,
    },
    "ReadToken": {"token": "3q2tCk0f1bX8mVw7Jr5yPg"},
    "Health": {"status": "ok"},
    "ProblemDetails": {
        "type": "about:blank",
        "title": "Unprocessable Entity",
        "status": 422,
        "detail": "line 1, column 26: expected ';' but found '}'",
        "errors": [
            {
                "detail": "expected ';' but found '}'",
                "pointer": "/model/stan",
                "line": 1,
                "column": 26,
                "source_line": "model { x ~ normal(0, 1) }",
            }
        ],
    },
    "Samples": {
        "chains": [0, 1],
        "variables": {"p": [[0.7304, 0.7144], [0.5962, 0.5962]]},
        "sample_stats": {
            "lp": [[-3.323, -3.252], [-3.54, -3.54]],
            "diverging": [[False, False], [False, False]],
        },
    },
    "SampleRow": {"chain": 0, "draw": 0, "p": 0.7304, "lp": -3.323, "diverging": False},
    "SummaryRow": {
        "variable": "p",
        "mean": 0.6872,
        "sd": 0.1012,
        "mcse_mean": 0.009057,
        "lower": 0.5217,
        "median": 0.6943,
        "upper": 0.8364,
        "hdi_lower": 0.5192,
        "hdi_upper": 0.8361,
        "ess_bulk": 123.0,
        "ess_tail": 129.8,
        "r_hat": 1.003,
    },
    "TraceRow": {"variable": "p", "chain": 0, "draw": 0, "value": 0.7304},
    "AutocorrelationRow": {"variable": "p", "chain": 0, "lag": 1, "value": 0.4117},
    "HistogramRow": {"variable": "p", "left": 0.6772, "right": 0.6911, "count": 19, "density": 4.557},
    "PairRow": {"chain": 0, "draw": 0, "x": 0.7304, "y": -3.323, "diverging": False},
    "Diagnostics": {
        "converged": False,
        "acceptance_rate": 0.8045,
        "metric": "diagonal",
        "warmup_iterations": 235,
        "transitions_per_draw": 1,
        "warnings": [
            {
                "code": "low_ess",
                "message": "The effective sample size (ESS, the equivalent number of independent draws) of p "
                "is as low as 83, and reliable means and intervals need 100. Raise `draws`, or set `until` "
                "to sample until the ESS is sufficient.",
                "threshold": 100,
                "variables": ["p"],
                "chains": [],
            }
        ],
        "chains": [
            {
                "chain": 0,
                "draws": 150,
                "acceptance_rate": 0.7789,
                "divergences": 0,
                "step_size": 1.397,
                "bfmi": 1.152,
                "restarts": 0,
                "component_acceptance": None,
                "block_acceptance": None,
                "temperatures": None,
                "swap_rates": None,
            }
        ],
        "variables": [
            {
                "variable": "p",
                "r_hat": 1.003,
                "ess_bulk": 83.0,
                "ess_tail": 129.8,
                "autocorrelation_time": 2.404,
                "geweke_z": [-1.128],
            }
        ],
    },
    "WebhookReport": {
        "status": "delivered",
        "attempts": [{"at": "2027-01-02T17:36:07.301200Z", "status_code": 204, "detail": "No Content"}],
    },
    "Dataset": _DATASET,
    "DatasetList": {"datasets": [_DATASET]},
    "CheckedModel": {
        "stan": "parameters { real<lower=0, upper=1> p; } model { p ~ beta(1, 1); }",
        "variables": [{"name": "p", "block": "parameters", "type": "real", "shape": [], "labels": None}],
    },
    "OptimizeResult": {
        "values": {"p": 0.7},
        "labels": {},
        "log_density": -1.652,
        "gradient_vanishes": True,
        "undetermined": [],
    },
    "PointEvaluation": {"log_density": -1.419, "gradient": {"x": -1.0}},
    "TrajectoryRow": {
        "step": 0,
        "position[1]": 0.0,
        "momentum[1]": 1.0,
        "potential": 0.0,
        "kinetic": 0.5,
        "energy": 0.5,
    },
    "MarkovChainResult": {
        "path": [1, 2, 2, 1],
        "frequencies": [0.5, 0.5],
        "stationary": [0.4, 0.6],
        "warnings": [],
    },
    "PrintedOutput": {"lines": ["n is 20"]},
}


def add_examples(app: FastAPI) -> None:
    """Add `_EXAMPLES` to the cached OpenAPI document of `app`. Call this after all routes are registered."""
    for name, schema in app.openapi()["components"]["schemas"].items():
        if name in _EXAMPLES:
            schema["examples"] = [_EXAMPLES[name]]
