"""The cost model of loop vectorization."""

import pytest

from sledge.compiler.autodiff.reverse_mode import differentiate_body
from sledge.compiler.codegen.loop_vectorization import VectorizationPlan
from sledge.compiler.ir.buffers import ArgumentSlice, Buffer
from sledge.compiler.ir.builder import IrBuilder
from sledge.compiler.ir.expressions import make_load
from sledge.compiler.ir.statements import TARGET


@pytest.mark.parametrize("is_rare", [False, True])
def test_rare_branch_is_neither_counted_nor_vectorized_in_either_sweep(is_rare):
    inputs, gradient = (
        Buffer("real", 1000, argument_slice=ArgumentSlice(argument, 0)) for argument in ("input", "output")
    )
    builder = IrBuilder()
    total = builder.declare_scalar(0.0)
    with builder.emit_if(make_load(inputs) > 0, is_rare=is_rare), builder.emit_loop(1000) as index:
        builder.emit_accumulate(total, 1 / make_load(inputs, index))
    builder.emit_accumulate(TARGET, make_load(total) * make_load(total))
    plan = VectorizationPlan(differentiate_body(tuple(builder.statements), {inputs: gradient}), 4, 1e6)
    assert len(plan.loops) == (0 if is_rare else 2)
    assert (plan.cost < 100) == is_rare
