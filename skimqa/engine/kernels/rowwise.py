"""Kernels that treat each token alone, so that its result cannot depend on its batch mates."""

from typing import Any

import numpy as np
import torch

from skimqa.engine.kernels import scalar
from skimqa.engine.kernels.compiling import inline, routine
from skimqa.engine.kernels.launch import Kernel, floats, matrix, number
from skimqa.engine.kernels.product import Product, product_in, row_of, value
from skimqa.engine.kernels.team import Member, claimed, join

_TOKENS_PER_CLAIM = 4


def quantise(
    source: Product, smoothing: torch.Tensor, padded_rows: int, gelu: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Round (value - centre) * factor to 256 levels between each token's own extremes.

    `smoothing` is (2, columns): centre, factor. Returns uint8 codes (padded_rows, columns) and
    (tokens, 2): step and low, such that code * step + low restores the smoothed value.
    """
    codes = torch.empty(padded_rows, source.raw.shape[1], dtype=torch.uint8, device="cpu")
    rows = floats(source.tokens, 2)
    _quantise(*source, smoothing, codes, rows, gelu, scratch=codes.shape[1])
    return codes, rows


def add_norm(update: Product, residual: torch.Tensor, norm: torch.Tensor) -> torch.Tensor:
    """LayerNorm(update + residual). `norm` is (3, columns): weight, bias, epsilon."""
    out = torch.empty_like(residual)
    _add_norm(*update, residual, norm, out, scratch=out.shape[1])
    return out


def values(source: Product) -> torch.Tensor:
    """(tokens, columns)"""
    if not len(source.rows):
        return source.raw
    out = floats(source.tokens, source.raw.shape[1])
    _values(*source, out)
    return out


@Kernel
def _values(frame: Any) -> None:
    source, out = product_in(frame), matrix(frame, 3, np.float32)
    for claim in claimed(join(frame), -(-len(out) // _TOKENS_PER_CLAIM)):
        for token in _tokens(claim, len(out)):
            given, after = row_of(source, token, 0), out[token]
            for c in range(len(after)):
                after[c] = value(given, c)


@Kernel
def _quantise(frame: Any) -> None:
    smoothing, codes = matrix(frame, 3, np.float32), matrix(frame, 4, np.uint8)
    rows, gelu = matrix(frame, 5, np.float32), number(frame, 6) != 0
    quantise_rows(join(frame), product_in(frame), smoothing, codes, rows, gelu)


@Kernel
def _add_norm(frame: Any) -> None:
    residual, norm = matrix(frame, 3, np.float32), matrix(frame, 4, np.float32)
    add_norm_rows(join(frame), product_in(frame), residual, norm, matrix(frame, 5, np.float32))


@inline
def _tokens(claim: int, count: int) -> Any:
    return range(claim * _TOKENS_PER_CLAIM, min((claim + 1) * _TOKENS_PER_CLAIM, count))


@routine
def quantise_rows(
    me: Member, source: Any, smoothing: Any, codes: Any, rows: Any, gelu: bool
) -> None:
    centre, factor, width, row = smoothing[0], smoothing[1], codes.shape[1], me.scratch
    for claim in claimed(me, -(-len(rows) // _TOKENS_PER_CLAIM)):
        for token in _tokens(claim, len(rows)):
            given = row_of(source, token, 0)
            if gelu:
                for c in range(width):
                    row[c] = (scalar.gelu(value(given, c)) - centre[c]) * factor[c]
            else:
                for c in range(width):
                    row[c] = (value(given, c) - centre[c]) * factor[c]
            low = high = np.float32(0)
            for c in range(width):
                low, high = scalar.smaller(low, row[c]), scalar.larger(high, row[c])
            step = scalar.larger(high - low, np.float32(1e-20)) / np.float32(255)
            rows[token, 0], rows[token, 1] = step, low
            per_step, out = np.float32(1) / step, codes[token]
            offset = np.float32(0.5) - low * per_step
            for c in range(width):
                out[c] = np.int32(row[c] * per_step + offset)


@routine
def add_norm_rows(me: Member, update: Any, residual: Any, norm: Any, out: Any) -> None:
    weight, bias, epsilon, width, row = norm[0], norm[1], norm[2, 0], out.shape[1], me.scratch
    for claim in claimed(me, -(-len(out) // _TOKENS_PER_CLAIM)):
        for token in _tokens(claim, len(out)):
            given, before, after = row_of(update, token, 0), residual[token], out[token]
            total = squares = np.float32(0)
            for c in range(width):
                row[c] = value(given, c) + before[c]
                total += row[c]
            mean = total / np.float32(width)
            for c in range(width):
                squares += (row[c] - mean) * (row[c] - mean)
            scale = np.float32(1) / np.sqrt(squares / np.float32(width) + epsilon)
            for c in range(width):
                after[c] = (row[c] - mean) * scale * weight[c] + bias[c]
