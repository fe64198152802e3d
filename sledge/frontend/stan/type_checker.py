"""The type checker: semantic analysis of statements, program blocks and function definitions."""

from collections.abc import Sequence

from . import ast
from .ast import BlockName, Call, Declaration, Expression, Function, Program, Statement
from .errors import CompileError, report_compile_errors
from .expression_checker import ExpressionChecker
from .overloads import OverloadResolver
from .parser import parse_program
from .scope import DATA_BLOCKS, SymbolTable, VariableSymbol
from .types import INT, REAL, VOID, Library, Type


def check_program(source: str, library: Library) -> Program:
    """Parse and type-check the Stan program `source`. Raise InvalidJobError for the first error."""
    program = parse_program(source)
    check_types(program, library)
    return program


def check_types(program: Program, library: Library) -> None:
    """Resolve the names and overloads in `program`, and set the type of every expression, in place."""
    with report_compile_errors(program.source):
        _ProgramChecker(OverloadResolver(program.functions, library)).check_blocks(program)


class _ProgramChecker:
    """Checks one program, block by block, in a single symbol table."""

    def __init__(self, resolver: OverloadResolver) -> None:
        self._resolver = resolver
        self._scope = SymbolTable()
        self._expression_checker = ExpressionChecker(self._scope, resolver)
        self._loop_depth = 0

    def check_blocks(self, program: Program) -> None:
        for function in program.functions:
            self._check_function(function)
        self._check_block("data", program.data)
        self._check_block("transformed data", program.transformed_data)
        self._check_block("parameters", program.parameters)
        self._check_block("transformed parameters", program.transformed_parameters)
        with self._scope.enter_scope():
            self._check_block("model", program.model)
        self._check_block("generated quantities", program.generated_quantities)

    def _check_function(self, function: Function) -> None:
        """Check the body of `function`, and that a non-void one returns on every path."""
        self._scope.function = function
        with self._scope.enter_scope():
            for name, type in function.parameters:
                is_data = name in function.data_parameters
                self._scope.declare_variable(
                    name, VariableSymbol(function.location, type, "functions", "function argument", is_data)
                )
            self._check_statement(function.body)
        self._scope.function = None
        if function.return_type != VOID and _can_fall_through(function.body):
            raise CompileError(
                function.location, f"'{function.name}' can reach its end without returning a value"
            )

    def _check_block(self, name: BlockName, statements: Sequence[Statement]) -> None:
        self._scope.block = name
        for statement in statements:
            if isinstance(statement, Declaration):
                self._check_declaration(statement, is_local=name == "model")
            else:
                self._check_statement(statement)

    def _check_statement(self, statement: Statement) -> None:
        checker = self._expression_checker
        match statement:
            case Declaration():
                self._check_declaration(statement, is_local=True)
            case ast.Assignment():
                self._check_assignment(statement)
            case ast.Tilde():
                self._check_tilde(statement)
            case ast.TargetIncrement():
                self._require_target_access(statement, "target +=")
                checker.check_expression(statement.value)
            case ast.Block():
                with self._scope.enter_scope():
                    for inner in statement.statements:
                        self._check_statement(inner)
            case ast.If():
                checker.check_condition(statement.condition)
                for branch in filter(None, (statement.if_true, statement.if_false)):
                    self._check_statement(branch)
            case ast.For() | ast.ForEach() | ast.While():
                self._check_loop(statement)
            case ast.Break() | ast.Continue():
                if not self._loop_depth:
                    raise CompileError(
                        statement.location, "'break' and 'continue' are allowed only inside a loop"
                    )
            case ast.Return():
                self._check_return(statement)
            case ast.CallStatement(call=call):
                if checker.check_expression(call, allow_void=True) != VOID:
                    raise CompileError(call.location, f"the result of '{call.name}' is not used")
            case ast.MessageStatement():
                for part in statement.parts:
                    if isinstance(part, Expression):
                        checker.check_expression(part)

    def _check_declaration(self, declaration: Declaration, *, is_local: bool) -> None:
        """Check the sizes, constraints and initial value of `declaration`, then add it to the scope."""
        block, name = self._scope.block, declaration.name
        for size in declaration.sizes:
            self._expression_checker.check_int(size, "a size")
            if not is_local:
                self._require_fixed_size(size)
        if not is_local and block == "transformed parameters" and declaration.type.base == "int":
            raise CompileError(
                declaration.location, "a transformed parameter cannot be an int; declare it inside '{ }'"
            )
        self._check_constraints(declaration, is_local=is_local)
        if declaration.value:
            self._expression_checker.check_expression(declaration.value)
            _require_assignable(declaration.type, declaration.value, f"'{declaration.display_name}'")
        self._scope.declare_variable(name, VariableSymbol(declaration.location, declaration.type, block))

    def _require_fixed_size(self, size: Expression) -> None:
        """Raise CompileError if `size` uses a random function or a variable from outside the data blocks."""
        for node in ast.walk_postorder(size):
            is_random = isinstance(node, Call) and node.name.endswith("_rng")
            is_non_data = (
                isinstance(node, ast.Name) and self._scope.resolve_name(node).block not in DATA_BLOCKS
            )
            if is_random or is_non_data:
                raise CompileError(node.location, "the sizes of a block's variables can depend only on data")

    def _check_constraints(self, declaration: Declaration, *, is_local: bool) -> None:
        """Check the types of the bounds, offset and multiplier. A local variable can have no constraint."""
        constraints = (declaration.lower, declaration.upper, declaration.offset, declaration.multiplier)
        if is_local and (declaration.structure or any(constraints)):
            detail = f"'{declaration.name}' is a local variable, so it cannot have constraints"
            raise CompileError(declaration.location, detail)
        declared_type = declaration.type
        allowed_types = dict.fromkeys(
            [INT if declared_type.base == "int" else REAL, Type(declared_type.base), declared_type]
        )
        for constraint in filter(None, constraints):
            actual_type = self._expression_checker.check_expression(constraint)
            if not any(type.accepts(actual_type) for type in allowed_types):
                choices = " or ".join(map(str, allowed_types))
                detail = f"a constraint on '{declaration.name}' must be {choices}, not {actual_type}"
                raise CompileError(constraint.location, detail)

    def _check_assignment(self, assignment: ast.Assignment) -> None:
        """Check that the destination is a variable of the current block, and that it accepts the value's
        type.
        """
        variable = ast.get_base_variable(assignment.destination)
        assert variable is not None
        name = variable.name
        if name == "jacobian" and name not in self._scope:
            self._check_jacobian_increment(assignment)
            return
        symbol = self._scope.resolve_name(variable)
        if symbol.role != "variable":
            raise CompileError(variable.location, f"'{name}' is a {symbol.role} and cannot be assigned")
        if symbol.block != self._scope.block:
            detail = f"'{name}' belongs to the '{symbol.block}' block and cannot be assigned here"
            raise CompileError(variable.location, detail)
        destination = self._expression_checker.check_expression(assignment.destination)
        self._expression_checker.check_expression(assignment.value)
        prefix = "" if assignment.destination is variable else "this part of "
        _require_assignable(destination, assignment.value, f"{prefix}'{variable.display_name}'")

    def _check_jacobian_increment(self, assignment: ast.Assignment) -> None:
        """Rewrite `jacobian += term`, which parses as an assignment, and check that it is allowed here."""
        match assignment.value:
            case Call(symbol="+", arguments=[ast.Name() as variable, term]) if (
                variable is assignment.destination
            ):
                assignment.value, assignment.to_jacobian = term, True
            case _:
                raise CompileError(
                    assignment.location, "'jacobian' is not a variable; add to it with 'jacobian +='"
                )
        if self._scope.block != "transformed parameters" and not self._scope.is_in_function("_jacobian"):
            contexts = "transformed parameters and functions whose names end in '_jacobian'"
            raise CompileError(assignment.location, f"'jacobian +=' is allowed only in {contexts}")
        self._expression_checker.check_expression(assignment.value)

    def _require_target_access(self, statement: Statement, operator: str) -> None:
        """Raise CompileError unless the current block or function may add to the target with `operator`."""
        if self._scope.block != "model" and not self._scope.is_in_function("_lp"):
            detail = f"'{operator}' is allowed only in the model block and functions whose names end in '_lp'"
            raise CompileError(statement.location, detail)

    def _check_tilde(self, tilde: ast.Tilde) -> None:
        """Resolve the density of a `~` statement, and the `_lcdf` or `_lccdf` that its truncation needs."""
        self._require_target_access(tilde, "~")
        density = tilde.density
        distribution, density.name = density.name, self._resolver.resolve_density_name(density)
        self._expression_checker.check_expression(density)
        bound_type = INT if density.name.endswith("_lpmf") else REAL
        for bound in filter(None, (tilde.lower, tilde.upper)):
            if not bound_type.accepts(self._expression_checker.check_expression(bound)):
                detail = f"a truncation bound of '{distribution}' must be {bound_type}, not {bound.type}"
                raise CompileError(bound.location, detail)
        if last_bound := tilde.upper or tilde.lower:
            name = distribution + ("_lcdf" if tilde.upper else "_lccdf")
            if name not in self._resolver:
                raise CompileError(
                    density.location, f"truncating '{distribution}' needs '{name}', which is not available"
                )
            tail = Call(density.location, name, [last_bound, *density.arguments[1:]])
            self._resolver.resolve_call(tail)
            tilde.tail_definition = tail.definition

    def _check_loop(self, loop: ast.For | ast.ForEach | ast.While) -> None:
        block = self._scope.block
        with self._scope.enter_scope():
            if isinstance(loop, ast.While):
                self._expression_checker.check_condition(loop.condition)
            elif isinstance(loop, ast.For):
                self._expression_checker.check_int(loop.start, "the start of a loop")
                self._expression_checker.check_int(loop.stop, "the end of a loop")
                self._scope.declare_variable(
                    loop.name, VariableSymbol(loop.location, INT, block, "loop variable")
                )
            else:
                item_type, is_data = (
                    self._infer_item_type(loop.container),
                    self._scope.is_data(loop.container),
                )
                self._scope.declare_variable(
                    loop.name, VariableSymbol(loop.location, item_type, block, "loop variable", is_data)
                )
            self._loop_depth += 1
            self._check_statement(loop.body)
            self._loop_depth -= 1

    def _infer_item_type(self, container: Expression) -> Type:
        """Type-check the `container` of a foreach loop, and return the type of the loop variable."""
        type = self._expression_checker.check_expression(container)
        if not type.rank:
            raise CompileError(
                container.location, f"a loop iterates over a range such as '1:N' or a container, not {type}"
            )
        return Type(type.base, type.array_rank - 1) if type.array_rank else REAL

    def _check_return(self, statement: ast.Return) -> None:
        function = self._scope.function
        if function is None:
            raise CompileError(statement.location, "'return' is allowed only inside a function")
        actual_type = self._expression_checker.check_expression(statement.value) if statement.value else VOID
        if not function.return_type.accepts(actual_type):
            raise CompileError(
                statement.location, f"'{function.name}' must return {function.return_type}, not {actual_type}"
            )


def _require_assignable(destination: Type, value: Expression, description: str) -> None:
    """Raise CompileError unless `destination` accepts the typed `value`.

    `description` names the destination.
    """
    if destination.accepts(value.type):
        return
    hint = ""
    if {destination.base, value.type.base} == {"vector", "row_vector"}:
        hint = "; transpose it with '"
    elif destination.base in ("vector", "row_vector") and destination.rank == value.type.rank == 1:
        hint = f"; convert it with to_{destination.base}()"
    raise CompileError(
        value.location, f"{description} has type {destination} and cannot be assigned {value.type}{hint}"
    )


def _can_fall_through(statement: Statement) -> bool:
    """Return whether control can reach the end of `statement` without `return`, `reject` or `fatal_error`."""
    match statement:
        case ast.Return() | ast.MessageStatement(keyword="reject" | "fatal_error"):
            return False
        case ast.Block():
            return all(map(_can_fall_through, statement.statements))
        case ast.If(if_false=Statement() as if_false):
            return _can_fall_through(statement.if_true) or _can_fall_through(if_false)
        case ast.While(condition=ast.Number(value=value)) if value:
            return _contains_break(statement.body)
    return True


def _contains_break(statement: ast.Node) -> bool:
    """Return whether `statement` contains a `break` that exits the enclosing loop."""
    if isinstance(statement, ast.Block | ast.If):
        return any(map(_contains_break, ast.get_children(statement)))
    return isinstance(statement, ast.Break)
