"""Forward-mode differentiation inside an emitted loop, which unlike reverse mode needs no tape."""

from dataclasses import dataclass

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, Operand, make_load


@dataclass(frozen=True)
class Dual:
    """A value with its derivative in each of several directions. It must be the left operand."""

    value: Expr
    tangents: tuple[Expr, ...]

    def __add__(self, other: Dual | Operand) -> Dual:
        if not isinstance(other, Dual):
            return Dual(self.value + other, self.tangents)
        pairs = zip(self.tangents, other.tangents, strict=True)
        return Dual(self.value + other.value, tuple(left + right for left, right in pairs))

    def __neg__(self) -> Dual:
        return self * -1.0

    def __sub__(self, other: Dual | Operand) -> Dual:
        return self + -other

    def __mul__(self, other: Dual | Operand) -> Dual:
        if not isinstance(other, Dual):
            return Dual(self.value * other, tuple(tangent * other for tangent in self.tangents))
        pairs = zip(self.tangents, other.tangents, strict=True)
        return Dual(
            self.value * other.value, tuple(left * other.value + self.value * right for left, right in pairs)
        )

    def invert(self) -> Dual:
        """Return the reciprocal."""
        reciprocal = 1 / self.value
        return Dual(reciprocal, tuple(-(tangent * reciprocal * reciprocal) for tangent in self.tangents))


class DualVariables:
    """Mutable scalars that hold duals, and that are all assigned at once."""

    def __init__(self, builder: IrBuilder, *initial_values: Dual) -> None:
        self._builder = builder
        self._buffers = [
            [builder.declare_scalar(component, "real") for component in (dual.value, *dual.tangents)]
            for dual in initial_values
        ]

    def load_values(self) -> list[Dual]:
        return [Dual(make_load(value), tuple(map(make_load, tangents))) for value, *tangents in self._buffers]

    def store_values(self, *values: Dual) -> None:
        """Assign `values`, which may read the old values of these variables."""
        components = [
            self._builder.emit_temporary(component)
            for dual in values
            for component in (dual.value, *dual.tangents)
        ]
        buffers = (buffer for dual_buffers in self._buffers for buffer in dual_buffers)
        for buffer, component in zip(buffers, components, strict=True):
            self._builder.emit_store(buffer, component)
