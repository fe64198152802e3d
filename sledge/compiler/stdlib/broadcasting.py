"""Broadcasting for multivariate distributions, which accept an array of vectors in place of a vector."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sledge.frontend.stan.types import Type

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, as_expr
from ..ir.values import Value, materialize_value, require_same_size
from .views import WriteOnceContainer


class BroadcastArguments:
    """The arguments of a vectorized call, broadcast over a batch axis.

    `ranks` has the unbatched rank of each argument: 0 for a scalar and 1 for a vector. The first axis of an
    argument of higher rank is the batch axis. The other arguments are computed once and shared by the whole
    batch.
    """

    def __init__(
        self, builder: IrBuilder, name: str, arguments: Sequence[Value], ranks: Sequence[int]
    ) -> None:
        self._builder = builder
        self._arguments = [
            (argument, True) if len(argument.shape) > rank else (materialize_value(builder, argument), False)
            for argument, rank in zip(arguments, ranks, strict=True)
        ]
        batch_sizes = [argument.shape[0] for argument, is_batched in self._arguments if is_batched]
        self._has_batch_axis = bool(batch_sizes)
        self.batch_size = batch_sizes[0] if batch_sizes else as_expr(1)
        for batch_size in batch_sizes[1:]:
            self.batch_size = require_same_size(builder, name, self.batch_size, batch_size)

    def _get_arguments_at(self, index: Expr) -> list[Value]:
        return [
            argument.get_subvalue(index) if is_batched else argument
            for argument, is_batched in self._arguments
        ]

    def emit_sum(self, term: Callable[..., Expr]) -> Expr:
        """Emit the sum over the batch of `term`, which receives the unbatched arguments."""
        return self._builder.emit_sum(self.batch_size, lambda index: term(*self._get_arguments_at(index)))

    def emit_draws(self, stan_type: Type, sizes: Sequence[Expr], draw: Callable[..., Value]) -> Value:
        """Call `draw` for each batch index, with a result of `stan_type` and `sizes`.

        Return an array of the draws, or the single draw if no argument is batched.
        """
        result = WriteOnceContainer(self._builder, replace(stan_type, array_rank=1), self.batch_size, *sizes)
        with self._builder.emit_loop(self.batch_size) as index:
            result.set_slice(draw(*self._get_arguments_at(index)), index)
        return result.value if self._has_batch_axis else result.value.get_subvalue(as_expr(0))


def make_vector_rng_type_rule(argument_index: int) -> Callable[[Sequence[Type]], Type]:
    """Return a rule giving a vector, or an array of vectors if argument `argument_index` is an array."""
    return lambda argument_types: Type("vector", argument_types[argument_index].array_rank)
