"""The job kinds other than `sample`, over HTTP."""

import math

import numpy as np
import pytest

from tests.mcmc.targets import assert_mean
from tests.service.test_sampling_methods import assert_rejected
from tests.serving import load_example, make_stan_job, wait_until


def get_job_result(service, spec):
    """Run `spec` to completion and return its result document."""
    return service.read_json(service.run_job(spec), "result")


def make_optimize_job(parameters, model):
    return make_stan_job(f"parameters {{ {parameters}; }} model {{ {model}; }}", kind="optimize")


def run_trajectory(service, **fields):
    """Run the trajectory example with `fields` overridden, and return each result column as an array."""
    rows = get_job_result(service, load_example("methods/trajectory", **fields))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def test_optimize_finds_the_maximum_likelihood_and_the_posterior_mode(service):
    likelihood = get_job_result(service, load_example("methods/optimize"))
    posterior = get_job_result(service, load_example("methods/optimize", objective="posterior"))

    assert likelihood["values"] == pytest.approx({"p": 0.7, "two_heads": 0.49})
    assert math.exp(likelihood["log_density"]) == pytest.approx(0.191639, abs=5e-7)
    assert posterior["values"]["p"] == pytest.approx(15 / 22)  # the mode of beta(16, 8), so no Jacobian


@pytest.mark.parametrize(
    ("parameters", "model", "values"),
    [
        ("real a; real b", "target += -100 * (b - a^2)^2 - (1 - a)^2", {"a": 1, "b": 1}),
        ("real a; real<lower=0> b", "a ~ normal(5e7, 0.5); b ~ gamma(3, 1e9)", {"a": 5e7, "b": 2e-9}),
        ("simplex[3] p", "{3, 5, 2} ~ multinomial(p)", {"p": [0.3, 0.5, 0.2]}),
        ("real<lower=0, upper=1> p", "14 ~ binomial(14, p)", {"p": 1}),
        ("real median", "[1, 2, 100, 200, 300]' ~ double_exponential(median, 1)", {"median": 100}),
        ("real<lower=0> top", "[1, 2, 7]' ~ uniform(0, top)", {"top": 7}),
    ],
)
def test_optimize_finds_ill_conditioned_boundary_and_nonsmooth_maxima(service, parameters, model, values):
    result = get_job_result(service, make_optimize_job(parameters, model))

    assert result["values"] == {name: pytest.approx(value, rel=1e-6) for name, value in values.items()}
    assert result["undetermined"] == []


@pytest.mark.parametrize(
    ("parameters", "model"),
    [
        ("real x", "target += x"),
        ("real x", "1 ~ bernoulli_logit(x)"),
        ("real a; real x", "{0, 0, 1, 0, 1, 1} ~ bernoulli_logit(a + x * [1, 2, 3, 3, 4, 5]')"),
        ("real b; real<lower=0> x", "[2, 4, 6]' ~ normal(b * [1, 2, 3]', x)"),
        ("real b; real x", "[2, 4, 6]' ~ normal(b * [1, 2, 3]', exp(x))"),
        ("real<lower=0, upper=1> x", "x ~ beta(0.5, 0.5)"),
    ],
)
def test_unbounded_objective_fails_and_names_the_parameter(service, parameters, model):
    job = service.run_job(make_optimize_job(parameters, model), status="failed")

    assert "unbounded" in job["error"]["detail"]
    assert " x tend" in job["error"]["detail"]
    assert service.get_link(job, "result").status_code == 409


def test_optimize_reports_unidentified_parameters(service):
    result = get_job_result(
        service, make_optimize_job("real a; real b; real c", "3 ~ normal(a + b, 1); c ~ normal(0, 1)")
    )

    assert result["values"]["a"] + result["values"]["b"] == pytest.approx(3)
    assert result["undetermined"] == ["a", "b"]


def test_evaluate_includes_constants_and_excludes_the_jacobian(service):
    half, best, outside = get_job_result(service, load_example("methods/evaluate"))

    assert half["log_density"] == pytest.approx(math.log(math.comb(20, 14) / 2**20))
    assert half["gradient"] == {"p": pytest.approx(14 / 0.5 - 6 / 0.5)}
    assert math.exp(best["log_density"]) == pytest.approx(0.191639, abs=5e-7)
    assert outside == {"log_density": "-Inf", "gradient": None}


def test_a_gradient_has_the_shape_of_its_parameter(service):
    program = """parameters { int<lower=0> n; array[2] matrix[2, 3] m; }
        model { target += n * m[2, 1, 3]^2 + m[1, 2, 1]; }"""
    point = {"n": 5, "m": np.arange(12).reshape(2, 2, 3).tolist()}
    [row] = get_job_result(service, make_stan_job(program, kind="evaluate", points=[point]))

    assert row == {"log_density": 323, "gradient": {"m": [[[0, 0, 0], [1, 0, 0]], [[0, 0, 80], [0, 0, 0]]]}}


def test_euler_integrator_increases_the_energy(service):
    rows = run_trajectory(service)

    assert rows["step"].tolist() == list(range(21))
    assert rows["energy"] == pytest.approx(0.5 * 1.09 ** rows["step"])
    assert rows["energy"][-1] == pytest.approx(2.8022, abs=5e-5)
    assert rows["potential"] == pytest.approx(rows["position[1]"] ** 2 / 2)
    assert rows["kinetic"] == pytest.approx(rows["momentum[1]"] ** 2 / 2)


@pytest.mark.parametrize(
    ("integrator", "step"), [("modified_euler", 0.3), ("leapfrog", 0.3), ("leapfrog", 1)]
)
def test_symplectic_integrator_conserves_its_shadow_hamiltonian(service, integrator, step):
    rows = run_trajectory(service, integrator=integrator, step_size=step, steps=2000)
    q, p = rows["position[1]"], rows["momentum[1]"]
    correction = step * q * p / 2 if integrator == "modified_euler" else (step * q) ** 2 / 8

    assert rows["energy"] - correction == pytest.approx(0.5)
    assert rows["energy"].max() < 0.67


def test_leapfrog_is_reversible_and_preserves_volume(service):
    def get_final_state(position, momentum):
        rows = run_trajectory(service, integrator="leapfrog", position=[position], momentum=[momentum])
        return rows["position[1]"][-1], rows["momentum[1]"][-1]

    position, momentum = get_final_state(0, 1)

    assert get_final_state(position, -momentum) == pytest.approx((0, -1))
    assert np.linalg.det([get_final_state(1, 0), (position, momentum)]) == pytest.approx(1)


def test_markov_chain_converges_to_its_stationary_distribution(service):
    spec = load_example("methods/markov_chain")
    chain, exact = get_job_result(service, spec), np.array([4, 5, 3, 6]) / 18
    states = np.array(chain["path"])

    assert chain["stationary"] == pytest.approx(exact)
    assert (states[0], len(states), chain["warnings"]) == (1, 20_001, [])
    assert np.array(spec["transition_matrix"])[states[:-1] - 1, states[1:] - 1].all()
    for state, probability in enumerate(exact, 1):
        assert chain["frequencies"][state - 1] == (states == state).mean()
        assert_mean(states[1:] == state, probability)


@pytest.mark.parametrize(
    ("matrix", "stationary", "codes"),
    [
        ([[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]], None, ["no_unique_stationary"]),
        ([[0, 1, 0], [1, 0, 0], [0.5, 0, 0.5]], [0.5, 0.5, 0], ["periodic"]),
        ([[1 - 1e-17, 1e-17], [3e-17, 1 - 3e-17]], [0.75, 0.25], []),
    ],
)
def test_reducible_periodic_and_nearly_decoupled_markov_chains_are_classified(
    service, matrix, stationary, codes
):
    chain = get_job_result(service, {"kind": "markov_chain", "transition_matrix": matrix})

    assert chain["stationary"] == (stationary and pytest.approx(stationary))
    assert [warning["code"] for warning in chain["warnings"]] == codes


@pytest.mark.parametrize(
    ("spec", "pointer", "message_pattern"),
    [
        ({"kind": "optimise"}, "/kind", "Did you mean 'optimize'"),
        (
            load_example("methods/markov_chain", transition_matrix=[[0.5, 0.4], [0, 1]]),
            "/transition_matrix",
            "0.9",
        ),
        (load_example("methods/markov_chain", transition_matrix=[[1, 0]]), "/transition_matrix", "as many"),
        (load_example("methods/markov_chain", start=5), "/start", "1 to 4"),
        (load_example("methods/trajectory", momentum=[1, 2]), "/momentum", "length 2"),
        (load_example("methods/trajectory", steps=10**6), "/steps", "at most"),
        (load_example("methods/evaluate", points=[{"p": 0.1}, {}]), "/points/1/p", "missing"),
        (load_example("methods/evaluate", points=[{"p": [0.1, 0.2]}]), "/points/0/p", "declared"),
        (load_example("methods/evaluate", draws=5), "/draws", "Unknown field"),
        (make_optimize_job("int<lower=0> n", "n ~ poisson(3)"), "/kind", "'n'"),
        (
            make_optimize_job("real x", "x ~ normal(0, 1)") | {"objective": "likelihood"},
            "/objective",
            "compact",
        ),
    ],
)
def test_invalid_job_is_rejected_with_a_pointer_and_message(service, spec, pointer, message_pattern):
    assert_rejected(service, spec, pointer, message_pattern)


def test_result_routes_of_another_kind_return_409(service):
    sampled, evaluated = (
        service.run_job(load_example("coin")),
        service.run_job(load_example("methods/evaluate")),
    )

    assert (
        service.get_link(sampled, "result").status_code
        == service.get_link(evaluated, "summary").status_code
        == 409
    )
    assert get_job_result(service, service.read_json(evaluated, "spec")) == service.read_json(
        evaluated, "result"
    )


def test_optimize_can_be_cancelled_in_an_infinite_loop(service):
    job = service.submit_job(
        make_optimize_job("real x", "real y = x; while (y < 1e9) y = sin(y); target += y")
    )
    wait_until(lambda: service.read_json(job)["progress"]["phase"] == "computing")

    assert service.get_link(job, "result").status_code == 409
    assert service.cancel_job(job)["status"] == "cancelled"
