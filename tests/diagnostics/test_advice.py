"""Tests that a warning's advice fits the job's settings."""

from dataclasses import replace

import numpy as np
import pytest

from sledge.diagnostics import KernelSettings
from tests.diagnostics.synthetic_chains import simulate_ar1, simulate_normal
from tests.diagnostics.test_convergence import HEALTHY_CHAIN, run_checks


def assert_advice(warning, expected, unexpected):
    assert expected in warning.message
    assert unexpected not in warning.message
    assert warning.variables == ("a",)


@pytest.mark.parametrize(
    ("statistics", "kernel", "expected", "unexpected"),
    [
        ({"divergences": 3}, {}, "`target_accept` to 0.95 or 0.99", "`step_size`"),
        ({"divergences": 3}, {"target_accept": 0.95}, "`target_accept` to 0.99", "0.95"),
        ({"divergences": 3}, {"target_accept": 0.999}, "already 0.999", "Raise"),
        ({"divergences": 3}, {"step_size": 0.5}, "`step_size` from 0.5", "`target_accept`"),
        ({"max_depth_hits": 3}, {"metric": "unit", "max_depth": 4}, "`max_depth` from 4", "`dense`"),
        ({"max_depth_hits": 3}, {"metric": "dense"}, "predictors", "`"),
        ({"max_depth_hits": 3}, {"method": "riemannian"}, "`steps`", "metric"),
        ({"acceptance_rate": 0.1}, {"step_size": 9}, "Lower `step_size` from 9", "`warmup`"),
        ({"acceptance_rate": 0.1}, {}, "`slice`", "Lower"),
        ({"acceptance_rate": 0.1}, {"target_accept": 0.1}, "`target_accept` from 0.1", "Lower"),
        ({"acceptance_rate": 0.01}, {"method": "mh"}, "could not tune `scale`", "omit"),
        (
            {"acceptance_rate": 0.01},
            {"method": "mh", "proposal": "independent", "scale": 9},
            "`scale`",
            "`location`",
        ),
    ],
)
def test_advice_fits_the_method_settings(statistics, kernel, expected, unexpected):
    chains = [replace(HEALTHY_CHAIN, **statistics)] * 4
    settings = {"kernels": [KernelSettings(**kernel)], "can_try_dense_metric": True}
    [warning] = run_checks({"a": simulate_normal()}, chains=chains, **settings)[1].values()
    assert_advice(warning, expected, unexpected)


def test_advice_fits_the_gibbs_block_of_the_named_parameter():
    chains = [replace(HEALTHY_CHAIN, divergences=3)] * 4
    kernels = [KernelSettings(variables=["b"]), KernelSettings(variables=["a"], target_accept=0.99)]
    [warning] = run_checks({"a": simulate_normal()}, chains=chains, kernels=kernels)[1].values()
    assert_advice(warning, "already 0.99", "Raise")


@pytest.mark.parametrize(
    ("settings", "expected", "unexpected"),
    [
        ({}, "Raise `draws`", "`warmup`"),
        ({"warmup": 10}, "`warmup` from 10", "`nuts`"),
        ({"until_ess": 50}, "`until.ess` from 50", "`draws`"),
        ({"kernels": [KernelSettings("slice")]}, "`nuts`", "`warmup`"),
        ({"is_partial": True}, "part of the run", "`draws`"),
    ],
)
def test_advice_on_a_low_ess_fits_the_job_settings(settings, expected, unexpected):
    assert_advice(run_checks({"a": simulate_ar1(0.9)}, **settings)[1]["low_ess"], expected, unexpected)


@pytest.mark.parametrize(
    ("settings", "expected", "unexpected"),
    [
        ({}, "`tempering`", "`temperatures`"),
        ({"uses_tempering": True, "temperatures": [1, 2]}, "above 2", "`tempering`"),
    ],
)
def test_advice_on_separate_modes_fits_the_method(settings, expected, unexpected):
    warnings = run_checks({"a": simulate_normal() + np.array([[-6], [6], [-6], [6]])}, **settings)[1]
    assert_advice(warnings["separated_chains"], expected, unexpected)


@pytest.mark.parametrize("seed", range(10))
def test_slowly_mixing_chains_are_not_reported_as_separate_modes(seed):
    assert "separated_chains" not in run_checks({"a": simulate_ar1(0.999, seed=seed)})[1]
