"""A numba type for a run of floats, with arithmetic. LLVM splits it into the CPU's registers."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models

from skimqa.engine.kernels.compiling import intrinsic
from skimqa.engine.kernels.emitting import FLOAT, INT32, Emitter, float_call, prefetch, spread


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector({lanes})")
        self.lanes = lanes


@extending.register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.lanes))


@intrinsic(prefer_literal=True)
def load(_context: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column:][:lanes], for a constant `lanes`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Emitter(lanes.literal_value, context, builder, signature, arguments)
        return code.load(0, *arguments[1:3])

    return Vector(lanes.literal_value)(matrix, types.intp, types.intp, lanes), emit


@intrinsic
def store(_context: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Emitter(vector.lanes, context, builder, signature, arguments)
        code.store(arguments[3], 0, *arguments[1:3])

    return types.void(matrix, types.intp, types.intp, vector), emit


def _prefetcher(to_write: bool) -> Any:
    def define(_context: Any, matrix: Any, row: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = Emitter(1, context, builder, signature, arguments).address(0, *arguments[1:])
            prefetch(builder, address, 1, to_write)

        return types.void(matrix, types.intp, types.intp), emit

    return intrinsic(define)


# For the cache line at matrix[row, column], which the last step often left with another core
will_read, will_write = _prefetcher(to_write=False), _prefetcher(to_write=True)


def _lanewise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of two vectors or numbers. A number beside a vector stands in every lane."""

    def define(_context: Any, first: Any, second: Any) -> Any:
        kinds = [kind if isinstance(kind, Vector) else types.float32 for kind in (first, second)]
        result: Any = kinds[0] if isinstance(first, Vector) else kinds[1]

        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            pairs = zip(kinds, arguments, strict=True)
            alike = [x if kind == result else spread(builder, x, result.lanes) for kind, x in pairs]
            return operation(builder, *alike)

        return result(*kinds), emit

    return intrinsic(define)


def _overload(symbol: Any, instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @extending.overload(symbol, jit_options={"forceinline": True})
    def _(first, second):  # type: ignore[no-untyped-def]  # numba wants the lambda's signature
        if isinstance(first, Vector):
            return lambda first, second: apply(first, second)


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")

# These serve for numbers too, where Python's min and max would keep a loop scalar.
larger = _lanewise(lambda builder, a, b: float_call(builder, "maxnum", a, b))
smaller = _lanewise(lambda builder, a, b: float_call(builder, "minnum", a, b))
# For a running sum, which may be taken in lanes. Its order depends only on the loop's length.
plus = _lanewise(lambda builder, a, b: builder.fadd(a, b, flags=["reassoc", "nsz", "contract"]))


@intrinsic
def floor(_context: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: float_call(builder, "floor", *values)


@_lanewise
def times_two_to(builder: Any, x: Any, whole: Any) -> Any:
    """x * 2**whole, if that is a normal number."""
    integers = ir.VectorType(INT32, x.type.count)
    exponent = builder.shl(builder.fptosi(whole, integers), integers(23))
    return builder.bitcast(builder.add(builder.bitcast(x, integers), exponent), x.type)


@_lanewise
def pair(builder: Any, first: Any, second: Any) -> Any:
    """Round two floats to bf16, and hold both in the bits of one."""
    bits = ir.VectorType(INT32, first.type.count)
    low, high = (builder.add(builder.bitcast(x, bits), bits(0x8000)) for x in (first, second))
    both = builder.or_(builder.lshr(low, bits(16)), builder.and_(high, bits(-0x10000)))
    return builder.bitcast(both, first.type)
