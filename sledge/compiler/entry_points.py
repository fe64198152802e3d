"""Builds the entry points of a model from its lowered bodies: optimization passes, autodiff and epilogues."""

from sledge.density import JACOBIAN_WEIGHT, LOG_JACOBIAN

from .autodiff.reverse_mode import differentiate_body
from .codegen.jit_module import EntryPoint
from .ir.buffers import ArgumentSlice, Buffer
from .ir.expressions import as_expr, make_load, select
from .ir.opcodes import Opcode
from .ir.rewriting import make_rewriter, walk_nodes
from .ir.snapshots import IrObserver, IrSnapshot
from .ir.statements import (
    HEADER,
    JACOBIAN,
    TARGET,
    Body,
    collect_expressions,
    make_accumulation,
    make_store,
    rewrite_expressions,
)
from .lowering.program import ProgramLowering
from .passes.dead_code_elimination import eliminate_dead_code
from .passes.pass_manager import (
    DENSITY_PIPELINE,
    LOOP_VECTORIZATION,
    POST_AUTODIFF_PIPELINE,
    WRITE_ARRAY_PIPELINE,
    PassManager,
)

# The approximate numbers of calls in a job with default settings.
_EXPECTED_DENSITY_CALLS = 1e6
_EXPECTED_GENERATE_CALLS = 4e3


def build_entry_points(
    lowering: ProgramLowering,
    pass_manager: PassManager,
    ir_observer: IrObserver | None,
    *,
    gradient: bool,
    value: bool,
) -> dict[str, EntryPoint]:
    """Return the optimized entry points of a model, by name.

    "prepare" precomputes what depends only on the data, and "generate" writes the output row of a draw.
    "gradient" and "value" evaluate the log density, with and without its gradient, and are built on request.
    """

    def report_stage(function: str, stage: str, before: Body, after: Body) -> Body:
        if ir_observer:
            ir_observer(IrSnapshot(function, stage, before, after))
        return after

    density = report_stage("density", "lowering", (), lowering.lower_log_density())
    density = pass_manager.run_pipeline("density", density, DENSITY_PIPELINE)
    generate = report_stage("generate", "lowering", (), lowering.lower_write_array())
    generate = _remove_gradient_only_terms(
        pass_manager.run_pipeline("generate", generate, WRITE_ARRAY_PIPELINE)
    )
    # The cost model vectorizes no loop of an entry point that expects zero calls.
    call_scale = 1 if pass_manager.is_enabled(LOOP_VECTORIZATION) else 0
    density_calls = call_scale * _EXPECTED_DENSITY_CALLS
    entry_points = {
        "prepare": EntryPoint(tuple(pass_manager.precompute_builder.statements), call_scale),
        "generate": EntryPoint(generate, call_scale * _EXPECTED_GENERATE_CALLS),
    }
    if gradient:
        body = differentiate_body(
            density, _make_gradient_buffers(lowering.parameter_layout.continuous_inputs)
        )
        body = _finalize_density(report_stage("gradient", "autodiff", density, body))
        body = pass_manager.run_pipeline("gradient", body, POST_AUTODIFF_PIPELINE)
        entry_points["gradient"] = EntryPoint(
            body, density_calls, lowering.parameter_layout.dimension, is_log_density=True
        )
    if value:
        body = pass_manager.run_pipeline("value", _finalize_density(density), POST_AUTODIFF_PIPELINE)
        entry_points["value"] = EntryPoint(body, density_calls, is_log_density=True)
    return entry_points


def _make_gradient_buffers(inputs: list[Buffer]) -> dict[Buffer, Buffer]:
    """Map each slice of the input argument to the slice of the output argument at the same offset."""
    return {
        buffer: Buffer(
            "real", buffer.capacity, argument_slice=ArgumentSlice("output", buffer.argument_slice.offset)
        )
        for buffer in inputs
        if buffer.argument_slice
    }


def _finalize_density(body: Body) -> Body:
    """Append the epilogue that stores the log Jacobian in the header and adds it, weighted, to the target."""
    weight = make_load(HEADER, JACOBIAN_WEIGHT)
    weighted_jacobian = weight * select(weight.equals(0), 0.0, make_load(JACOBIAN))
    return (
        *_remove_gradient_only_terms(body),
        make_store(HEADER, LOG_JACOBIAN, make_load(JACOBIAN)),
        make_accumulation(TARGET, 0, weighted_jacobian),
    )


def _remove_gradient_only_terms(body: Body) -> Body:
    """Replace GRADIENT_ONLY nodes with zero and eliminate dead code. Autodiff cannot follow this."""
    if any(node.opcode is Opcode.GRADIENT_ONLY for node in walk_nodes(collect_expressions(body))):
        rewrite = make_rewriter(lambda node: as_expr(0.0) if node.opcode is Opcode.GRADIENT_ONLY else None)
        body = rewrite_expressions(body, rewrite)
    return eliminate_dead_code(body)
