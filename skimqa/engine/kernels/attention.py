"""Self-attention over towers of different lengths, with no padding and no score matrix in memory.

One work item is one head of one tower. Scores are held as (keys, a tile of queries), so that the
softmax runs down columns and every step is a whole-vector operation.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from skimqa.engine.kernels.compiling import inline, pasted, routine
from skimqa.engine.kernels.functions import exp2
from skimqa.engine.kernels.launch import Kernel, carve, floats, matrix, number
from skimqa.engine.kernels.product import Product, product_in, read
from skimqa.engine.kernels.rowwise import values
from skimqa.engine.kernels.team import Member, claimed, join
from skimqa.engine.kernels.tiles import (
    CAN_PAIR,
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    multiply_tile,
    transpose_square,
)
from skimqa.engine.kernels.vectors import larger, load, pair, smaller, store, will_read, will_write

_NO_BIAS = floats(0, 0), np.empty(0, np.int64)


def attend(
    qkv: Product,
    bounds: np.ndarray,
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
    size = qkv.raw.shape[1] // 3 // heads
    if spare := -size % TILE_COLUMNS:  # the kernel takes whole tiles, and zeros add nothing
        wider = F.pad(values(qkv).unflatten(1, (3, heads, size)), (0, spare))
        wider[:, 0] *= math.sqrt(1 + spare / size)
        found = attend(Product(wider.flatten(1)), bounds, longest, heads, relative, exact)
        return found.view(len(found), heads, -1)[..., :size].flatten(1).contiguous()
    out, scratch = floats(qkv.tokens, heads * size), attention_scratch(longest, size)
    bias = (relative[0].flip(1) * math.log2(math.e), relative[1]) if relative else _NO_BIAS
    _attend(*qkv, bounds, heads, *bias, exact, out, scratch=scratch)
    return out


def attention_scratch(longest: int, size: int) -> int:
    """Room for the arrays that `_head` carves: three as long as a tower, and three small ones."""
    return 2 * (longest + 2 * TILE_COLUMNS) * (size + TILE_COLUMNS)


@Kernel
def _attend(frame: Any) -> None:
    bounds, heads = matrix(frame, 3, np.int64)[0], number(frame, 4)
    relative = matrix(frame, 5, np.float32), matrix(frame, 6, np.int64)[0]
    exact, out = number(frame, 7) != 0, matrix(frame, 8, np.float32)
    attend_towers(join(frame), product_in(frame), bounds, heads, relative, exact, out)


@pasted
def attend_towers(
    me: Member, qkv: Any, bounds: Any, heads: int, relative: Any, exact: bool, out: Any
) -> None:
    bias, positions = relative
    for item in claimed(me, (len(bounds) - 1) * heads):
        tower, head = divmod(item, heads)
        start, stop, size = bounds[tower], bounds[tower + 1], out.shape[1] // heads
        own = bias[head : head + 1], positions[start:stop]
        _head(me.scratch, qkv, start, stop, head * size, size, own, CAN_PAIR and not exact, out)


@routine
def _head(
    space: Any,
    qkv: Any,
    start: int,
    stop: int,
    column: int,
    size: int,
    relative: Any,
    paired: bool,
    out: Any,
) -> None:
    length, width, (bias, positions) = stop - start, out.shape[1], relative
    depth, terms = (size // 2, (length + 1) // 2) if paired else (size, length)
    # Tiles overhang the tower. Its last token stands in there, and nothing of that is used.
    keys, space = carve(space, -(-length // TILE_ROWS) * TILE_ROWS, depth)
    values, space = carve(space, terms, size)
    scores, space = carve(space, len(keys) + 1, TILE_COLUMNS)
    queries, space = carve(space, depth, TILE_COLUMNS)
    tile, space = carve(space, TILE_COLUMNS, size)
    totals, scale = carve(space, 1, TILE_COLUMNS)[0], math.log2(math.e) / math.sqrt(size)

    _copy(qkv, start, stop, width + column, size, 1.0, paired, keys)
    for row in range(terms):
        token = start + (2 * row if paired else row)
        for c in range(0, size, LANES):
            found = _read_ahead(qkv, token, 2 * width + column + c)
            if paired:
                found = pair(
                    found, _read_ahead(qkv, min(token + 1, stop - 1), 2 * width + column + c)
                )
            store(values, row, c, found)

    for first in range(start, stop, TILE_COLUMNS):
        count = min(TILE_COLUMNS, stop - first)
        _copy(qkv, first, stop, column, size, scale, paired, tile)
        for q in range(0, TILE_COLUMNS, LANES):
            for c in range(0, depth, LANES):
                transpose_square(tile[q:, c:], queries[c:, q:])
        for key in range(0, length, TILE_ROWS):
            multiply_tile(keys[key:], queries, scores[key:], depth, paired)
        if len(bias):
            _add_bias(scores, bias[0], positions, positions[first - start :][:count])
        for q in range(count):
            for c in range(0, size, LANES):
                will_write(out, first + q, column + c)
        _exponentiate(scores, length, paired, totals)
        for q in range(0, count, TILE_ROWS):
            for c in range(0, size, TILE_COLUMNS):
                multiply_tile(scores.T[q:], values[:, c:], tile[q:, c:], terms, paired)
        for q in range(count):
            share = np.float32(1) / totals[0, q]
            for c in range(0, size, LANES):
                store(out, first + q, column + c, load(tile, q, c, LANES) * share)


@inline
def _read_ahead(qkv: Any, token: int, column: int) -> Any:
    will_read(qkv[0], token + 8, column)  # tokens lie too far apart for the CPU to foresee
    return read(qkv, token, column, LANES)


@inline
def _copy(
    qkv: Any, first: int, stop: int, column: int, size: int, scale: float, paired: bool, out: Any
) -> None:
    """Queries or keys. Their channels may pair up in any way, so long as it is the same."""
    for row in range(len(out)):
        token = min(first + row, stop - 1)
        for c in range(0, size // 2 if paired else size, LANES):
            found = _read_ahead(qkv, token, column + c) * scale
            if paired:
                found = pair(found, _read_ahead(qkv, token, column + c + size // 2) * scale)
            store(out, row, c, found)


@inline
def _exponentiate(scores: Any, length: int, paired: bool, totals: Any) -> None:
    """Down each column of scores[:length], set x to 2**(x - the largest); sum into `totals`."""
    peak = load(scores, 0, 0, TILE_COLUMNS)
    for key in range(length):
        peak = larger(peak, load(scores, key, 0, TILE_COLUMNS))
    store(scores, length, 0, smaller(peak, -1e30))  # a partner for an odd last key, with no weight
    total = peak * 0.0
    for key in range(0, length, 2):
        even = exp2(load(scores, key, 0, TILE_COLUMNS) - peak)
        odd = exp2(load(scores, key + 1, 0, TILE_COLUMNS) - peak)
        total = total + (even + odd)
        if paired:
            store(scores, key // 2, 0, pair(even, odd))
        else:
            store(scores, key, 0, even)
            store(scores, key + 1, 0, odd)
    store(totals, 0, 0, total)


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
