"""Routines that compiled code calls back into Python, for values that double precision cannot compute.

As in LAPACK, every argument is passed by reference, and the last is a status that is 0 on success.
"""

import ctypes
import math
import threading
from collections.abc import Sequence
from typing import Any

HYPERGEOMETRIC_ROUTINE = "hypergeometric"

_PRECISION_BITS, _MAX_PRECISION_BITS = 160, 3000
_RELATIVE_STEP = 2.0**-90
"""The step of a finite difference. It resolves a singularity that is one rounding error away."""
_MAX_TERMS = 4000
_MAX_RELIABLE_ARGUMENT = 0.97
"""Above this z, mpmath sums 3F2 and higher orders by an extrapolation that can be inaccurate."""
_MAX_RECURRENCE_PARAMETER = 1000
"""The limit for the methods whose run time `_MAX_TERMS` does not bound: 2F1 near -1, and higher orders."""
_precision_lock = threading.Lock()
"""mpmath's working precision is global, and chains run in threads."""


def _compute_hypergeometric(
    numerator_count: int, arguments: Sequence[float], is_active: Sequence[float]
) -> list[float] | None:
    """Return pFq and its partial derivatives, or None if its value cannot be computed.

    `arguments` has the numerator parameters, the denominator parameters and z. A partial derivative is 0
    unless `is_active` for that argument, and NaN if it cannot be computed.
    """
    # Few programs need mpmath, and its import takes longer than most compilations.
    import mpmath

    def evaluate_at(point: Sequence[Any]) -> Any:
        numerators, denominators, z = point[:numerator_count], point[numerator_count:-1], point[-1]
        is_polynomial = any(map(mpmath.mp.isnpint, numerators))
        is_unreliable = len(numerators) > max(len(denominators), 2) and z > _MAX_RELIABLE_ARGUMENT
        is_large = max(map(abs, point[:-1]), default=0) > _MAX_RECURRENCE_PARAMETER
        needs_plain_series = is_large and len(numerators) > len(denominators)
        if needs_plain_series and abs(z) > 0.8 and (len(numerators) > 2 or -1.3 < z < 0):
            return mpmath.nan
        if not is_polynomial and (is_unreliable or len(numerators) > len(denominators) + 1):
            return mpmath.nan
        try:
            result = mpmath.hyper(
                numerators,
                denominators,
                z,
                maxterms=_MAX_TERMS,
                maxprec=_MAX_PRECISION_BITS,
                # The Shanks transformation ("s") can give a false limit for terms of one sign.
                sum_method="s" if z < 0 else "d",
                force_series=needs_plain_series,
            )
        except ValueError, ArithmeticError, mpmath.mp.NoConvergence:
            return mpmath.nan
        return mpmath.nan if mpmath.im(result) else mpmath.re(result)

    # Before a negative denominator parameter is passed, the terms can shrink and then grow again.
    precision = _PRECISION_BITS - 2 * min(0.0, *arguments[numerator_count:-1], 0.0)
    if not all(map(math.isfinite, arguments)) or precision > _MAX_PRECISION_BITS:
        return None
    with _precision_lock, mpmath.workprec(int(precision)):
        point = [mpmath.mpf(argument) for argument in arguments]
        value = evaluate_at(point)
        if not mpmath.isfinite(value):
            return None

        def differentiate(index: int) -> float:
            step = -_RELATIVE_STEP * min(abs(point[index]) or 1, 2**30)
            return float(
                (evaluate_at([*point[:index], point[index] + step, *point[index + 1 :]]) - value) / step
            )

        return [
            float(value),
            *(differentiate(index) if flag else 0.0 for index, flag in enumerate(is_active)),
        ]


_Int, _Doubles = ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_double)


def _run_hypergeometric(
    numerator_count: Any, argument_count: Any, arguments: Any, is_active: Any, results: Any, status: Any
) -> None:
    """Store the value and then the partial derivatives of `_compute_hypergeometric` in `results`."""
    status[0], count = 1, argument_count[0]
    if numbers := _compute_hypergeometric(numerator_count[0], arguments[:count], is_active[:count]):
        for index, number in enumerate(numbers):
            results[index] = number
        status[0] = 0


CALLBACKS = {
    HYPERGEOMETRIC_ROUTINE: ctypes.CFUNCTYPE(None, _Int, _Int, _Doubles, _Doubles, _Doubles, _Int)(
        _run_hypergeometric
    )
}
"""The function pointers, by the routine name that `IrBuilder.call_lapack` takes."""
