"""The domains of function and distribution arguments, and the runtime check that a scalar is in one."""

import math

from sledge.frontend.stan.types import Domain

from ..ir.builder import IrBuilder
from ..ir.expressions import Expr

ANY = Domain("a number")
FINITE = Domain("finite", open_lower=True, open_upper=True)
POSITIVE = Domain("positive and finite", lower=0, open_lower=True, open_upper=True)
NONNEGATIVE = Domain("non-negative", lower=0)
PROBABILITY = Domain("from 0 to 1", lower=0, upper=1)
PROPORTION = Domain("strictly between 0 and 1", lower=0, upper=1, open_lower=True, open_upper=True)
INTEGER = Domain("an integer")
COUNT = Domain("a non-negative integer", lower=0)
POSITIVE_COUNT = Domain("a positive integer", lower=1)
BINARY = Domain("0 or 1", lower=0, upper=1)
SUCCESSES = Domain("from 0 to the number of trials", lower=0, upper_bound_argument=1)

INTEGER_DOMAINS = (INTEGER, COUNT, POSITIVE_COUNT, BINARY, SUCCESSES)


def is_in_domain(domain: Domain, x: Expr) -> Expr:
    """Return whether `x` is within the bounds of `domain`. False for NaN."""
    satisfies_lower_bound = x > domain.lower if domain.open_lower else x >= domain.lower
    if domain.upper == math.inf and not domain.open_upper:
        return satisfies_lower_bound
    return satisfies_lower_bound & (x < domain.upper if domain.open_upper else x <= domain.upper)


def check_domain(
    builder: IrBuilder, description: str, domain: Domain, x: Expr, *, always: bool = False
) -> None:
    """Emit a rejection unless `x` is in `domain`. `description` names `x` in the error message.

    Unless `always` is set, the check may be omitted if it only detects NaN or infinity.
    """
    # A NaN or an infinity makes the log density non-finite anyway, so the hot path omits the test for one.
    if always or builder.check_finite or x.is_data_only or domain not in (ANY, FINITE, INTEGER):
        builder.reject_unless(
            is_in_domain(domain, x), f"{description} is {{}}, but must be {domain.description}", x
        )
