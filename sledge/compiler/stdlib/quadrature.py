"""Gauss-Legendre quadrature, as an emitted loop with a fixed trip count."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from sledge.frontend.stan.types import VECTOR

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr, make_load
from ..ir.values import make_data_variable

TWO_POINT_NODES = (0.5 - math.sqrt(1 / 12), 0.5 + math.sqrt(1 / 12))
"""The nodes of the two-point rule on [0, 1]. Both have the weight 1/2."""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_NULL_RULE = np.polynomial.legendre.legval(_NODES, [0] * 30 + [1, 1])


@dataclass(frozen=True)
class QuadratureNode:
    """A node's distance from the start of the interval, and its weight."""

    offset: Expr
    weight: Expr
    error_weight: Expr
    """The weight in a null rule, which measures the integrand's two highest Legendre coefficients."""


@contextmanager
def emit_quadrature_loop(builder: IrBuilder, width: Expr) -> Iterator[QuadratureNode]:
    """Emit a loop over the nodes of the 32-point rule for the interval from 0 to `width`."""
    tables = [
        make_data_variable(VECTOR, table / 2) for table in (_NODES + 1, _WEIGHTS, _WEIGHTS * _NULL_RULE)
    ]
    width = make_load(builder.declare_scalar(width))
    with builder.emit_loop(len(_NODES)) as index:
        yield QuadratureNode(*(width * table.at(index) for table in tables))


def emit_integral(builder: IrBuilder, integrand: Callable[[Expr], Expr], width: Expr) -> Expr:
    """Emit the integral of `integrand` from 0 to `width`.

    The integrand must be smooth, and must not be negligible on most of the interval.
    """
    integral = builder.declare_scalar(0.0)
    with emit_quadrature_loop(builder, width) as node:
        builder.emit_accumulate(integral, node.weight * integrand(node.offset))
    return make_load(integral)
