"""Kernels that treat each token alone, so that its result cannot depend on its batch mates."""

from enum import IntEnum
from typing import Any

import numpy as np
import torch

from skimqa.engine.kernels.compiling import inline, routine
from skimqa.engine.kernels.functions import gelu
from skimqa.engine.kernels.launch import CACHE_LINE, Kernel, floats, matrix, number
from skimqa.engine.kernels.product import Product, product_in, read
from skimqa.engine.kernels.team import Member, claimed, join
from skimqa.engine.kernels.vectors import larger, plus, smaller, store, will_read, will_write

_TOKENS_PER_CLAIM = 4
_LANES = 64  # four registers, so that the steps of a polynomial do not wait for each other
_AHEAD = 768  # floats


class Activation(IntEnum):
    NONE = 0
    GELU = 1
    GATED_GELU = 2  # GELU of the first half of the columns, times the second half


def quantise(
    source: Product,
    smoothing: torch.Tensor,
    padded_rows: int,
    activation: Activation = Activation.NONE,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Round (value - centre) * factor to 256 levels between each token's own extremes.

    `smoothing` is (2, columns): centre, factor. Returns uint8 codes (padded_rows, columns) and
    (tokens, 2): step and low, such that code * step + low restores the smoothed value.
    """
    width = source.raw.shape[1] // (2 if activation == Activation.GATED_GELU else 1)
    if width != smoothing.shape[1]:
        raise ValueError(f"This matrix takes {smoothing.shape[1]} inputs, not {width}.")
    codes = torch.empty(padded_rows, width, dtype=torch.uint8, device="cpu")
    rows = floats(source.tokens, 2)
    _quantise(*source, smoothing, codes, rows, activation, scratch=width)
    return codes, rows


def add_norm(update: Product, residual: torch.Tensor, norm: torch.Tensor) -> torch.Tensor:
    """LayerNorm(update + residual). `norm` is (3, columns): weight, bias, epsilon."""
    out = torch.empty_like(residual)
    _add_norm(*update, residual, norm, out, scratch=out.shape[1])
    return out


def rms_norm(x: torch.Tensor, norm: torch.Tensor) -> torch.Tensor:
    """`norm` is (2, columns): weight, epsilon."""
    out = torch.empty_like(x)
    _rms_norm(x, norm, out)
    return out


def values(source: Product) -> torch.Tensor:
    """(tokens, columns)"""
    if not len(source.rows):
        return source.raw
    out = floats(source.tokens, source.raw.shape[1])
    _values(*source, out)
    return out


@Kernel
def _quantise(frame: Any) -> None:
    smoothing, codes = matrix(frame, 3, np.float32), matrix(frame, 4, np.uint8)
    rows, activation = matrix(frame, 5, np.float32), number(frame, 6)
    quantise_rows(join(frame), product_in(frame), smoothing, codes, rows, activation)


@Kernel
def _add_norm(frame: Any) -> None:
    residual, norm = matrix(frame, 3, np.float32), matrix(frame, 4, np.float32)
    add_norm_rows(join(frame), product_in(frame), residual, norm, matrix(frame, 5, np.float32))


@Kernel
def _rms_norm(frame: Any) -> None:
    x, norm = matrix(frame, 0, np.float32), matrix(frame, 1, np.float32)
    out, width = matrix(frame, 2, np.float32), x.shape[1]
    for claim in claimed(join(frame), -(-len(out) // _TOKENS_PER_CLAIM)):
        for token in _tokens(claim, len(out)):
            before, after, squares = x[token], out[token], np.float32(0)
            for c in range(width):
                squares = plus(squares, before[c] * before[c])
            scale = np.float32(1) / np.sqrt(squares / np.float32(width) + norm[1, 0])
            for c in range(width):
                after[c] = before[c] * scale * norm[0, c]


@Kernel
def _values(frame: Any) -> None:
    source, out = product_in(frame), matrix(frame, 3, np.float32)
    for claim in claimed(join(frame), -(-len(out) // _TOKENS_PER_CLAIM)):
        for token in _tokens(claim, len(out)):
            _read_row(source, token, Activation.NONE.value, out[token:])


@inline
def _tokens(claim: int, count: int) -> Any:
    return range(claim * _TOKENS_PER_CLAIM, min((claim + 1) * _TOKENS_PER_CLAIM, count))


@inline
def _read_row(source: Any, token: int, activation: int, out: Any) -> None:
    """Write a token's values to out[0]."""
    width = out.shape[1]
    for c in range(0, width - _LANES + 1, _LANES):
        for line in range(0, _LANES, CACHE_LINE):
            will_read(source[0], token, c + line + _AHEAD)
        store(out, 0, c, _activated(source, token, c, width, activation, _LANES))
    for c in range(width - width % _LANES, width):
        store(out, 0, c, _activated(source, token, c, width, activation, 1))


@inline
def _activated(source: Any, token: int, c: int, width: int, activation: int, lanes: int) -> Any:
    found = read(source, token, c, lanes)
    if activation != Activation.NONE:
        found = gelu(found)
    if activation == Activation.GATED_GELU:
        found = found * read(source, token, width + c, lanes)
    return found


@routine
def quantise_rows(
    me: Member, source: Any, smoothing: Any, codes: Any, rows: Any, activation: int
) -> None:
    centre, factor, width, row = smoothing[0], smoothing[1], codes.shape[1], me.scratch
    for claim in claimed(me, -(-len(rows) // _TOKENS_PER_CLAIM)):
        for token in _tokens(claim, len(rows)):
            for c in range(0, width, 4 * CACHE_LINE):
                will_write(codes, token + 1, c)
            _read_row(source, token, activation, row[None, :width])
            low = high = np.float32(0)
            for c in range(width):
                value = (row[c] - centre[c]) * factor[c]
                row[c] = value
                low, high = smaller(low, value), larger(high, value)
            step = larger(high - low, 1e-20) / np.float32(255)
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
            for c in range(0, width, CACHE_LINE):
                will_write(out, token + 1, c)
                will_read(residual, token + 1, c)
            _read_row(update, token, Activation.NONE.value, row[None, :width])
            before, after = residual[token], out[token]
            total = squares = np.float32(0)
            for c in range(width):
                row[c] += before[c]
                total = plus(total, row[c])
            mean = total / np.float32(width)
            for c in range(width):
                squares = plus(squares, (row[c] - mean) * (row[c] - mean))
            scale = np.float32(1) / np.sqrt(squares / np.float32(width) + epsilon)
            for c in range(width):
                after[c] = (row[c] - mean) * scale * weight[c] + bias[c]
