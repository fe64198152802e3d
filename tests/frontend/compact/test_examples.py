"""Compact models sampled through the service, and compared with equivalent Stan programs."""

import math

import numpy as np
import pytest

from sledge.client import Client, JobFailedError
from tests.serving import EXAMPLES_DIRECTORY, load_example

STAN_EQUIVALENTS = {
    "ab_test": """
        data { array[2] int visits, orders; }
        parameters { vector<lower=0, upper=1>[2] rate; }
        model { orders ~ binomial(visits, rate); }
        generated quantities { real lift = rate[2] / rate[1] - 1; int b_is_better = rate[2] > rate[1]; }""",
    "regression": """
        data { int N; vector[N] price, area, age; array[N] int garden; }
        parameters { real typical, per_m2, per_year, for_garden; real<lower=0> sigma; }
        model {
          typical ~ normal(300, 100);
          [per_m2, per_year] ~ normal(0, 5);
          [for_garden, sigma] ~ normal(0, 50);
          for (i in 1:N)
            price[i] ~ normal(
              typical + per_m2 * (area[i] - mean(area)) + per_year * age[i] + for_garden * (garden[i] - 1),
              sigma
            );
        }""",
    "multilevel": (EXAMPLES_DIRECTORY / "multilevel.stan").read_text(),
}


@pytest.fixture
def client(service):
    with Client(str(service.http.base_url)) as open_client:
        yield open_client


def get_converged_summary(client, spec, *variables):
    """Run `spec`, assert that it converged, and return the summary rows of `variables`."""
    if "dataset" in spec:
        spec = spec | {"dataset": EXAMPLES_DIRECTORY / spec["dataset"]}
    job = client.run(**spec, progress=False)
    assert job.converged, job.diagnostics().warnings
    return job.summary(*variables)


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES_DIRECTORY.glob("*.json")))
def test_an_example_has_the_posterior_of_its_stan_equivalent(client, name):
    spec = load_example(name)
    rows = get_converged_summary(client, spec)
    if "priors" not in spec["model"]:
        return
    variables = dict.fromkeys(row["variable"].partition("[")[0] for row in rows)
    levels = {"garden": ["no", "yes"]} if name == "regression" else None
    stan_spec = spec | {"model": STAN_EQUIVALENTS[name], "levels": levels, "seed": 2}
    stan_rows = get_converged_summary(client, stan_spec, *variables)
    for row, stan_row in zip(rows, stan_rows, strict=True):
        assert abs(row["mean"] - stan_row["mean"]) < 4.5 * math.hypot(
            row["mcse_mean"], stan_row["mcse_mean"]
        ), row
        if row["variable"] != "b_is_better":  # The sd of an indicator is a function of its mean.
            ess = min(
                summary[statistic] for summary in (row, stan_row) for statistic in ("ess_bulk", "ess_tail")
            )
            assert abs(math.log(row["sd"] / stan_row["sd"])) < 4.5 / math.sqrt(ess), row
    if name == "multilevel":
        assert [row["variable"] for row in rows] == [row["variable"] for row in stan_rows]
        assert "a[Lac qui Parle]" in [row["variable"] for row in rows]


@pytest.mark.parametrize(("between_sd", "group_size"), [(0, 4), (0, 100), (3, 100)])
def test_groups_sample_without_divergences_whatever_their_variance(client, between_sd, group_size):
    rng = np.random.default_rng(group_size)
    county = np.repeat(np.arange(15), group_size)
    radon = 1 + between_sd * rng.normal(size=15)[county] + rng.normal(size=len(county))
    data = {"county": county, "floor": rng.integers(0, 2, len(county)), "radon": radon}
    job = client.run(load_example("multilevel")["model"], data, seed=1, progress=False)
    assert [chain.divergences for chain in job.diagnostics().chains] == [0] * 4
    assert job.converged


def test_priors_alone_are_sampled_with_their_labels(client):
    spec = load_example("multilevel")
    rows = get_converged_summary(
        client, spec | {"model": {"priors": spec["model"]["priors"]}}, "a[Aitkin]", "tau"
    )
    for row, mean in zip(rows, (0, math.sqrt(2 / math.pi)), strict=True):
        assert abs(row["mean"] - mean) < 4.5 * row["mcse_mean"]


@pytest.mark.parametrize(
    ("section", "entry"), [("likelihood", "normal(0, -1 - exp(m))"), ("derived", "normal_rng(0, -exp(m))")]
)
def test_a_runtime_error_points_at_the_entry(client, section, entry):
    key = "y" if section == "likelihood" else "z"
    with pytest.raises(JobFailedError) as caught:
        client.run({"priors": {"m": "normal(0, 1)"}, section: {key: entry}}, {"y": [1, 2]}, progress=False)
    [error] = caught.value.problem.errors
    assert (error.pointer, error.source_line, error.line) == (f"/model/{section}/{key}", entry, None)
    assert "sigma is -" in error.detail
