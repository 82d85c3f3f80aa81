"""Attention's matrix products, a tile at a time.

In the `paired` form, each float's 32 bits hold two bf16 numbers that follow each other in a sum,
and one instruction multiplies and adds both.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from skimqa.engine.kernels.compiling import cpu_has, intrinsic
from skimqa.engine.kernels.emitting import FLOAT, INT32, Emitter, call, float_call

LANES = 16
TILE_COLUMNS = 2 * LANES
TILE_ROWS = 8 if cpu_has("avx512f") else 2  # a tile of sums has to fit in the registers
# CPUs with AMX have the instruction too, but there it is no faster than two in float32.
CAN_PAIR = cpu_has("avx512bf16") and not cpu_has("amx-bf16")

_INTEGERS = ir.VectorType(INT32, LANES)


@intrinsic
def multiply_tile(_context: Any, left: Any, right: Any, out: Any, depth: Any, paired: Any) -> Any:
    """out[:R, :C] = left[:R, :depth] @ right[:depth, :C], for R, C = TILE_ROWS, TILE_COLUMNS.

    `left` may have any strides; the rows of `right` and `out` are contiguous.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Emitter(LANES, context, builder, signature, arguments)
        with builder.if_else(arguments[4]) as (in_pairs, singly):
            with in_pairs:
                if CAN_PAIR:
                    _emit_tile(code, arguments[3], _add_pairs)
            with singly:
                _emit_tile(code, arguments[3], _add_product)

    return types.void(left, right, out, types.intp, types.boolean), emit


def _emit_tile(code: Emitter, depth: Any, add: Any) -> None:
    builder, columns = code.builder, (0, LANES)
    sums = [{c: code.zeros(FLOAT) for c in columns} for _ in range(TILE_ROWS)]

    def right(row: Any) -> dict[int, Any]:
        return {c: code.load(1, row, c) for c in columns}

    with cgutils.for_range(builder, depth) as loop:
        code.add_products(sums, [loop.index], right, add)
    for row, totals in enumerate(sums):
        for c, total in totals.items():
            code.store(builder.load(total), 2, row, c)


def _add_product(builder: Any, total: Any, factors: Any) -> Any:
    return float_call(builder, "fmuladd", *factors[0], total)


def _add_pairs(builder: Any, total: Any, factors: Any) -> Any:
    pairs = [builder.bitcast(x, _INTEGERS) for x in factors[0]]
    return call(builder, "x86.avx512bf16.dpbf16ps.512", total, *pairs)


@intrinsic
def transpose_square(_context: Any, source: Any, out: Any) -> Any:
    """out[:LANES, :LANES] = source[:LANES, :LANES].T, by four perfect shuffles."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code, half = Emitter(LANES, context, builder, signature, arguments), LANES // 2
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        rows = [code.load(0, row, 0) for row in range(LANES)]
        for _ in range(4):
            rows = [
                builder.shuffle_vector(rows[row], rows[row + half], _INTEGERS(lanes))
                for row in range(half)
                for lanes in (zipped[:LANES], zipped[LANES:])
            ]
        for row, value in enumerate(rows):
            code.store(value, 1, row, 0)

    return types.void(source, out), emit
