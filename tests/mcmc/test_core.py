"""Tests of the building blocks: leapfrog, the RNG, records and the key of the compilation cache."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sledge import mcmc
from sledge.mcmc.core import jit as jit_module
from sledge.mcmc.core.chain import Chain, set_shared_metric
from sledge.mcmc.core.evaluation import evaluate_density
from sledge.mcmc.core.intrinsics import write
from sledge.mcmc.core.jit import get_cache_key, jit
from sledge.mcmc.core.leapfrog import refresh_momentum, take_leapfrog_step
from sledge.mcmc.core.metric import Metric, update_whitened_gradient
from sledge.mcmc.core.rng import copy_rng_state, create_generator, draw_uniform
from sledge.mcmc.core.state import MOMENTUM, ChainState, wrap_entry
from tests.mcmc import targets

DIMENSION = 11
_generator = np.random.default_rng(0)
SCALES = _generator.uniform(0.5, 1.5, DIMENSION)
EIGENVECTORS = np.linalg.qr(_generator.normal(size=(DIMENSION, DIMENSION)))[0]
VARIANCES = _generator.uniform(0.2, 3, DIMENSION)
START = _generator.normal(size=2 * DIMENSION)
RANKS = [0, 2, DIMENSION]


@jit
def take_leapfrog_steps(state):
    point = state.arrays.point
    evaluate_density(state, point)
    update_whitened_gradient(state, point)
    for _ in range(state.adaptation.max_steps):
        _, state.position.info.energy = take_leapfrog_step(state, point, state.adaptation.step_size)


@jit
def draw_momentum(state):
    refresh_momentum(state)


@jit
def draw_uniforms(state):
    for index in range(state.config.dimension):
        write(state.arrays.point, index, draw_uniform(state))


def create_chain(dimension):
    """Return a seeded chain on a standard normal of `dimension`."""
    density = targets.make_independent_normals(np.ones(dimension))
    chain = Chain(0, density, density.create_workspace(), uses_gradient=True, scratch_vector_count=0)
    copy_rng_state(create_generator(1, 0), chain.position_state.rng)
    return chain


def integrate(phase_point, rank, step_size, step_count):
    """Return the position and momentum after `step_count` leapfrog steps, and the energy end."""
    chain = create_chain(DIMENSION)
    set_shared_metric([chain], Metric.from_eigenpairs("dense", SCALES, EIGENVECTORS[:rank], VARIANCES[:rank]))
    momentum = chain.point[MOMENTUM, :DIMENSION]
    chain.position[:], momentum[:] = np.split(phase_point, 2)
    chain.adaptation.step_size, chain.adaptation.max_steps = step_size, step_count
    wrap_entry(take_leapfrog_steps)(chain.address)
    return np.append(chain.position, momentum), chain.position_state.info.energy


@pytest.mark.parametrize("rank", RANKS)
def test_step_matches_leapfrog_in_whitened_coordinates(rank):
    eigenvectors = EIGENVECTORS[:rank]
    factor = np.eye(DIMENSION) + eigenvectors.T @ np.diag(np.sqrt(VARIANCES[:rank]) - 1) @ eigenvectors
    transform = np.diag(SCALES) @ factor
    position, momentum = np.split(START, 2)
    momentum = momentum - 0.15 * transform.T @ position
    position = position + 0.3 * transform @ momentum
    momentum = momentum - 0.15 * transform.T @ position
    np.testing.assert_allclose(integrate(START, rank, 0.3, 1)[0], np.append(position, momentum))


@pytest.mark.parametrize("rank", RANKS)
def test_leapfrog_is_reversible_and_preserves_volume(rank):
    flip = np.repeat([1, -1], DIMENSION)
    end, _ = integrate(START, rank, 0.3, 20)
    np.testing.assert_allclose(integrate(end * flip, rank, 0.3, 20)[0] * flip, START)
    # On a normal the flow is linear, so the images of the unit vectors make its Jacobian.
    jacobian = [integrate(unit, rank, 0.3, 20)[0] for unit in np.eye(2 * DIMENSION)]
    assert np.linalg.det(jacobian) == pytest.approx(1)


@pytest.mark.parametrize("rank", RANKS)
def test_energy_error_is_of_second_order_and_does_not_drift(rank):
    energy = START @ START / 2
    coarse, fine = (integrate(START, rank, 1 / steps, steps)[1] - energy for steps in (100, 200))
    assert coarse / fine == pytest.approx(4, rel=0.01)
    assert integrate(START, rank, 0.1, 100_000)[1] == pytest.approx(energy, rel=0.02)


def test_native_rng_continues_the_numpy_stream():
    chain = create_chain(100)
    wrap_entry(draw_uniforms)(chain.address)
    np.testing.assert_array_equal(chain.position, create_generator(1, 0).random(100))


def test_ziggurat_draws_are_normal_including_the_tails():
    chain = create_chain(1_000_000)
    edges = np.concatenate([[-np.inf], np.linspace(-4.4, 4.4, 177), [np.inf]])
    counts = np.zeros(len(edges) - 1)
    for _ in range(10):
        wrap_entry(draw_momentum)(chain.address)
        counts += np.histogram(chain.point[MOMENTUM], edges)[0]
    assert stats.chisquare(counts, counts.sum() * np.diff(stats.norm.cdf(edges))).pvalue > 1e-5


@pytest.mark.parametrize("name", ["position", "adaptation", "config", "arrays", "scratch", "batch"])
def test_setting_an_unknown_record_field_raises(name):
    with pytest.raises(AttributeError, match="misspelled"):
        getattr(ChainState(), name).misspelled = 1


def test_setting_an_unknown_adaptation_array_raises():
    chain = create_chain(1)
    with pytest.raises(AttributeError, match="misspelled"):
        chain.set_adaptation_array("misspelled", [1.0])
    assert not chain.adaptation_arrays


def test_cache_key_depends_on_every_source_file_of_the_package(monkeypatch):
    paths = [*Path(mcmc.__file__).parent.rglob("*.py"), Path(jit_module.density.__file__)]
    read_bytes, keys = Path.read_bytes, {get_cache_key()}
    for edited in paths:
        monkeypatch.setattr(
            Path, "read_bytes", lambda path, edited=edited: read_bytes(path) + b"#" * (path == edited)
        )
        keys.add(get_cache_key.__wrapped__())
    assert len(keys) == len(paths) + 1


def test_cached_function_is_named_after_the_cache_key():
    wrap_entry(draw_uniforms)
    assert draw_uniforms.py_func.__qualname__ == f"draw_uniforms_{get_cache_key()}"
