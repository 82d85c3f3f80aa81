"""`LayerHead` as one CPU kernel, in place of thirty small torch operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from skimqa.adaptive.heads import LayerHead
from skimqa.engine import Pack
from skimqa.engine.kernels.compiling import inline
from skimqa.engine.kernels.launch import Kernel, carve, floats, matrix
from skimqa.engine.kernels.team import claimed, join
from skimqa.engine.kernels.thin import GROUP, apply_linear, clear, linear_fields
from skimqa.engine.kernels.vectors import larger
from skimqa.engine.towers import Floats

_SIZE = LayerHead.FEATURES
_QUESTION, _FIRST = _SIZE + 2, 2 * _SIZE + 2  # where their features stand after the context's
_TOKENS, _MIX, _OUT = np.array([6, 8, 10])  # where the layers stand among the arguments


def tower_logits(
    pack: Pack, hidden: torch.Tensor, layers: Sequence[nn.Linear], calibration: torch.Tensor
) -> tuple[Floats, torch.Tensor]:
    """Calibrated has-answer logits (towers,), and start and end logits (tokens, 2)."""
    projected, logits = floats(len(hidden), _SIZE + 2), np.empty(len(pack.towers), np.float32)
    arguments = hidden, pack.in_context.view(np.uint8), pack.bounds, calibration, projected, logits
    _tower_logits(*arguments, linear_fields(layers), scratch=6 * _SIZE)
    return logits, projected[:, _SIZE:]


@Kernel
def _tower_logits(frame: Any) -> None:
    me, hidden, in_context = join(frame), matrix(frame, 0, np.float32), matrix(frame, 1, np.uint8)
    bounds, calibration = matrix(frame, 2, np.int64)[0], matrix(frame, 3, np.float32)[0]
    projected, logits = matrix(frame, 4, np.float32), matrix(frame, 5, np.float32)[0]
    for group in claimed(me, -(-len(hidden) // GROUP)):
        rows = hidden[group * GROUP : (group + 1) * GROUP]
        apply_linear(frame, _TOKENS, rows, projected[group * GROUP :], 0, _SIZE + 2)

    pooled, space = carve(me.scratch, 1, 3 * _SIZE + 2)
    mixed = carve(space, 1, _SIZE)[0]
    for tower in claimed(me, len(logits)):
        clear(pooled)
        asking = 0
        for token in range(bounds[tower], bounds[tower + 1]):
            own = projected[token]
            if in_context[0, token]:
                for f in range(_SIZE):
                    pooled[0, f] = larger(pooled[0, f], own[f])
                for f in range(_SIZE, _SIZE + 2):
                    pooled[0, f] = larger(pooled[0, f], _quarter_softplus(own[f]))
            else:
                asking += 1
                for f in range(_SIZE):
                    pooled[0, _QUESTION + f] += larger(own[f], 0.0)
        for f in range(_SIZE):
            pooled[0, _QUESTION + f] /= max(asking, 1)
            pooled[0, _FIRST + f] = larger(projected[bounds[tower], f], 0.0)
        apply_linear(frame, _MIX, pooled, mixed, 0, _SIZE)
        for f in range(_SIZE):
            mixed[0, f] = larger(mixed[0, f], 0.0)
        apply_linear(frame, _OUT, mixed, pooled, 0, 1)
        logits[tower] = pooled[0, 0] * calibration[0] + calibration[1]


@inline
def _quarter_softplus(x: float) -> Any:
    return (larger(x, 0.0) + math.log1p(math.exp(-abs(x)))) / 4
