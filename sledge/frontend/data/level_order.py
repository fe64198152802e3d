"""Finds where a Stan program depends on the order in which the labels of a text column are numbered.

The analysis is type inference by unification. Each axis of a container, and each int that may be an index,
has a *domain*: the set of positions that it ranges over. Indexing, assignment and element-wise operations
unify domains. A construct that tells positions apart, such as `a[t - 1]` or `ordered[J]`, marks a domain as
ordered. The program depends on a column's order if the domain of the column's values is marked.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sledge.frontend.stan import ast
from sledge.frontend.stan.types import Library

from .order_domains import IndexDomain, OrderUse
from .order_expressions import ExpressionOrderAnalysis, OrderScope, OrderValue, collect_counters, make_value
from .order_patterns import OrderPatterns, find_carried_variable, get_indices, get_last_statement

_MAX_DEPTH = 100
_MAX_VISITED_STATEMENTS = 20_000
"""Beyond either limit, calls of user-defined functions are not followed, as their inlining is exponential."""


def find_order_uses(
    program: ast.Program, library: Library, columns: Collection[str], listed_names: Collection[str]
) -> dict[str, OrderUse]:
    """Return, for each of the text `columns` whose order `program` depends on, a construct that does.

    `listed_names` are the data variables whose elements were listed in an order that matters.
    """
    patterns = OrderPatterns(program)
    analysis = _OrderAnalysis(library, patterns)
    scope: OrderScope = {}
    for declaration in program.data:
        analysis.visit_statement(declaration, scope)
        name, value, location = declaration.name, scope[declaration.name], declaration.location
        value.is_code = name in columns
        if name in listed_names:
            analysis.graph.mark(value.axes, location, f"'{name}' lists a value for each level by position")
        if declaration.type.base == "int" and not value.is_code and name not in patterns.size_names:
            analysis.graph.mark([value.domain], location, f"'{name}' refers to the levels by number")
    for block in ast.BLOCK_NAMES[2:]:
        for statement in getattr(program, block.replace(" ", "_")):
            analysis.visit_statement(statement, scope)
    uses = analysis.graph.resolve_uses([scope[name].domain for name in columns])
    return {name: use for name, use in zip(columns, uses, strict=True) if use}


class _OrderAnalysis(ExpressionOrderAnalysis):
    """Visits statements in program order, and each user-defined function once for each of its calls."""

    def __init__(self, library: Library, patterns: OrderPatterns) -> None:
        super().__init__(library, patterns)
        self._results: dict[ast.Function, OrderValue] = {}
        """The return value of each function on the call stack."""
        self._counters: list[IndexDomain] = []
        """The domain of the variable of each enclosing loop."""
        self._triangles: list[frozenset[IndexDomain]] = []
        """For each enclosing loop or branch, the counters that it orders, as `for (j in 1:i)` does."""
        self._depth = 0
        self._visited_count = 0

    def visit_statement(self, statement: ast.Statement, scope: OrderScope) -> None:
        """Analyze `statement`, and add the variables that it declares to `scope`."""
        self._depth += 1
        self._visited_count += 1
        match statement:
            case ast.Declaration():
                self._visit_declaration(statement, scope)
            case ast.Assignment(to_jacobian=False, destination=destination, value=source):
                variable, target = ast.get_base_variable(destination), self._evaluate(destination, scope)
                assert variable
                self._copy_value(target, self._evaluate(source, scope), source.location, destination.type)
                scope[variable.name].is_code |= target.is_code
                scope[variable.name].counters |= target.counters
                self._mark_triangular_write(statement, variable.name, scope)
                self._mark_fixed_write(statement, variable.name, scope)
            case ast.If(condition=condition):
                value = self._evaluate(condition, scope)
                self._use_as_number(condition.location, [value])
                self._triangles.append(value.counters)
                for child in ast.get_children(statement):
                    if isinstance(child, ast.Statement):
                        self.visit_statement(child, scope)
                self._triangles.pop()
                if self._triangles and isinstance(
                    get_last_statement(statement.if_true), ast.Continue | ast.Break
                ):
                    self._triangles[-1] |= value.counters
            case ast.Return(value=ast.Expression() as source):
                function, result = next(reversed(self._results.items()))
                self._copy_value(result, self._evaluate(source, scope), source.location, function.return_type)
            case ast.For():
                self._visit_for(statement, scope)
            case ast.ForEach(name=name, container=container, body=body):
                value = self._evaluate(container, scope)
                scope[name] = replace(value, axes=value.axes[1:] if container.type.array_rank else ())
                self.visit_statement(body, scope)
            case ast.MessageStatement():
                pass
            case _:
                for child in ast.get_children(statement):
                    if isinstance(child, ast.Statement):
                        self.visit_statement(child, scope)
                    elif isinstance(child, ast.Expression):
                        self._use_as_number(child.location, [self._evaluate(child, scope)])
        self._depth -= 1

    def _visit_declaration(self, declaration: ast.Declaration, scope: OrderScope) -> None:
        sizes = [self._evaluate(size, scope) for size in declaration.sizes]
        self._use_as_number(declaration.location, sizes)
        variable = replace(make_value(0), axes=tuple(size.extent for size in sizes))
        variable.enclosing_counters = frozenset(self._counters)
        for expression in (declaration.lower, declaration.upper, declaration.offset, declaration.multiplier):
            if expression:
                bound = self._evaluate(expression, scope)
                self._use_as_number(expression.location, [bound])
                self._unify_axes([variable, bound])
                if expression is declaration.upper and declaration.type.base == "int":
                    self.graph.unify(variable.domain, bound.extent)
        if declaration.structure in ("ordered", "positive_ordered"):
            self.graph.mark(variable.axes[-1:], declaration.location, f"'{declaration.name}' is ordered")
        if source := declaration.value:
            self._copy_value(variable, self._evaluate(source, scope), source.location, declaration.type)
        scope[declaration.name] = variable

    def _visit_for(self, loop: ast.For, scope: OrderScope) -> None:
        bounds = [self._evaluate(bound, scope) for bound in (loop.start, loop.stop)]
        self._use_as_number(loop.location, bounds)
        counter = scope[loop.name] = make_value(0)
        counter.counters = frozenset([counter.domain])
        if carried := find_carried_variable(loop):
            usage = f"'{carried.name}' carries a value from one level to the next"
            self.graph.mark([counter.domain], carried.location, usage)
        self._counters.append(counter.domain)
        self._triangles.append(collect_counters([counter, *bounds]))
        self.visit_statement(loop.body, scope)
        self._triangles.pop()
        self._counters.pop()

    def _mark_fixed_write(self, assignment: ast.Assignment, name: str, scope: OrderScope) -> None:
        """Mark each axis on which `assignment` sets one level that is not a reference, as in `s[J] = 1`."""
        indices = get_indices(assignment.destination)
        for dimension, (axis, index) in enumerate(zip(scope[name].axes, indices, strict=False)):
            if self._patterns.is_fixed_index(index) and not self._patterns.is_reference_write(
                name, dimension, assignment
            ):
                usage = f"'{name}' is assigned a value for one level by position"
                self.graph.mark([axis], assignment.location, usage)

    def _mark_triangular_write(self, assignment: ast.Assignment, name: str, scope: OrderScope) -> None:
        """Mark the counters if `assignment` fills or sums, for each `i`, over the `j` that precede it."""
        destination_names, source_names = (
            {node.name for node in ast.walk_preorder(root) if isinstance(node, ast.Name)} & scope.keys()
            for root in (assignment.destination, assignment.value)
        )
        is_sum = name in source_names and assignment.destination.type.base != "int"
        index_counters = collect_counters(scope[index] for index in destination_names - {name})
        for counters in self._triangles:
            if is_sum and 0 < len(counters & (index_counters | scope[name].enclosing_counters)) < len(
                counters
            ):
                usage = f"'{name}' accumulates over the preceding levels"
                self.graph.mark(counters, assignment.location, usage)
            elif (
                len(counters) > 1
                and counters <= index_counters
                and self._patterns.is_triangular_write(name, assignment)
            ):
                self.graph.mark(counters, assignment.location, f"'{name}' is triangular over the levels")

    def _evaluate_user_call(
        self, call: ast.Call, operands: Sequence[OrderValue], result: OrderValue
    ) -> OrderValue:
        """Visit the body of the function that `call` invokes, directly or as a callback."""
        function = call.definition or call.function_argument
        assert function
        arguments = _bind_arguments(call, operands, len(function.parameters))
        is_over_limit = self._depth > _MAX_DEPTH or self._visited_count > _MAX_VISITED_STATEMENTS
        if arguments is None or function in self._results or is_over_limit:
            self._use_as_number(call.location, operands)
            return result
        scope = {name: make_value(type.rank) for name, type in function.parameters}
        for (name, type), argument in zip(function.parameters, arguments, strict=True):
            self._copy_value(scope[name], argument, call.location, type)
        self._results[function] = result if call.definition else make_value(function.return_type.rank)
        self.visit_statement(function.body, scope)
        del self._results[function]
        return result


def _bind_arguments(
    call: ast.Call, operands: Sequence[OrderValue], count: int
) -> Sequence[OrderValue] | None:
    """Return the values of the `count` parameters of the function that `call` invokes, or None if unknown."""
    if call.definition:
        return operands
    if call.name.startswith("reduce_sum"):
        leading = [operands[0], make_value(0), make_value(0)]
    elif call.name.startswith("ode_"):
        leading = [make_value(0), operands[0]]
    else:
        return None
    return [*leading, *operands[len(operands) - (count - len(leading)) :]]
