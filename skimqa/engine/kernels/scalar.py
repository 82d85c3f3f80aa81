"""Scalar functions that LLVM can vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skimqa.engine.kernels.compiling import inline, intrinsic


def _llvm_binary(name: str) -> Any:
    def define(_context: Any, first: Any, second: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 2)
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.f32")
            return builder.call(function, arguments, fastmath=("fast",))

        return types.float32(types.float32, types.float32), emit

    return intrinsic(define)


# Python's min and max keep a loop scalar.
larger, smaller = _llvm_binary("maxnum"), _llvm_binary("minnum")


def emit_pair(builder: Any, floats: list[Any], integers: Any) -> Any:
    """Round two floats, or vectors of them, to bf16, and hold both in the bits of one."""
    low, high = (builder.add(builder.bitcast(x, integers), integers(0x8000)) for x in floats)
    both = builder.or_(builder.lshr(low, integers(16)), builder.and_(high, integers(-0x10000)))
    return builder.bitcast(both, floats[0].type)


@intrinsic
def pair(_context: Any, first: Any, second: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_pair(builder, arguments, ir.IntType(32))

    return types.float32(types.float32, types.float32), emit


def polynomial(function: Any, degree: int, low: float, high: float) -> tuple[np.float32, ...]:
    """Coefficients, highest power first, of a near-best fit on low…high."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(np.float32(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1])


_GELU_EDGE = np.float32(4.0)  # the normal distribution function is flat beyond it
_NORMAL_CDF = polynomial(lambda s: math.erf(math.sqrt(s / 2)) / math.sqrt(4 * s), 7, 0, 16)


@inline
def gelu(x: Any) -> Any:
    """Within 0.001 or 0.01% of the exact GELU: far below an int8 step."""
    x = larger(x, -_GELU_EDGE)
    clipped = smaller(x, _GELU_EDGE)
    square = clipped * clipped
    c = _NORMAL_CDF
    odd = ((c[0] * square + c[1]) * square + c[2]) * square + c[3]
    odd = (((odd * square + c[4]) * square + c[5]) * square + c[6]) * square + c[7]
    return x * (np.float32(0.5) + clipped * odd)
