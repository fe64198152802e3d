"""Tests of the parsing and validation of sampler settings."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from sledge.errors import InvalidJobError
from sledge.spec.compatibility import ParameterTraits
from sledge.spec.samplers import check_sampler_compatibility
from tests.mcmc.targets import parse_settings


def test_default_is_nuts_with_adapted_metric_and_step_size():
    settings = parse_settings(max_depth=5)
    assert (settings.method, settings.metric, settings.step_size) == ("nuts", "auto", None)


def test_fixed_step_size_defaults_to_the_unit_metric():
    assert parse_settings(step_size=1).metric == "unit"
    assert parse_settings(step_size=1, metric="auto").metric == "auto"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"method": "hmc", "step_size": 0.1},
        {"method": "mh", "scale": [[2]]},
        {"step_size": 1, "mass_matrix": 2},
        {
            "method": "tempering",
            "sampler": {"method": "gibbs", "blocks": [{"variables": ["x"], "step_size": 1}]},
        },
    ],
)
def test_settings_round_trip_through_json(fields):
    settings = parse_settings(**fields)
    assert parse_settings(**settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"step_size": -1}, "step_size"),
        ({"step_size": float("inf")}, "step_size"),
        ({"target_accept": 1}, "target_accept"),
        ({"steps": 3}, "steps"),
        ({"method": "hmc", "steps": 0}, "steps"),
        ({"method": "mh", "scale": [1, 0]}, "scale"),
        ({"method": "mh", "scale": [1, [2]]}, "scale"),
    ],
)
def test_invalid_setting_gives_one_error_at_its_field(fields, name):
    with pytest.raises(ValidationError) as raised:
        parse_settings(**fields)
    assert [error["loc"][-1] for error in raised.value.errors()] == [name]


@pytest.mark.parametrize(
    ("scale", "reason"),
    [
        ([1, 2, 3], "length 3"),
        ([[1, 0], [0]], "2 x 2"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "not positive definite"),
    ],
)
def test_invalid_scale_for_the_model_is_rejected(scale, reason):
    with pytest.raises(InvalidJobError, match=reason) as raised:
        check_sampler_compatibility(parse_settings(method="mh", scale=scale), [ParameterTraits("x", 2)])
    assert raised.value.problems[0].pointer == "/sampler/scale"


def test_dense_metric_is_rejected_above_the_dimension_limit():
    with pytest.raises(InvalidJobError, match="low_rank"):
        check_sampler_compatibility(parse_settings(metric="dense"), [ParameterTraits("x", 100_000)])


def test_settings_are_checked_without_loading_numba():
    program = "import sys, sledge.spec.samplers; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
