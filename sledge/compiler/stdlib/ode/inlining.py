"""An inlined copy of a right-hand side that reads two points, for the code that handles events."""

from dataclasses import dataclass

from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, make_load
from ...ir.values import Value, copy_value, make_vector
from .sensitivities import RightHandSide
from .switches import SwitchAnalysis


@dataclass(frozen=True)
class Point:
    """A time, and the vector of the state variables."""

    time: Expr
    variables: Value


class InlinedRightHandSide:
    """Emits copies of the points `start` and `end`, and analyzes `right_hand_side` at `start`.

    The statements of the call are in `analysis`, and are not emitted.
    """

    def __init__(self, builder: IrBuilder, right_hand_side: RightHandSide, start: Point, end: Point) -> None:
        self.variable_count = start.variables.size
        self.time = builder.declare_scalar(start.time)
        self.state = copy_value(builder, start.variables).buffer
        self.end_inputs: dict[Buffer, Buffer] = {
            self.time: builder.declare_scalar(end.time),
            self.state: copy_value(builder, end.variables).buffer,
        }
        """Maps `time` and `state` to the buffers with their values at `end`."""
        branch_operands: set[Expr] = set()
        outer_operands, builder.branch_operands = builder.branch_operands, branch_operands
        with builder.capture_statements() as body:
            variables = make_vector(self.variable_count, lambda i: make_load(self.state, i), is_view=True)
            self.derivatives = copy_value(builder, right_hand_side(make_load(self.time), variables)).buffer
        builder.branch_operands = outer_operands
        self.analysis = SwitchAnalysis(body, self.time, self.state, branch_operands)
