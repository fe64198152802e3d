"""A tree-walking interpreter for the subset of Stan that the random program generators use.

It is the test oracle for the compiler, so it imports nothing from `sledge.compiler`. It walks the parser's
untyped AST and differentiates with dual numbers. Vectors and row vectors are both one-dimensional arrays,
matrices are data, and every variable has a unique name, so one scope is enough.
"""

import operator

import numpy as np
from scipy import special

from sledge.frontend.stan import ast
from sledge.frontend.stan.parser import parse_program
from tests.compiler import dual_numbers as dual
from tests.compiler.dual_numbers import Dual, get_value, sum_elements


def log_sum_exp(x):
    maximum = np.max(get_value(x))
    return maximum + dual.log(sum_elements(dual.exp(x - maximum)))


def normal_lpdf(y, mu, sigma):
    return sum_elements(-0.5 * dual.square((y - mu) / sigma) - dual.log(sigma) - 0.5 * np.log(2 * np.pi))


def cauchy_lpdf(y, mu, sigma):
    return sum_elements(-dual.log1p(dual.square((y - mu) / sigma)) - dual.log(np.pi * sigma))


def multiply_operands(left, right):
    """Apply Stan's `*`, which is the matrix product unless an operand is a scalar."""
    return left @ right if np.ndim(get_value(left)) and np.ndim(get_value(right)) else left * right


_FUNCTIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "minus": operator.neg,
    "multiply": multiply_operands,
    "elt_multiply": operator.mul,
    # The programs never divide two ints, and take the modulus of positive ints only.
    "divide": operator.truediv,
    "elt_divide": operator.truediv,
    "modulus": operator.mod,
    "logical_negation": operator.not_,
    "transpose": lambda x: x if isinstance(x, Dual) else x.T,
    "max": max,
    "mean": lambda x: sum_elements(x) / len(get_value(x)),
    "rep_vector": lambda x, size: x * np.ones(size),
    "log_sum_exp": log_sum_exp,
    "exp": dual.exp,
    "inv_logit": dual.inv_logit,
    "log": dual.log,
    "log1p": dual.log1p,
    "log1p_exp": dual.log1p_exp,
    "sin": dual.sin,
    "sqrt": dual.sqrt,
    "square": dual.square,
    "tanh": dual.tanh,
    "normal_lpdf": normal_lpdf,
    "cauchy_lpdf": cauchy_lpdf,
    "weibull_lccdf": lambda y, alpha, sigma: -sum_elements(dual.exp(alpha * dual.log(y / sigma))),
    "bernoulli_logit_lpmf": lambda n, alpha: sum_elements(n * alpha - dual.log1p_exp(alpha)),
    "poisson_log_lpmf": lambda n, alpha: sum_elements(n * alpha - dual.exp(alpha) - special.gammaln(n + 1)),
}
_COMPARISONS = {"<": operator.lt, ">": operator.gt, "==": operator.eq, "!=": operator.ne}


class ReferenceInterpreter:
    """Evaluates the log density of the program `source`, with all its constants and the log Jacobian."""

    def __init__(self, source, data):
        self._program = parse_program(source)
        self._data = {name: np.array(value) if np.ndim(value) else value for name, value in data.items()}
        self._variables, self._target = {}, 0.0
        self.events = set()
        """The control-flow events that have occurred, so that tests can check their own coverage."""

    def compute_log_density(self, position):
        """Return the log density and its gradient at the unconstrained `position`."""
        self._variables, self._target = dict(self._data), 0.0
        self._bind_parameters(Dual(position, np.eye(len(position))))
        # Forward mode never propagates an unread value, so it may be infinite or NaN.
        with np.errstate(all="ignore"):
            self._execute_statements([*self._program.transformed_parameters, *self._program.model])
        return float(self._target.value), self._target.tangent

    def _bind_parameters(self, position):
        """Apply the constraining transforms of the Stan Reference Manual, and add their log Jacobians."""
        offset = 0
        for declaration in self._program.parameters:
            size = self._evaluate_expression(declaration.sizes[0]) if declaration.sizes else 1
            value = unconstrained = position[slice(offset, offset + size) if declaration.sizes else offset]
            offset += size
            if declaration.upper:
                lower, upper = map(self._evaluate_expression, (declaration.lower, declaration.upper))
                fraction = dual.inv_logit(unconstrained)
                value = lower + (upper - lower) * fraction
                self._target += sum_elements(dual.log((upper - lower) * fraction * (1 - fraction)))
            elif declaration.lower:
                value = self._evaluate_expression(declaration.lower) + dual.exp(unconstrained)
                self._target += sum_elements(unconstrained)
            self._variables[declaration.name] = value
        assert offset == len(position.value)

    def _execute_statements(self, statements):
        """Execute `statements` in order. Return the `Break` or `Continue` that stopped them, if any."""
        for statement in statements:
            if jump := self._execute_statement(statement):
                return jump
        return None

    def _execute_statement(self, statement):
        """Execute `statement`. Return the `Break` or `Continue` that leaves it, if any."""
        match statement:
            case ast.Declaration(value=None):
                self._variables[statement.name] = np.full(self._evaluate_expression(*statement.sizes), np.nan)
            case ast.Declaration():
                self._variables[statement.name] = self._evaluate_expression(statement.value)
            case ast.Assignment():
                self._assign_value(statement.destination, self._evaluate_expression(statement.value))
            case ast.TargetIncrement():
                self._target += sum_elements(self._evaluate_expression(statement.value))
            case ast.Block():
                return self._execute_statements(statement.statements)
            case ast.If():
                condition = self._evaluate_expression(statement.condition)
                branch = statement.if_true if condition else statement.if_false
                return self._execute_statement(branch) if branch else None
            case ast.For():
                index = self._evaluate_expression(statement.start)
                while index <= self._evaluate_expression(statement.stop):
                    self._variables[statement.name] = index
                    if self._execute_iteration("for", statement.body) == "break":
                        break
                    index += 1
            case ast.While():
                while self._evaluate_expression(statement.condition):
                    if self._execute_iteration("while", statement.body) == "break":
                        break
            case ast.Break() | ast.Continue():
                return statement
            case _:
                raise NotImplementedError(f"unsupported statement: {statement}")
        return None

    def _execute_iteration(self, loop_keyword, body):
        """Execute a loop's `body` once, and return how it ended: "break", "continue" or "end"."""
        jump = self._execute_statement(body)
        outcome = "end" if jump is None else "break" if isinstance(jump, ast.Break) else "continue"
        self.events.add((loop_keyword, outcome))
        return outcome

    def _assign_value(self, destination, value):
        if isinstance(destination, ast.Name):
            self._variables[destination.name] = value
            return
        name, (index,) = destination.container.name, destination.indices
        vector = self._variables[name]
        self._variables[name] = dual.replace_elements(vector, self._evaluate_index(index), value)

    def _evaluate_index(self, node):
        """Convert Stan's one-based index, multi-index or inclusive slice to a zero-based NumPy index."""
        if isinstance(node, ast.Slice):
            index = np.arange(self._evaluate_expression(node.start), self._evaluate_expression(node.stop) + 1)
        else:
            index = self._evaluate_expression(node)
        assert np.all(index >= 1)
        return index - 1

    def _evaluate_expression(self, node):
        evaluate = self._evaluate_expression
        match node:
            case ast.Number():
                return node.value
            case ast.Name():
                return self._variables[node.name]
            case ast.Indexed():
                return evaluate(node.container)[tuple(map(self._evaluate_index, node.indices))]
            case ast.Conditional():
                return evaluate(node.if_true if evaluate(node.condition) else node.if_false)
            case ast.Call(symbol="&&"):
                return all(map(evaluate, node.arguments))
            case ast.Call(symbol="||"):
                return any(map(evaluate, node.arguments))
            case ast.Call(symbol=symbol) if symbol in _COMPARISONS:
                left, right = map(evaluate, node.arguments)
                result = bool(_COMPARISONS[symbol](get_value(left), get_value(right)))
                if isinstance(left, Dual) or isinstance(right, Dual):
                    self.events.add(("parameter comparison", result))
                return result
            case ast.Call():
                return _FUNCTIONS[node.name](*map(evaluate, node.arguments))
        raise NotImplementedError(f"unsupported expression: {node}")
