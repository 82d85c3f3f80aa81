"""Attention's inner loops. A vector is 16 floats, and LLVM splits it if the registers are smaller.

In the `paired` form, each float's 32 bits hold two bf16 numbers that follow each other in a sum,
and one instruction multiplies and adds both.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from skimqa.engine.kernels.compiling import cpu_has, intrinsic
from skimqa.engine.kernels.scalar import emit_pair, polynomial
from skimqa.engine.kernels.vectors import INT32, Vectors

LANES = 16
TILE_COLUMNS = 2 * LANES
TILE_ROWS = 8 if cpu_has("avx512f") else 2  # a tile of sums has to fit in the registers
# Intel's CPUs with AMX have the instruction too, but no faster than two float32 ones.
CAN_PAIR = cpu_has("avx512bf16") and not cpu_has("amx-bf16")

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT32, LANES)
_COLUMNS = range(0, TILE_COLUMNS, LANES)


class _Floats(Vectors):
    def __init__(self, *call: Any) -> None:
        super().__init__(_FLOATS, *call)

    def math(self, name: str, *values: Any) -> Any:
        return self.call(f"{name}.v{LANES}f32", *values, fastmath=("nnan", "nsz"))

    def add_product(self, total: Any, left: Any, right: Any, paired: bool) -> Any:
        if not paired:
            return self.math("fmuladd", left, right, total)
        halves = (self.builder.bitcast(x, _INTEGERS) for x in (left, right))
        return self.call("x86.avx512bf16.dpbf16ps.512", total, *halves)

    def exp2(self, x: Any, degree: int) -> Any:
        """2**x for x <= 0, with a floor that keeps products normal. Degree 5 is exact."""
        builder, coefficients = self.builder, polynomial(lambda x: 2**x, degree, 0, 1)
        x = self.math("maxnum", x, _FLOATS(-60.0))
        whole = self.math("floor", x)
        part, fraction = builder.fsub(x, whole), _FLOATS(float(coefficients[0]))
        for coefficient in coefficients[1:]:
            fraction = self.math("fmuladd", fraction, part, _FLOATS(float(coefficient)))
        exponent = builder.shl(builder.fptosi(whole, _INTEGERS), _INTEGERS(23))
        return builder.bitcast(builder.add(builder.bitcast(fraction, _INTEGERS), exponent), _FLOATS)

    def forms(self, paired: Any) -> Any:
        """Yield each value that the flag can have here, inside the branch for that value."""
        if not CAN_PAIR:
            yield False
            return
        with self.builder.if_else(paired) as branches:
            for value, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield value


@intrinsic
def multiply_tile(_context: Any, left: Any, right: Any, out: Any, depth: Any, paired: Any) -> Any:
    """out[:R, :C] = left[:R, :depth] @ right[:depth, :C], for R, C = TILE_ROWS, TILE_COLUMNS.

    `left` may have any strides; the rows of `right` and `out` are contiguous.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _Floats(context, builder, signature, arguments)
        for paired in vectors.forms(arguments[4]):
            sums = {(row, c): vectors.variable() for row in range(TILE_ROWS) for c in _COLUMNS}
            with cgutils.for_range(builder, arguments[3]) as loop:
                for (row, c), total in sums.items():
                    factors = vectors.spread(0, row, loop.index), vectors.load(1, loop.index, c)
                    builder.store(vectors.add_product(builder.load(total), *factors, paired), total)
            for place, total in sums.items():
                vectors.store(builder.load(total), 2, *place)

    return types.void(left, right, out, types.intp, types.boolean), emit


@intrinsic
def exponentiate(_context: Any, scores: Any, pairs: Any, totals: Any, paired: Any) -> Any:
    """Down each column of scores[:2 * pairs], set x to 2**(x - the largest); sum into `totals`.

    If `paired`, the results take up only scores[:pairs].
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _Floats(context, builder, signature, arguments)

        def two_rows(pair: Any) -> list[Any]:
            even = builder.add(pair, pair)
            return [even, builder.add(even, cgutils.intp_t(1))]

        peaks = {c: vectors.variable(vectors.load(0, 0, c)) for c in _COLUMNS}
        with cgutils.for_range(builder, arguments[1]) as loop:
            for c, peak in peaks.items():
                top = vectors.math("maxnum", *(vectors.load(0, r, c) for r in two_rows(loop.index)))
                builder.store(vectors.math("maxnum", builder.load(peak), top), peak)
        for paired in vectors.forms(arguments[3]):
            sums = {c: vectors.variable() for c in _COLUMNS}
            with cgutils.for_range(builder, arguments[1]) as loop:
                rows = two_rows(loop.index)
                for c, total in sums.items():
                    gaps = (
                        builder.fsub(vectors.load(0, r, c), builder.load(peaks[c])) for r in rows
                    )
                    weights = [vectors.exp2(gap, 3 if paired else 5) for gap in gaps]
                    builder.store(builder.fadd(builder.load(total), builder.fadd(*weights)), total)
                    if paired:
                        vectors.store(emit_pair(builder, weights, _INTEGERS), 0, loop.index, c)
                    else:
                        for row, weight in zip(rows, weights, strict=True):
                            vectors.store(weight, 0, row, c)
            for c, total in sums.items():
                vectors.store(builder.load(total), 2, c)

    return types.void(scores, types.intp, totals, types.boolean), emit


@intrinsic
def transpose_square(_context: Any, source: Any, out: Any) -> Any:
    """out[:LANES, :LANES] = source[:LANES, :LANES].T, by four perfect shuffles."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors, half = _Floats(context, builder, signature, arguments), LANES // 2
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        rows = [vectors.load(0, row, 0) for row in range(LANES)]
        for _ in range(4):
            rows = [
                vectors.pick(lanes, rows[row], rows[row + half])
                for row in range(half)
                for lanes in (zipped[:LANES], zipped[LANES:])
            ]
        for row, value in enumerate(rows):
            vectors.store(value, 1, row, 0)

    return types.void(source, out), emit
