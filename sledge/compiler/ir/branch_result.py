"""The merge of values from alternative branches, which plays the role of a phi node in SSA form."""

from sledge.frontend.stan.types import Type

from .buffers import Buffer, make_scalar_buffer
from .builder import IrBuilder
from .expressions import make_load
from .statements import DeclareStmt, ResizeStmt
from .values import BufferVariable, Shape, Value, check_shape, fill_variable, get_dtype, make_scalar


class BranchResult:
    """A value that one of several branches supplies, such as a function's return value.

    Create it before the branches, call `assign_value` in each, and call `load_value` after them.
    """

    def __init__(self, builder: IrBuilder, stan_type: Type) -> None:
        self._builder, self._type = builder, stan_type
        dtype = get_dtype(stan_type)
        self._buffer = Buffer(dtype) if stan_type.rank else make_scalar_buffer(dtype)
        builder.emit(DeclareStmt(self._buffer))
        self._size_buffers = [builder.declare_scalar(0) for _ in range(stan_type.rank)]
        self._branch_shapes: list[Shape] = []

    def assign_value(self, value: Value) -> None:
        """Emit a copy of `value`, and of its shape, as the result of the current branch."""
        builder = self._builder
        variable = BufferVariable(self._type, check_shape(builder, value.shape, "a result"), self._buffer)
        self._branch_shapes.append(variable.shape)
        for size_buffer, size in zip(self._size_buffers, variable.shape, strict=True):
            builder.emit_store(size_buffer, size)
        if variable.shape:
            builder.emit(ResizeStmt(self._buffer, variable.value.size))
        fill_variable(builder, variable, value.at)

    def load_value(self) -> Value:
        """Return the merged value. A size is constant if all branches assigned the same constant."""
        shape = []
        for axis, size_buffer in enumerate(self._size_buffers):
            sizes = {branch_shape[axis] for branch_shape in self._branch_shapes}
            size = sizes.pop() if len(sizes) == 1 else make_load(size_buffer)
            shape.append(size if size.is_constant else self._builder.emit_temporary(make_load(size_buffer)))
        result = BufferVariable(self._type, tuple(shape), self._buffer).value
        if result.size.is_constant:
            self._buffer.capacity = result.size.constant_int
        return result if shape else make_scalar(result.at())
