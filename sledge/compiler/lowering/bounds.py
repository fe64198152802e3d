"""Elementwise constraints (lower, upper, offset, multiplier): their transforms, inverses and checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sledge.frontend.stan import ast

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, as_expr, select, to_real
from ..ir.values import Value, materialize_value, require_same_shape
from ..stdlib import formulas as f
from .expressions import ExpressionLowering

_DEFAULT_BOUNDS = (-math.inf, math.inf, 0.0, 1.0)


@dataclass(frozen=True)
class ElementBounds:
    """The bounds and the affine transform of one element. An absent bound is infinite."""

    lower: Expr
    upper: Expr
    offset: Expr
    multiplier: Expr

    def _select_by_bounds(self, if_unbounded: Expr, if_lower: Expr, if_upper: Expr, if_both: Expr) -> Expr:
        """Select the argument that corresponds to which of the two bounds are finite."""
        has_lower, has_upper = self.lower > -math.inf, self.upper < math.inf
        return select(
            has_lower, select(has_upper, if_both, if_lower), select(has_upper, if_upper, if_unbounded)
        )

    def _constrain_to_interval(self, unconstrained: Expr) -> Expr:
        """Map `unconstrained` to the interval between the two bounds.

        Measuring from the lower bound can overshoot the upper one, or round away the distance to an upper
        bound near 0. For such bounds, the upper half of the interval is measured from the upper bound.
        """
        lower, upper, width = self.lower, self.upper, self.upper - self.lower
        is_lossy = ~lower.equals(0) & ((lower + width > upper) | (4 * f.fabs(upper) < width))
        is_from_upper = is_lossy & (unconstrained > 0)
        distance = width * f.inv_logit(select(is_from_upper, -unconstrained, unconstrained))
        return select(is_from_upper, upper - distance, lower + distance)

    def constrain_element(self, builder: IrBuilder, name: str, unconstrained: Expr) -> tuple[Expr, Expr]:
        """Return the constrained value of `unconstrained`, and the log Jacobian of the transform.

        Emit checks that the bounds are ordered and the multiplier is positive. Their messages refer to the
        variable as `name`.
        """
        lower, upper, scale = self.lower, self.upper, self.multiplier
        builder.reject_unless(
            lower < upper, f"the lower bound {{}} of {name} is not below its upper bound {{}}", lower, upper
        )
        builder.reject_unless(
            scale > 0, f"the scale (multiplier) of {name} is {{}}, but must be positive", scale
        )
        value = self._select_by_bounds(
            self.offset + scale * unconstrained,
            lower + f.exp(unconstrained),
            upper - f.exp(unconstrained),
            self._constrain_to_interval(unconstrained),
        )
        interval_log_jacobian = (
            f.log(upper - lower) + f.log_inv_logit(unconstrained) + f.log1m_inv_logit(unconstrained)
        )
        return value, self._select_by_bounds(
            f.log(scale), unconstrained, unconstrained, interval_log_jacobian
        )

    def unconstrain_element(self, x: Expr) -> Expr:
        """Return the unconstrained coordinate of the constrained value `x`."""
        log_lower_distance, log_upper_distance = f.log(x - self.lower), f.log(self.upper - x)
        return self._select_by_bounds(
            (x - self.offset) / self.multiplier,
            log_lower_distance,
            log_upper_distance,
            log_lower_distance - log_upper_distance,
        )


class DeclaredBounds:
    """The lowered bounds, offset and multiplier of a declaration: scalars, or containers of its shape."""

    def __init__(
        self, expressions: ExpressionLowering, declaration: ast.Declaration, shape: Sequence[Expr]
    ) -> None:
        self._builder, self._declaration = expressions.builder, declaration
        nodes = declaration.lower, declaration.upper, declaration.offset, declaration.multiplier
        self._values: list[Value | None] = [
            materialize_value(self._builder, expressions.lower_value(node)) if node else None
            for node in nodes
        ]
        for value in self._values:
            if value and value.shape:
                require_same_shape(
                    self._builder, f"the bounds of {declaration.name}", tuple(shape), value.shape
                )

    @property
    def has_bounds(self) -> bool:
        """Whether the declaration has a bound, an offset or a multiplier."""
        return any(self._values)

    def get_element_bounds(self, *index: Expr) -> ElementBounds:
        """Return the bounds of the element at `index`, with defaults for those that are not declared."""
        pairs = zip(self._values, _DEFAULT_BOUNDS, strict=True)
        return ElementBounds(
            *(
                to_real(value.at(*index[: len(value.shape)])) if value else as_expr(default)
                for value, default in pairs
            )
        )

    def check_element(self, x: Expr, *index: Expr) -> None:
        """Emit checks that reject unless `x`, the element at `index`, is within its declared bounds."""
        bounds, name = self.get_element_bounds(*index), self._declaration.name
        reported_indices = [axis_index + 1 for axis_index in index[:4]]
        placeholders = ", ".join(["{}"] * len(reported_indices) + ["..."] * len(index[4:5]))
        element_name = f"{name}[{placeholders}]" if index else name
        if self._declaration.lower:
            self._builder.reject_unless(
                x >= bounds.lower,
                f"{element_name} is {{}}, but must be at least {{}}",
                *reported_indices,
                x,
                bounds.lower,
            )
        if self._declaration.upper:
            self._builder.reject_unless(
                x <= bounds.upper,
                f"{element_name} is {{}}, but must be at most {{}}",
                *reported_indices,
                x,
                bounds.upper,
            )
