"""Forward-mode automatic differentiation with dual numbers, on NumPy arrays.

Each function accepts `Dual` operands and constants (numbers or arrays), and returns a constant if no operand
is a `Dual`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Dual:
    """An immutable scalar or vector, with its partial derivatives along the last axis of `tangent`."""

    value: np.ndarray
    tangent: np.ndarray

    # Makes NumPy defer to the reflected operators below.
    __array_ufunc__ = None

    def __getitem__(self, index):
        return Dual(self.value[index], self.tangent[index])

    def __neg__(self):
        return Dual(-self.value, -self.tangent)

    def __add__(self, other):
        return apply_chain_rule(self.value + get_value(other), (1.0, self), (1.0, other))

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __mul__(self, other):
        return apply_chain_rule(self.value * get_value(other), (get_value(other), self), (self.value, other))

    def __truediv__(self, other):
        return self * reciprocal(other)

    def __rtruediv__(self, other):
        return reciprocal(self) * other

    def __rmatmul__(self, constant):
        return Dual(constant @ self.value, constant @ self.tangent)

    __radd__ = __add__
    __rmul__ = __mul__


def get_value(operand):
    """Return `operand` without its derivatives."""
    return operand.value if isinstance(operand, Dual) else operand


def apply_chain_rule(value, *partials):
    """Attach derivatives to the elementwise result `value`, given `(partial_derivative, operand)` pairs."""
    tangents = [
        np.broadcast_to(partial, np.shape(value))[..., None] * operand.tangent
        for partial, operand in partials
        if isinstance(operand, Dual)
    ]
    return Dual(value, sum(tangents[1:], tangents[0])) if tangents else value


def make_elementwise(function, derivative):
    """Extend the elementwise `function` of one argument to dual numbers."""
    return lambda x: apply_chain_rule(function(get_value(x)), (derivative(get_value(x)), x))


reciprocal = make_elementwise(lambda x: 1 / x, lambda x: -1 / x**2)
square = make_elementwise(np.square, lambda x: 2 * x)
exp = make_elementwise(np.exp, np.exp)
log = make_elementwise(np.log, lambda x: 1 / x)
log1p = make_elementwise(np.log1p, lambda x: 1 / (1 + x))
log1p_exp = make_elementwise(lambda x: np.logaddexp(0, x), special.expit)
inv_logit = make_elementwise(special.expit, lambda x: special.expit(x) * special.expit(-x))
sqrt = make_elementwise(np.sqrt, lambda x: 0.5 / np.sqrt(x))
sin = make_elementwise(np.sin, np.cos)
tanh = make_elementwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2)


def sum_elements(x):
    """Return the sum of the elements of the vector `x`, or `x` itself if it is a scalar."""
    if not isinstance(x, Dual):
        return np.sum(x)
    return Dual(x.value.sum(), x.tangent.sum(axis=0)) if np.ndim(x.value) else x


def replace_elements(vector, indices, elements):
    """Return a copy of `vector` with `elements` stored at `indices`, in order: the last duplicate is kept."""
    indices = np.atleast_1d(indices)
    last_writes = {index: source for source, index in enumerate(indices)}
    destinations, sources = list(last_writes), list(last_writes.values())
    value = np.array(get_value(vector), float)
    value[destinations] = np.atleast_1d(get_value(elements))[sources]
    duals = [operand for operand in (vector, elements) if isinstance(operand, Dual)]
    if not duals:
        return value
    tangent = np.zeros((len(value), duals[0].tangent.shape[-1]))
    if isinstance(vector, Dual):
        tangent[:] = vector.tangent
    tangent[destinations] = np.atleast_2d(elements.tangent)[sources] if isinstance(elements, Dual) else 0
    return Dual(value, tangent)
