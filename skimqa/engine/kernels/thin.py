"""float32 products with a few dozen outputs, for the heads that judge towers.

They read a module's weights where they lie, so there is no copy to go stale in training.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import nn

from skimqa.engine.kernels.compiling import inline, pasted, routine
from skimqa.engine.kernels.launch import fields, matrix
from skimqa.engine.kernels.vectors import plus

GROUP = 4  # rows that share each load of a weight


def linear_fields(layers: Iterable[nn.Linear]) -> list[int]:
    """Two arguments for each layer."""
    return fields(*(part for layer in layers for part in (layer.weight, layer.bias)))


@pasted
def apply_linear(frame: Any, at: int, x: Any, out: Any, first: int, stop: int) -> None:
    """out[:len(x), first:stop] = those outputs of the layer at argument number `at`."""
    weight, bias = matrix(frame, at, np.float32), matrix(frame, at + 1, np.float32)
    _multiply(x, weight, bias, out, np.int64(first), np.int64(stop))


@routine
def _multiply(x: Any, weight: Any, bias: Any, out: Any, first: int, stop: int) -> None:
    last = len(x) - 1
    for a in range(0, len(x), GROUP):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for output in range(first, stop):
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for k in range(x.shape[1]):
                own = weight[output, k]
                sum_a, sum_b = plus(sum_a, x[a, k] * own), plus(sum_b, x[b, k] * own)
                sum_c, sum_d = plus(sum_c, x[c, k] * own), plus(sum_d, x[d, k] * own)
            out[a, output], out[b, output] = sum_a + bias[0, output], sum_b + bias[0, output]
            out[c, output], out[d, output] = sum_c + bias[0, output], sum_d + bias[0, output]


@inline
def clear(x: Any) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            x[row, column] = 0
