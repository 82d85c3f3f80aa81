"""GELU and the exponential, on vectors."""

import math
from typing import Any

import numpy as np

from skimqa.engine.kernels.compiling import inline
from skimqa.engine.kernels.vectors import floor, larger, smaller, times_two_to


def _fitted(function: Any, degree: int, low: float, high: float) -> tuple[np.float32, ...]:
    """Coefficients, highest power first, of a near-best polynomial on low…high."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(np.float32(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1])


_EXP2 = _fitted(lambda x: 2**x, 5, 0, 1)
_NORMAL_CDF = _fitted(lambda s: math.erf(math.sqrt(s / 2)) / math.sqrt(4 * s), 7, 0, 16)


@inline
def exp2(x: Any) -> Any:
    """2**x for x <= 0, to float32 accuracy, with a floor that keeps products normal."""
    x = larger(x, -60.0)
    whole = floor(x)
    part, c = x - whole, _EXP2
    fraction = ((((part * c[0] + c[1]) * part + c[2]) * part + c[3]) * part + c[4]) * part + c[5]
    return times_two_to(fraction, whole)


@inline
def gelu(x: Any) -> Any:
    """Within 0.001 or 0.01% of the exact GELU: far below an int8 step."""
    x = larger(x, -4.0)  # the normal distribution function is flat beyond 4
    clipped = smaller(x, 4.0)
    square, c = clipped * clipped, _NORMAL_CDF
    odd = ((square * c[0] + c[1]) * square + c[2]) * square + c[3]
    odd = (((odd * square + c[4]) * square + c[5]) * square + c[6]) * square + c[7]
    return x * (clipped * odd + 0.5)
