"""`reduce_sum` and `map_rect`. Stan runs them in parallel; here they run serially in the chain's thread."""

from collections.abc import Sequence

from sledge.frontend.stan.types import INT, REAL, VECTOR, Type

from ...ir.builder import IrBuilder
from ...ir.expressions import ZERO, Expr, make_load
from ...ir.values import Value, allocate_variable, make_scalar, materialize_value, require_same_size
from ..registry import FunctionInliner, higher_order_builtin


def _infer_reduce_sum_callback_types(
    sliced_type: Type, grain_size_type: Type, *shared_types: Type
) -> tuple[Sequence[Type], Type]:
    """Return the parameter types and the return type of the partial sum function."""
    return (sliced_type, INT, INT, *shared_types), REAL


@higher_order_builtin("reduce_sum", "array, int, ... -> real", _infer_reduce_sum_callback_types)
@higher_order_builtin("reduce_sum_static", "array, int, ... -> real", _infer_reduce_sum_callback_types)
def _reduce_sum(
    builder: IrBuilder,
    callback: FunctionInliner,
    sliced_array: Value,
    grain_size: Value,
    *shared_arguments: Value,
) -> Expr:
    """Inline `callback` once, on all of `sliced_array`. `grain_size` is only validated."""
    builder.require(grain_size.at() > 0, "the grain size is {}, but must be positive", grain_size.at())
    element_count, result = sliced_array.shape[0], builder.declare_scalar(0.0)
    with builder.emit_if(element_count > 0):
        builder.emit_store(
            result, callback(sliced_array, make_scalar(1), make_scalar(element_count), *shared_arguments).at()
        )
    return make_load(result)


def _infer_map_rect_callback_types(*_: Type) -> tuple[Sequence[Type], Type]:
    """Return the parameter types and the return type of the mapped function."""
    return (VECTOR, VECTOR, Type("real", 1), Type("int", 1)), VECTOR


@higher_order_builtin(
    "map_rect", "vector, vector[], real[][], int[][] -> vector", _infer_map_rect_callback_types
)
def _map_rect(
    builder: IrBuilder, callback: FunctionInliner, shared_parameters: Value, *job_arrays: Value
) -> Value:
    """Inline `callback` in a loop over the jobs, and concatenate the resulting vectors."""
    shared_parameters, job_count = materialize_value(builder, shared_parameters), job_arrays[0].shape[0]
    for job_array in job_arrays[1:]:
        job_count = require_same_size(builder, "the jobs of map_rect", job_count, job_array.shape[0])

    def inline_job(job_index: Expr) -> Value:
        return callback(shared_parameters, *(job_array.get_subvalue(job_index) for job_array in job_arrays))

    with builder.capture_statements() as sizing_statements:
        element_count = builder.declare_scalar(0)
        with builder.emit_loop(job_count) as job_index:
            size = inline_job(job_index).shape[0]
            builder.emit_accumulate(element_count, size)
    if not size.is_constant:  # The jobs then run twice: the first pass only computes the size of the result.
        builder.emit(*sizing_statements)
    result = allocate_variable(
        builder, VECTOR, [job_count * size if size.is_constant else make_load(element_count)]
    )
    offset = builder.declare_scalar(ZERO)
    with builder.emit_loop(job_count) as job_index:
        job_result = inline_job(job_index)
        start = job_index * size if size.is_constant else make_load(offset)
        with builder.emit_loop(job_result.shape[0]) as i:
            builder.emit_store(result.buffer, job_result.at(i), start + i)
        builder.emit_accumulate(offset, job_result.shape[0])
    return result.value
