"""The output of a matrix product, with its dequantisation left to whichever kernel reads it."""

from typing import Any, NamedTuple

import numpy as np
import torch

from skimqa.engine.kernels.compiling import inline
from skimqa.engine.kernels.launch import floats, matrix
from skimqa.engine.kernels.vectors import load

_NOTHING = floats(0, 2)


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
def read(product: Any, token: int, column: int, lanes: int) -> Any:
    """A vector of one token's values, from `column` on."""
    raw, rows, columns = product
    found = load(raw, token, column, lanes)
    if len(rows):
        weight_sum, bias = load(columns, 0, column, lanes), load(columns, 1, column, lanes)
        found = found * rows[token, 0] + (weight_sum * rows[token, 1] + bias)
    return found
