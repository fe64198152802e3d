"""The convergence decision and each warning, on synthetic chains."""

from dataclasses import replace

import numpy as np
import pytest

from sledge.diagnostics import (
    ChainStatistics,
    ColumnDescriptor,
    JobSettings,
    KernelSettings,
    Summary,
    check_convergence,
    summarize,
)
from tests.diagnostics.synthetic_chains import simulate_ar1, simulate_metropolis, simulate_normal

HEALTHY_CHAIN = ChainStatistics(acceptance_rate=0.85, bfmi=1.0, step_size=0.5)
RANDOM_WALK, INDEPENDENT = KernelSettings("mh"), KernelSettings("mh", proposal="independent")


def run_checks(draws, *, ints=(), derived=(), constant=(), chains=None, **settings):
    """Check convergence of `draws`, a dict of columns by name, under the `JobSettings` fields `settings`.

    Return `converged` and the warnings by code.
    """
    batch = np.stack(list(draws.values()))
    columns = [
        ColumnDescriptor(name, is_parameter=name not in derived, is_int=name in ints) for name in draws
    ]
    summary = summarize(batch, 0.9, constant=[name in constant for name in draws])
    report = check_convergence(
        columns, summary, chains or [HEALTHY_CHAIN] * batch.shape[1], settings=JobSettings(**settings)
    )
    return report.converged, {warning.code: warning for warning in report.warnings}


@pytest.mark.parametrize("chains", [1, 2, 4])
def test_well_mixed_chains_converge_without_warnings(chains):
    assert run_checks({"a": simulate_normal(chains), "b": simulate_ar1(-0.3, chains)}) == (True, {})


@pytest.mark.parametrize(
    ("field", "passing", "failing", "code"),
    [
        ("r_hat", 1.0099, 1.01, "high_r_hat"),
        ("r_hat", 1.0, np.nan, "high_r_hat"),
        ("ess_bulk", 300, 299.9, "low_ess"),
        ("ess_tail", 300, 299.9, "low_ess"),
    ],
)
def test_r_hat_and_ess_threshold_boundaries(field, passing, failing, code):
    summary = summarize([simulate_normal(chains=3)], 0.9)
    passing_report, failing_report = (
        check_convergence(
            [ColumnDescriptor("a")], replace(summary, **{field: np.array([value])}), [HEALTHY_CHAIN] * 3
        )
        for value in (passing, failing)
    )
    assert (passing_report.converged, passing_report.warnings) == (True, ())
    assert not failing_report.converged
    assert [(warning.code, warning.variables) for warning in failing_report.warnings] == [(code, ("a",))]


def test_derived_quantities_do_not_affect_convergence():
    assert run_checks({"a": simulate_normal(), "slow": simulate_ar1(0.999)}, derived=["slow"]) == (True, {})


@pytest.mark.parametrize("draws", [0, 3, 1000])
def test_a_program_without_parameters_is_converged(draws):
    assert run_checks({"y": simulate_normal(draws=draws)}, derived=["y"]) == (True, {})
    assert check_convergence([], Summary.concatenate([]), []).converged


@pytest.mark.parametrize("values", [[0.1, 0.1, 0.1, 0.1], [0.1, -1.0, 0.7, 2.0]])
def test_constant_continuous_parameter_fails_as_frozen(values):
    frozen = np.repeat(values, 1000).reshape(4, 1000)
    summary = summarize([frozen], 0.9)
    assert np.isnan([summary.r_hat, summary.ess_bulk, summary.ess_tail]).all()
    converged, warnings = run_checks({"a": simulate_normal(), "b": frozen})
    assert not converged
    assert list(warnings) == ["frozen_parameter"]
    assert warnings["frozen_parameter"].variables == ("b",)


def test_constant_int_parameter_is_exempt_unless_chains_disagree():
    level = np.full((4, 1000), 2.0)
    assert run_checks({"a": simulate_normal(), "k": level}, ints=["k"]) == (True, {})
    level[3] = 5
    converged, warnings = run_checks({"a": simulate_normal(), "k": level}, ints=["k"])
    assert (converged, list(warnings)) == (False, ["frozen_parameter"])


def test_nearly_constant_int_parameter_is_not_flagged_as_stuck():
    label = np.zeros((4, 1000))
    label[0, [10, 700]] = label[1, 300] = 1
    assert run_checks({"a": simulate_normal(), "z": label}, ints=["z"]) == (True, {})


def test_correlation_matrix_diagonal_is_exempt():
    rounding_noise = 1 - 2.0**-53 * (simulate_ar1(0.999) > 0)
    draws = {"R[1,1]": np.ones((4, 1000)), "R[2,1]": np.tanh(simulate_normal()), "R[2,2]": rounding_noise}
    assert not run_checks(draws)[0]
    assert run_checks(draws, constant=["R[1,1]", "R[2,2]"]) == (True, {})
    summary = summarize(list(draws.values()), 0.9, constant=[True, False, True])
    assert np.isnan(summary.r_hat).tolist() == np.isnan(summary.ess_bulk).tolist() == [True, False, True]
    assert summary.mean[2] == pytest.approx(1)


@pytest.mark.parametrize(("center", "spread"), [(0.3, 0.0), (0.3, 1e-3), (12.0, 1.0)])
def test_stuck_chain_warning_identifies_chain_and_variable(center, spread):
    column = simulate_normal()
    column[2] = center + spread * column[2]
    converged, warnings = run_checks({"a": simulate_normal(seed=1), "b": column})
    assert not converged
    assert (warnings["stuck_chain"].chains, warnings["stuck_chain"].variables) == ((2,), ("b",))
    assert "chain 2" in warnings["stuck_chain"].message


def test_stuck_majority_does_not_flag_the_mixing_chain():
    column = simulate_normal()
    column[1:] = 0.5
    assert run_checks({"a": column})[1]["stuck_chain"].chains == (1, 2, 3)


def test_chains_split_evenly_between_modes_fail_without_stuck_chain_warning():
    converged, warnings = run_checks({"x": simulate_normal() + np.array([[-6], [6], [-6], [6]])})
    assert not converged
    assert "high_r_hat" in warnings
    assert "stuck_chain" not in warnings


def test_identical_chains_are_flagged_but_permuted_chains_are_not():
    column = np.round(simulate_normal())
    column[3], column[2] = column[1], column[1, ::-1]
    assert run_checks({"a": column})[1]["identical_chains"].chains == (1, 3)
    assert "identical_chains" not in run_checks({"a": column, "b": simulate_normal(seed=1)})[1]


@pytest.mark.parametrize(("chains", "draws"), [(1, 3), (4, 0), (4, 1), (4, 19)])
def test_too_few_draws_give_one_warning(chains, draws):
    divergent_chains = [replace(HEALTHY_CHAIN, divergences=1, bfmi=0.1)] * chains
    converged, warnings = run_checks({"a": simulate_normal(chains, draws)}, chains=divergent_chains)
    assert (converged, list(warnings)) == (False, ["too_few_draws"])


def test_short_slow_chains_have_an_unreliable_autocorrelation_time():
    converged, warnings = run_checks({"a": simulate_ar1(0.99, draws=200)})
    assert not converged
    assert warnings["unreliable_autocorrelation_time"].variables == ("a",)
    assert warnings["low_ess"].threshold == 400


@pytest.mark.parametrize(
    ("statistics", "code", "converged"),
    [
        ({"divergences": 1}, "divergences", False),
        ({"max_depth_hits": 7}, "max_tree_depth", True),
        ({"bfmi": 0.1}, "low_bfmi", True),
        ({"invalid_proposals": 12}, "invalid_proposals", True),
        ({"acceptance_rate": 0.1}, "step_size_too_large", True),
        ({"acceptance_rate": 0.01}, "poor_independent_proposal", True),
    ],
)
def test_sampler_warning_identifies_the_chain(statistics, code, converged):
    actual_converged, warnings = run_checks(
        {"a": simulate_normal()},
        chains=[HEALTHY_CHAIN, replace(HEALTHY_CHAIN, **statistics), HEALTHY_CHAIN, HEALTHY_CHAIN],
        kernels=[INDEPENDENT if code == "poor_independent_proposal" else KernelSettings()],
    )
    assert (actual_converged, list(warnings)) == (converged, [code])
    assert warnings[code].chains == (1,)
    assert "chain 1" in warnings[code].message


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(100, ["proposal_scale_too_large"]), (0.02, ["proposal_scale_too_small"]), (1, []), (2.4, [])],
)
def test_proposal_scale_warning_is_listed_first(scale, expected):
    draws, rates = simulate_metropolis(scale, draws=4000)
    converged, warnings = run_checks(
        {"x": draws}, chains=[ChainStatistics(rate) for rate in rates], kernels=[RANDOM_WALK]
    )
    assert list(warnings)[:1] == expected
    assert converged == (not expected)


@pytest.mark.parametrize(
    ("kernel", "rate"), [(INDEPENDENT, 0.99), (KernelSettings("slice"), 1.0), (RANDOM_WALK, np.nan)]
)
def test_high_acceptance_rate_warns_only_for_random_walk_proposals(kernel, rate):
    assert run_checks({"a": simulate_normal()}, chains=[ChainStatistics(rate)] * 4, kernels=[kernel]) == (
        True,
        {},
    )


@pytest.mark.parametrize(
    "draws",
    [
        1e12 * np.abs(simulate_normal().cumsum(axis=1)),
        np.exp(0.3 * np.abs(simulate_normal().cumsum(axis=1))),
        1.7e308 * np.random.default_rng(0).random((4, 1000)),
        np.where(simulate_normal() > 3, np.inf, 1.0),
    ],
    ids=["large-step random walk", "log-scale random walk", "near overflow", "overflowed"],
)
def test_unbounded_drift_warns_of_improper_posterior(draws):
    warnings = run_checks({"a": simulate_normal(), "b": draws})[1]
    assert warnings["improper_posterior"].variables == ("b",)
    assert "may be improper" in warnings["improper_posterior"].message
    assert "stuck_chain" not in warnings


@pytest.mark.parametrize(
    ("draws", "codes"),
    [
        (1e300 * simulate_normal(), []),
        (5e7 + 0.5 * simulate_normal(), []),
        (simulate_normal() / simulate_normal(seed=1), ["heavy_tail"]),
        (np.exp(30 * simulate_normal()), ["heavy_tail"]),
    ],
    ids=["wide", "far from zero", "cauchy", "log-normal"],
)
def test_wide_or_heavy_tailed_posteriors_converge(draws, codes):
    converged, warnings = run_checks({"a": draws})
    assert (converged, list(warnings)) == (True, codes)


@pytest.mark.parametrize(
    "draws",
    [1e9 * simulate_ar1(0.99), simulate_normal() + np.array([[-1e9], [1e9], [-1e9], [1e9]])],
    ids=["wide and slow", "distant modes"],
)
def test_unmixed_chains_on_a_large_scale_are_not_flagged_as_improper(draws):
    converged, warnings = run_checks({"a": draws})
    assert not converged
    assert "improper_posterior" not in warnings


def test_statistics_do_not_depend_on_a_large_offset():
    draws = np.round(4 * simulate_ar1(0.5)) * np.spacing(1e10)
    summary = summarize([draws, 1e10 + draws], 0.9)
    for name in ("sd", "mcse_mean", "ess_bulk", "ess_tail", "r_hat", "autocorrelation_time", "geweke_z"):
        np.testing.assert_allclose(*getattr(summary, name), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("shift", [0, 1e12])
def test_slow_mixing_is_not_flagged_as_improper(shift):
    converged, warnings = run_checks({"a": shift + 100 * simulate_ar1(0.999)})
    assert not converged
    assert "improper_posterior" not in warnings


@pytest.mark.parametrize(("derived", "converged"), [([], False), (["y"], True), (["a", "y"], True)])
def test_non_finite_draws_warn_and_fail_only_for_parameters(derived, converged):
    column = simulate_normal(seed=1)
    column[0, 0] = np.nan
    actual_converged, warnings = run_checks({"a": simulate_normal(), "y": column}, derived=derived)
    assert (actual_converged, list(warnings)) == (converged, ["non_finite_draws"])
    assert warnings["non_finite_draws"].variables == ("y",)


def test_warning_variables_are_sorted_by_severity_and_truncated():
    drift = np.linspace(0, 1, 1000)
    draws = {f"x[{index}]": simulate_normal() + (1 + index / 10) * drift for index in range(1, 31)}
    warning = run_checks(draws)[1]["high_r_hat"]
    assert warning.variables == tuple(f"x[{index}]" for index in range(30, 20, -1))
    assert "x[30], x[29], x[28] and 27 more" in warning.message


def test_columns_must_match_the_summary():
    with pytest.raises(ValueError, match="2 columns"):
        check_convergence(
            [ColumnDescriptor("a"), ColumnDescriptor("b")], summarize([simulate_normal()], 0.9), []
        )


@pytest.mark.parametrize(("method", "setting"), [("nuts", "`max_depth`"), ("hmc", "`steps`")])
def test_max_tree_depth_message_names_the_methods_setting(method, setting):
    warnings = run_checks(
        {"a": simulate_normal()},
        chains=[replace(HEALTHY_CHAIN, max_depth_hits=1)] * 4,
        kernels=[KernelSettings(method, max_depth=10)],
    )[1]
    assert setting in warnings["max_tree_depth"].message


def test_proposal_scale_warnings_identify_components():
    rates = {"a": 0.4, "b": 0.01, "c": 0.97, "k": 0.0}
    chains = [ChainStatistics(acceptance_rate=0.35, component_acceptance=rates)] * 4
    draws = {name: simulate_normal(seed=seed) for seed, name in enumerate(rates)}
    _, warnings = run_checks(draws, ints=["k"], chains=chains, kernels=[RANDOM_WALK])

    assert {code: warning.variables for code, warning in warnings.items()} == {
        "proposal_scale_too_large": ("b",),
        "proposal_scale_too_small": ("c",),
    }


def test_rare_swaps_warning_reports_the_temperature_pair():
    ladder = replace(HEALTHY_CHAIN, temperatures=[1, 2, 90], swap_rates=[0.5, 0.3])
    _, warnings = run_checks(
        {"x": simulate_normal()}, chains=[ladder] * 3 + [replace(ladder, swap_rates=[0.5, 0.01])]
    )

    assert warnings["rare_swaps"].chains == (3,)
    assert "Temperatures 2 and 90" in warnings["rare_swaps"].message


def test_missed_ess_target_warns_without_failing_convergence():
    report = check_convergence(
        [ColumnDescriptor("x")],
        summarize(simulate_normal()[None], 0.9),
        [HEALTHY_CHAIN] * 4,
        ess_target=10_000,
    )

    assert report.converged
    assert [(warning.code, warning.threshold) for warning in report.warnings] == [
        ("ess_target_missed", 10_000)
    ]
