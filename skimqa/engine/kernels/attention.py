"""Self-attention over towers of different lengths, with no padding and no score matrix in memory.

One work item is one head of one tower. Scores are held as (keys, a tile of queries), so that the
softmax runs down columns and every step is a whole-vector operation.
"""

import math
from typing import Any

import numpy as np
import torch

from skimqa.engine.kernels.launch import (
    CACHE_LINE,
    claimed,
    inline,
    kernel,
    matrix,
    own_scratch,
    view,
)
from skimqa.engine.kernels.product import Product, load, product_in
from skimqa.engine.kernels.tiles import TILE_COLUMNS, TILE_ROWS, exponentiate, multiply_tile

_NO_BIAS = torch.empty(0, 0, device="cpu"), torch.empty(1, 0, dtype=torch.int64, device="cpu")


def attend(
    qkv: Product,
    bounds: torch.Tensor,
    longest: int,
    heads: int,
    relative: tuple[torch.Tensor, torch.Tensor] | None = None,
) -> torch.Tensor:
    """`qkv` is (tokens, 3 * width); tower i holds rows bounds[i]:bounds[i + 1] (int64).

    `relative` is a bias (heads, 2 * L - 1) by key position - query position + L - 1, and the
    tokens' positions (tokens,), which are below L. Returns (tokens, width).
    """
    out = qkv.raw.new_empty(qkv.tokens, qkv.raw.shape[1] // 3)
    size = out.shape[1] // heads
    # Room for the arrays that the kernel carves: three as long as a tower, four small ones.
    scratch = 3 * (longest + 3 * TILE_COLUMNS) * (size + TILE_COLUMNS)
    bias = (relative[0].flip(1) * math.log2(math.e), relative[1][None]) if relative else _NO_BIAS
    _attend(*qkv, bounds[None], out.view(-1, size), *bias, scratch=scratch)
    return out


@inline
def _carve(space: Any, rows: int, columns: int) -> Any:
    """Zeros (rows, columns) from the start of `space`, and the rest from the next cache line."""
    for at in range(rows * columns):
        space[at] = 0
    used = -(-rows * columns // CACHE_LINE) * CACHE_LINE
    return view(space.ctypes.data, rows, columns, np.float32), space[used:]


@inline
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


@kernel
def _attend(frame: Any) -> None:
    qkv, bounds = product_in(frame), matrix(frame, 3, np.int64)[0]
    out = matrix(frame, 4, np.float32)  # (tokens * heads, head size)
    bias, positions = matrix(frame, 5, np.float32), matrix(frame, 6, np.int64)[0]
    size, width = out.shape[1], qkv[0].shape[1] // 3
    heads, towers = width // size, len(bounds) - 1
    padded_size = -(-size // TILE_COLUMNS) * TILE_COLUMNS
    longest = 0
    for tower in range(towers):
        longest = max(longest, bounds[tower + 1] - bounds[tower])
    keys, space = _carve(own_scratch(frame), longest + TILE_ROWS, size)
    values, space = _carve(space, longest, padded_size)
    scores, space = _carve(space, longest + TILE_ROWS, TILE_COLUMNS)
    queries, space = _carve(space, size, TILE_COLUMNS)
    mixed, space = _carve(space, TILE_COLUMNS, padded_size)
    total, query = space[:TILE_COLUMNS], space[TILE_COLUMNS:]
    scale = np.float32(math.log2(math.e) / math.sqrt(size))

    for item in claimed(frame, towers * heads, 1):
        tower, head = item // heads, item % heads
        start, length = bounds[tower], bounds[tower + 1] - bounds[tower]
        for key in range(length):
            load(qkv, start + key, width + head * size, size, keys[key])
            load(qkv, start + key, 2 * width + head * size, size, values[key])
        for first in range(start, start + length, TILE_COLUMNS):
            count = min(TILE_COLUMNS, start + length - first)
            for q in range(count):
                load(qkv, first + q, head * size, size, query)
                for c in range(size):
                    queries[c, q] = query[c] * scale
            for key in range(0, length, TILE_ROWS):
                multiply_tile(keys[key:], queries, scores[key:], size)
            if len(bias):
                own = positions[start : start + length]
                _add_bias(scores, bias[head], own, positions[first : first + count])
            exponentiate(scores, length, total)
            for q in range(0, count, TILE_ROWS):
                for c in range(0, size, TILE_COLUMNS):
                    multiply_tile(scores.T[q:], values[:, c:], mixed[q:, c:], length)
            for q in range(count):
                share, row = np.float32(1) / total[q], out[(first + q) * heads + head]
                for c in range(size):
                    row[c] = mixed[q, c] * share
