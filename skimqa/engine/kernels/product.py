"""The output of a matrix product, with its dequantisation left to whichever kernel reads it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from skimqa.engine.kernels.compiling import inline
from skimqa.engine.kernels.launch import matrix

_NOTHING = torch.empty(0, 2, device="cpu")


class Product(NamedTuple):
    """value[t, c] = raw[t, c] * step[t] + low[t] * weight_sum[c] + bias[c]

    `Product(x)` stands for the float32 matrix x itself.
    """

    raw: torch.Tensor  # (tokens or more, columns); rows past the tokens are filler
    rows: torch.Tensor = _NOTHING  # (tokens, 2): step, low
    columns: torch.Tensor = _NOTHING  # (2, columns): weight_sum, bias

    @property
    def tokens(self) -> int:
        return self.rows.shape[0] or self.raw.shape[0]


@inline
def product_in(frame: Any) -> Any:
    """The product that a kernel takes as its first three arguments."""
    return matrix(frame, 0, np.float32), matrix(frame, 1, np.float32), matrix(frame, 2, np.float32)


@inline
def row_of(product: Any, token: int, first: int) -> Any:
    """One token's values from column `first` on, to be read by `value`."""
    raw, rows, columns = product
    source = raw[token, first:]
    if len(rows):
        return source, True, rows[token, 0], rows[token, 1], columns[0, first:], columns[1, first:]
    return source, False, np.float32(1), np.float32(0), source, source


@inline
def value(row: Any, column: int) -> Any:
    source, scaled, step, low, weight_sum, bias = row
    if scaled:
        return source[column] * step + (low * weight_sum[column] + bias[column])
    return source[column]
