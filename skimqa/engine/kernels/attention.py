"""Self-attention over towers of different lengths, with no padding and no score matrix in memory.

One work item is one head of one tower. Scores are held as (keys, a tile of queries), so that the
softmax runs down columns and every step is a whole-vector operation.
"""

import math
from typing import Any

import numpy as np
import torch

from skimqa.engine.kernels.compiling import inline, routine
from skimqa.engine.kernels.launch import Kernel, carve, floats, matrix, number
from skimqa.engine.kernels.product import Product, product_in, row_of, value
from skimqa.engine.kernels.scalar import pair
from skimqa.engine.kernels.team import Member, claimed, join
from skimqa.engine.kernels.tiles import (
    CAN_PAIR,
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    exponentiate,
    multiply_tile,
    transpose_square,
)

_NO_BIAS = floats(0, 0), torch.empty(1, 0, dtype=torch.int64, device="cpu")


def attend(
    qkv: Product,
    bounds: torch.Tensor,
    longest: int,
    heads: int,
    relative: tuple[torch.Tensor, torch.Tensor] | None = None,
    exact: bool = True,
) -> torch.Tensor:
    """`qkv` is (tokens, 3 * width); tower i holds rows bounds[i]:bounds[i + 1] (int64).

    `relative` is a bias (heads, 2 * L - 1) by key position - query position + L - 1, and the
    tokens' positions (tokens,), which are below L. Unless `exact`, both products take bf16
    where that is faster. Returns (tokens, width).
    """
    out = floats(qkv.tokens, qkv.raw.shape[1] // 3)
    bias = (relative[0].flip(1) * math.log2(math.e), relative[1][None]) if relative else _NO_BIAS
    scratch = attention_scratch(longest, out.shape[1] // heads)
    _attend(*qkv, bounds[None], heads, *bias, exact, out, scratch=scratch)
    return out


def attention_scratch(longest: int, size: int) -> int:
    """Room for the arrays that `_head` carves: three as long as a tower, and four small ones."""
    return 3 * (longest + 3 * TILE_COLUMNS) * (size + TILE_COLUMNS)


@Kernel
def _attend(frame: Any) -> None:
    bounds, heads = matrix(frame, 3, np.int64)[0], number(frame, 4)
    relative = matrix(frame, 5, np.float32), matrix(frame, 6, np.int64)[0]
    exact, out = number(frame, 7) != 0, matrix(frame, 8, np.float32)
    attend_towers(join(frame), product_in(frame), bounds, heads, relative, exact, out)


@routine
def attend_towers(
    me: Member, qkv: Any, bounds: Any, heads: int, relative: Any, exact: bool, out: Any
) -> None:
    size = out.shape[1] // heads
    paired = CAN_PAIR and not exact and size % 2 == 0
    for item in claimed(me, (len(bounds) - 1) * heads):
        start, stop = bounds[item // heads], bounds[item // heads + 1]
        if size == 64:  # the usual size: as a constant, it unrolls the short loops
            _head(me.scratch, qkv, start, stop, item % heads, 64, relative, paired, out)
        else:
            _head(me.scratch, qkv, start, stop, item % heads, size, relative, paired, out)


@inline
def _head(
    space: Any,
    qkv: Any,
    start: int,
    stop: int,
    head: int,
    size: int,
    relative: Any,
    paired: bool,
    out: Any,
) -> None:
    length, column, width = stop - start, head * size, out.shape[1]
    padded, depth = -(-size // TILE_COLUMNS) * TILE_COLUMNS, size // 2 if paired else size
    keys, space = carve(space, length + TILE_ROWS, depth)
    values, space = carve(space, length, padded)
    scores, space = carve(space, length + TILE_ROWS, TILE_COLUMNS)
    queries, space = carve(space, padded, TILE_COLUMNS)
    tile, totals = carve(space, TILE_COLUMNS, padded)
    scale, pairs = np.float32(math.log2(math.e) / math.sqrt(size)), (length + 1) // 2
    # Tiles overhang the tower. Nothing from there is used, but stray denormals would be slow.
    _clear(tile)
    _clear(keys[length:])

    for key in range(length):
        _copy(row_of(qkv, start + key, width + column), size, np.float32(1), paired, keys[key])
    for row in range(pairs if paired else length):
        token, own = start + (2 * row if paired else row), values[row]
        upper = row_of(qkv, token, 2 * width + column)
        lower = row_of(qkv, min(token + 1, stop - 1), 2 * width + column)
        for c in range(size):
            own[c] = pair(value(upper, c), value(lower, c)) if paired else value(upper, c)

    for first in range(start, stop, TILE_COLUMNS):
        count = min(TILE_COLUMNS, stop - first)
        for q in range(count):
            _copy(row_of(qkv, first + q, column), size, scale, paired, tile[q])
        for q in range(0, TILE_COLUMNS, LANES):
            for c in range(0, depth, LANES):
                transpose_square(tile[q:, c:], queries[c:, q:])
        for key in range(0, length, TILE_ROWS):
            multiply_tile(keys[key:], queries, scores[key:], depth, paired)
        bias, positions = relative
        if len(bias):
            _add_bias(scores, bias[head], positions[start:stop], positions[first : first + count])
        for q in range(TILE_COLUMNS):
            scores[length, q] = -1e30  # a partner for an odd last key, with no weight
        exponentiate(scores, pairs, totals, paired)
        for q in range(0, count, TILE_ROWS):
            for c in range(0, size, TILE_COLUMNS):
                terms = pairs if paired else length
                multiply_tile(scores.T[q:], values[:, c:], tile[q:, c:], terms, paired)
        for q in range(count):
            share, own = np.float32(1) / totals[q], out[first + q, column:]
            for c in range(size):
                own[c] = tile[q, c] * share


@inline
def _clear(rows: Any) -> None:
    for row in range(rows.shape[0]):
        for c in range(rows.shape[1]):
            rows[row, c] = 0


@inline
def _copy(row: Any, size: int, scale: Any, paired: bool, out: Any) -> None:
    """A query or a key. Their channels may pair up in any way, so long as it is the same."""
    if paired:
        for c in range(size // 2):
            out[c] = pair(value(row, c) * scale, value(row, c + size // 2) * scale)
    else:
        for c in range(size):
            out[c] = value(row, c) * scale


@routine
def _add_bias(scores: Any, bias: Any, keys: Any, queries: Any) -> None:
    """`keys` and `queries` are rising positions; `bias` is centred, and goes by query - key."""
    unbroken = queries[-1] - queries[0] == len(queries) - 1
    for key in range(len(keys)):
        row, own = scores[key], bias[len(bias) // 2 + queries[0] - keys[key] :]
        if unbroken:
            for q in range(len(queries)):
                row[q] += own[q]
        else:
            for q in range(len(queries)):
                row[q] += own[queries[q] - queries[0]]
