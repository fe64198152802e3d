"""Evaluation of a right-hand side at two points at once, with a common decision at each switch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from ...ir.buffers import Buffer
from ...ir.builder import IrBuilder
from ...ir.expressions import Expr, LoadExpr, make_load, select, to_bool
from ...ir.opcodes import Opcode
from ...ir.rewriting import make_rewriter, rebuild_node
from ...ir.statements import CheckStmt, DeclareStmt, Stmt, StoreStmt, WhileStmt
from .chords import NO_DEVIATION, Chord, bound_deviation
from .switches import SwitchAnalysis


class SwitchObserver(Protocol):
    """Emits the code that runs at each switch whose operands vary."""

    needs_deviations: bool

    def resolve_switch(self, switch: Expr, operands: Sequence[Chord]) -> Expr:
        """Return the value that `switch` takes at both points."""

    def observe_transition(self, argument: Chord, *, selects_formula: bool) -> None:
        """Handle a function of time at whose zero a smooth function may change fast, or change formula."""

    def observe_exponential(self, operands: Sequence[Chord]) -> None:
        """Handle the operands of an exponential function, or a power, of the time alone."""


class ChordEvaluator:
    """Emits `analysis.body` for the start point, with the values at the end point in additional buffers.

    `end_inputs` maps each input buffer to the buffer with its values at the end point. If `is_state_fixed`,
    only functions of the time alone vary. The copy has no side effects: it does not print, and keeps only the
    checks that may be needed to end a `while` loop. `input_deviations` maps each input that is not linear
    between the points to the buffer with its deviations.
    """

    def __init__(
        self,
        builder: IrBuilder,
        analysis: SwitchAnalysis,
        end_inputs: Mapping[Buffer, Buffer],
        observer: SwitchObserver,
        *,
        is_state_fixed: bool = False,
        input_deviations: Mapping[Buffer, Buffer] | None = None,
    ) -> None:
        self._builder, self._analysis, self._observer = builder, analysis, observer
        self._is_state_fixed = is_state_fixed
        self._varying = analysis.time_buffers if is_state_fixed else analysis.varying_buffers
        self._end_buffers = dict(end_inputs)
        self._deviation_buffers = dict(input_deviations or {})
        self._clear_caches()
        builder.emit(*self._transform_block(analysis.body, is_in_while=False))
        self._clear_caches()

    def _clear_caches(self) -> None:
        """Forget the rewritten expressions, which are valid only until the next statement."""
        self._rewrite_start = make_rewriter(self._visit_node)
        self._chords: dict[Expr, Chord] = {}

    def _visit_node(self, node: Expr) -> Expr | None:
        """Pass `node` to the observer if it is a varying switch or a transition. A rule for a rewriter."""
        analysis = self._analysis
        if self._varying.isdisjoint(node.reads):
            return node
        if analysis.is_switch(node):
            is_varying = (
                analysis.is_function_of_time(node.args)
                if self._is_state_fixed
                else analysis.depends_on(node.args, self._varying)
            )
            if is_varying:
                return self._observer.resolve_switch(node, [self.get_chord(operand) for operand in node.args])
        elif self._is_state_fixed:
            is_comparison = node.dtype != "real"
            for argument in analysis.get_transition_arguments(node):
                self._observer.observe_transition(self.get_chord(argument), selects_formula=is_comparison)
            if analysis.is_exponential_in_time(node):
                self._observer.observe_exponential([self.get_chord(operand) for operand in node.args])
        return None

    def get_chord(self, node: Expr) -> Chord:
        """Return the values of the real `node` at both points, and its deviation if the observer needs it."""
        if node not in self._chords:
            start = self._rewrite_start(node)
            is_varying = self._analysis.depends_on([node], self._varying)
            self._chords[node] = self._build_chord(node, start) if is_varying else Chord(start, start)
        return self._chords[node]

    def _build_chord(self, node: Expr, start: Expr) -> Chord:
        """Return the chord of the varying `node`, whose value at the start point is `start`."""
        if isinstance(node, LoadExpr):
            index, deviations = self._rewrite_start(node.index), self._deviation_buffers.get(node.buffer)
            end = make_load(self._end_buffers[node.buffer], index)
            return Chord(start, end, make_load(deviations, index) if deviations else NO_DEVIATION)
        if node.opcode is Opcode.SELECT:
            condition = self._rewrite_start(node.args[0])
            if_true, if_false = map(self.get_chord, node.args[1:])
            end = select(condition, if_true.end, if_false.end)
            return Chord(start, end, select(condition, if_true.deviation, if_false.deviation))
        operands = [self.get_chord(argument) for argument in node.args]
        end = rebuild_node(node, [operand.end for operand in operands])
        if not self._observer.needs_deviations:
            return Chord(start, end)
        return Chord(start, end, bound_deviation(node, operands, start, end))

    def _transform_block(self, body: Sequence[Stmt], is_in_while: bool) -> list[Stmt]:
        with self._builder.capture_statements() as result:
            for statement in body:
                self._clear_caches()
                self._transform_statement(statement, is_in_while)
        return result

    def _transform_statement(self, statement: Stmt, is_in_while: bool) -> None:
        """Emit `statement`, after the observer's code for its switches and the updates of the end point."""
        builder = self._builder
        match statement:
            case CheckStmt():
                if is_in_while:
                    builder.emit(statement)
                return
            case StoreStmt(buffer=buffer) if not buffer.is_local:
                return
            case WhileStmt():
                should_continue = builder.declare_scalar(self._rewrite_start(statement.condition), "int")
                with builder.emit_while(to_bool(make_load(should_continue))):
                    builder.emit(*self._transform_block(statement.body, is_in_while=True))
                    self._clear_caches()
                    builder.emit_store(should_continue, self._rewrite_start(statement.condition))
                return
        rewritten = statement.map_expressions(self._rewrite_start)
        if isinstance(rewritten, DeclareStmt) and rewritten.buffer in self._varying:
            self._declare_end_point(rewritten)
        elif isinstance(statement, StoreStmt) and statement.buffer in self._varying:
            chord, index = self.get_chord(statement.value), self._rewrite_start(statement.index)
            # The deviation reads the old values at both points, and the end value the old start values.
            for buffers, value in (
                (self._deviation_buffers, chord.deviation),
                (self._end_buffers, chord.end),
            ):
                if buffer_copy := buffers.get(statement.buffer):
                    builder.emit(replace(statement, buffer=buffer_copy, index=index, value=value))
        builder.emit(rewritten.map_bodies(lambda nested: self._transform_block(nested, is_in_while)))

    def _declare_end_point(self, declaration: DeclareStmt) -> None:
        """Declare the end values and the deviations of the declared buffer."""
        buffer = declaration.buffer
        self._builder.emit(replace(declaration, buffer=self._end_buffers.setdefault(buffer, replace(buffer))))
        if self._observer.needs_deviations:
            deviations = self._deviation_buffers.setdefault(buffer, replace(buffer))
            self._builder.emit(replace(declaration, buffer=deviations))
