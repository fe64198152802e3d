"""The vectorized `exp`, `log` and `log1p`, compared with the same functions in extended precision."""

import numpy as np
import pytest

from sledge.compiler.codegen.jit import get_host_processor
from sledge.compiler.codegen.jit_module import EntryPoint, JitModule
from sledge.compiler.codegen.loop_vectorization import VectorizationPlan
from sledge.compiler.ir.buffers import ArgumentSlice, Buffer
from sledge.compiler.ir.builder import IrBuilder
from sledge.compiler.ir.expressions import make_load
from sledge.compiler.stdlib import formulas
from tests.compiler.support import PROCESSORS

MIN_NORMAL, MIN_SUBNORMAL, MAX_FLOAT = np.finfo(float).tiny, 5e-324, np.finfo(float).max
EDGE_CASES = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    MIN_NORMAL,
    MIN_SUBNORMAL,
    MAX_FLOAT,
    -MAX_FLOAT,
    -MIN_SUBNORMAL,
    1.0,
    -1.0,
    2.0,
    0.5,
]


def evaluate_vectorized(name, x, processor):
    """Apply the function `name` to the array `x` in a loop that is vectorized for `processor`."""
    builder = IrBuilder()
    source, result = (
        Buffer("real", len(x), argument_slice=ArgumentSlice(argument, 0)) for argument in ("input", "output")
    )
    with builder.emit_loop(len(x)) as i:
        builder.emit_store(result, getattr(formulas, name)(make_load(source, i)), i)
    body = tuple(builder.statements)
    assert VectorizationPlan(body, processor.register_width, 1e6).loops
    jit_module, y = JitModule({"apply": EntryPoint(body, 1e6)}, processor), np.empty(len(x))
    jit_module.call_entry_point("apply", jit_module.create_workspace(), x, y)
    return y


def make_neighborhoods(*centers):
    """Return the 100 doubles nearest to each of `centers`."""
    return np.concatenate([center + np.spacing(center) * np.arange(-50, 50) for center in centers])


def make_arguments(name):
    """Return test arguments for the function `name`: edge cases, random bit patterns and its
    typical range.
    """
    rng = np.random.default_rng(0)
    any_double = rng.integers(0, 2**64, 200_000, dtype=np.uint64).view(float)
    subnormal = rng.integers(1, 2**52, 10_000).view(float) * 2.0 ** -rng.integers(0, 52, 10_000)
    typical = {
        "exp": [
            rng.uniform(-750, 712, 200_000),
            rng.normal(size=50_000),
            make_neighborhoods(np.log(MAX_FLOAT), np.log(MIN_SUBNORMAL) - np.log(2)),
        ],
        "log": [rng.uniform(0.5, 2, 200_000), make_neighborhoods(1.0, np.sqrt(0.5), np.sqrt(2), MIN_NORMAL)],
        "log1p": [rng.uniform(-1, 2, 200_000), make_neighborhoods(-1.0, np.sqrt(0.5) - 1, np.sqrt(2) - 1)],
    }
    return np.concatenate([EDGE_CASES, any_double, subnormal, *typical[name]])


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor.name)
@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_error_is_at_most_three_ulp_over_all_doubles(name, processor):
    x = make_arguments(name)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(float)
    y, finite = evaluate_vectorized(name, x, processor), np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    assert (np.abs(y[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 3


def test_special_values_are_exact():
    ones = np.ones(64)
    assert (evaluate_vectorized("exp", 0 * ones, get_host_processor()) == 1).all()
    assert (evaluate_vectorized("log", ones, get_host_processor()) == 0).all()
    assert (evaluate_vectorized("exp", -np.inf * ones, get_host_processor()) == 0).all()
