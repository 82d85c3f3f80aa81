"""`HiddenStateHead` as one CPU kernel. In small torch operators it costs half a layer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from skimqa.blockskim.blocks import Blocks
from skimqa.blockskim.heads import HiddenStateHead
from skimqa.engine.kernels.compiling import routine
from skimqa.engine.kernels.launch import Kernel, carve, matrix
from skimqa.engine.kernels.team import claimed, join
from skimqa.engine.kernels.thin import GROUP, apply_linear, clear, linear_fields
from skimqa.engine.kernels.vectors import larger
from skimqa.engine.towers import Floats

_SIZE, _SPAN = HiddenStateHead.FEATURES, HiddenStateHead.SPAN
_LIVE = 2 * _SIZE  # a block's description: its features, their products with the question's, and 1
_TOKENS, _NEAR, _FAR, _OUT = np.array([7, 9, 11, 13])  # where the layers stand among the arguments


def block_chances(
    blocks: Blocks, hidden: torch.Tensor, repeated: torch.Tensor, layers: Sequence[nn.Linear]
) -> Floats:
    """(towers, blocks) the softmax of the head's logits."""
    pack, chances = blocks.pack, np.empty(blocks.shape, np.float32)
    cells = np.full(len(hidden), -1)  # stays -1 for the question
    cells[blocks.rows] = blocks.cells
    features = np.empty((len(hidden), 2 * _SIZE), np.float32)
    arguments = hidden, cells, pack.ids, pack.bounds, repeated, features, chances
    scratch = (blocks.shape[1] + 1) * (_SPAN + 3) * (_LIVE + 1) + max(pack.lengths)
    _block_chances(*arguments, linear_fields(layers), scratch=scratch)
    return chances


@Kernel
def _block_chances(frame: Any) -> None:
    me, hidden, cells = join(frame), matrix(frame, 0, np.float32), matrix(frame, 1, np.int64)[0]
    features, chances = matrix(frame, 5, np.float32), matrix(frame, 6, np.float32)
    for group in claimed(me, -(-len(hidden) // GROUP)):
        # Context tokens need only the first half of the features, the others only the second.
        start, first, stop = group * GROUP, _SIZE, _SIZE
        for cell in cells[start : start + GROUP]:
            first, stop = (first, 2 * _SIZE) if cell < 0 else (0, stop)
        apply_linear(frame, _TOKENS, hidden[start : start + GROUP], features[start:], first, stop)

    blocks = chances.shape[1]
    described, space = carve(me.scratch, blocks, _LIVE + 1)
    near, space = carve(space, blocks, _SIZE)
    far, space = carve(space, blocks, _SIZE)
    both, space = carve(space, blocks, 2 * _SIZE)
    logits, space = carve(space, blocks, 1)
    for tower in claimed(me, len(chances)):
        _describe(frame, tower, space, described)
        _convolve(frame, _NEAR, described, space, near)
        for block in range(blocks):
            for f in range(_SIZE):
                near[block, f] *= described[block, _LIVE]
        _convolve(frame, _FAR, near, space, far)
        for block in range(blocks):
            for f in range(_SIZE):
                both[block, f], both[block, _SIZE + f] = near[block, f], far[block, f]
        apply_linear(frame, _OUT, both, logits, 0, 1)
        _softmax(logits, described, chances[tower])


@routine
def _describe(frame: Any, tower: int, space: Any, out: Any) -> None:
    bounds, repeated = matrix(frame, 3, np.int64)[0], matrix(frame, 4, np.float32)[0]
    own = slice(bounds[tower], bounds[tower + 1])
    cells, ids = matrix(frame, 1, np.int64)[0][own], matrix(frame, 2, np.int64)[0][own]
    features, asking = matrix(frame, 5, np.float32)[own], 0
    question, space = carve(space, 1, _SIZE)
    twins = carve(space, len(ids), 1)[0]  # 1 for a token that the question and the context share
    for x in (out, question, twins):
        clear(x)
    for token in range(len(ids)):
        if cells[token] < 0:
            for other in range(len(ids)):
                if ids[other] == ids[token] and cells[other] >= 0:
                    twins[token, 0] = twins[other, 0] = 1
    for token in range(len(ids)):
        block, twin = cells[token] - tower * len(out), twins[token, 0]
        if cells[token] < 0:
            asking += 1
            for f in range(_SIZE):
                question[0, f] += features[token, _SIZE + f] + twin * repeated[_SIZE + f]
        else:
            out[block, _LIVE] = 1
            for f in range(_SIZE):
                out[block, f] = larger(out[block, f], features[token, f] + twin * repeated[f])
    for f in range(_SIZE):
        mean = math.tanh(question[0, f] / max(asking, 1))
        for block in range(len(out)):
            out[block, _SIZE + f] = out[block, f] * mean


@routine
def _convolve(frame: Any, layer: int, x: Any, space: Any, out: Any) -> None:
    """ReLU of the layer, on each block with its neighbours."""
    (blocks, channels), edge = x.shape, _SPAN // 2
    windows = carve(space, blocks, channels * _SPAN)[0]
    clear(windows)
    for block in range(blocks):
        for other in range(max(0, block - edge), min(blocks, block + edge + 1)):
            for channel in range(channels):
                windows[block, channel * _SPAN + other - block + edge] = x[other, channel]
    apply_linear(frame, layer, windows, out, 0, _SIZE)
    for block in range(blocks):
        for f in range(_SIZE):
            out[block, f] = larger(out[block, f], 0.0)


@routine
def _softmax(logits: Any, described: Any, out: Any) -> None:
    """Of logits[:, 0], among the live blocks."""
    peak, total = np.float32(-1e4), 0.0
    for block in range(len(out)):
        out[block] = logits[block, 0] if described[block, _LIVE] else -1e4
        peak = larger(peak, out[block])
    for block in range(len(out)):
        out[block] = math.exp(out[block] - peak)
        total += out[block]
    for block in range(len(out)):
        out[block] /= total
