"""A whole int8 layer in one kernel. On a short tower, Python between the steps costs a tenth."""

from typing import Any

import numpy as np
import torch

from skimqa.engine.kernels.attention import attend_towers, attention_scratch
from skimqa.engine.kernels.compiling import routine
from skimqa.engine.kernels.launch import Kernel, floats, matrix, number, view
from skimqa.engine.kernels.multiply import multiply_panels
from skimqa.engine.kernels.rowwise import add_norm_rows, quantise_rows
from skimqa.engine.kernels.team import Member, join

# Where things stand among the kernel's arguments
_RAW, _SCALES, _CODES = 4, 5, 6
_QKV, _MIX, _UP, _DOWN, _MIX_NORM, _DOWN_NORM = np.array([7, 10, 13, 16, 19, 20])


def int8_layer(
    hidden: torch.Tensor,
    bounds: torch.Tensor,
    longest: int,
    heads: int,
    weights: list[torch.Tensor],
) -> torch.Tensor:
    """(tokens, width) to (tokens, width), for a post-norm layer with GELU.

    `weights` holds the smoothing, panels and columns of each of the four matrices, then the norms.
    """
    (tokens, width), inner = hidden.shape, weights[_DOWN - _QKV].shape[1]
    widest, out = max(3 * width, inner), floats(tokens, width)
    space = floats(tokens, widest), floats(tokens, 2), floats(tokens, widest // 4)
    scratch = max(widest, attention_scratch(longest, width // heads))
    _int8_layer(hidden, bounds[None], heads, out, *space, *weights, scratch=scratch)
    return out


@Kernel
def _int8_layer(frame: Any) -> None:
    me, hidden, out = join(frame), matrix(frame, 0, np.float32), matrix(frame, 3, np.float32)
    bounds, heads, nothing = matrix(frame, 1, np.int64)[0], number(frame, 2), hidden[:0]
    # Every product takes the place of the last one, and `out` holds what lies between them.
    qkv = _linear(me, frame, _QKV, _MIX, (hidden, nothing, nothing))
    attend_towers(me, qkv, bounds, heads, (nothing, bounds), np.bool_(False), out)
    mixed = _linear(me, frame, _MIX, _UP, (out, nothing, nothing))
    add_norm_rows(me, mixed, hidden, matrix(frame, _MIX_NORM, np.float32), out)
    wide = _linear(me, frame, _UP, _DOWN, (out, nothing, nothing))
    narrow = _linear(me, frame, _DOWN, _DOWN, wide)
    add_norm_rows(me, narrow, out, matrix(frame, _DOWN_NORM, np.float32), out)


@routine
def _linear(me: Member, frame: Any, at: int, following: int, source: Any) -> Any:
    smoothing, columns = matrix(frame, at, np.float32), matrix(frame, at + 2, np.float32)
    panels, ahead = matrix(frame, at + 1, np.int32), matrix(frame, following + 1, np.int32)
    (tokens, inputs), scales = source[0].shape, matrix(frame, _SCALES, np.float32)
    codes = view(number(frame, _CODES), tokens, inputs, np.uint8)
    raw = view(number(frame, _RAW), tokens, columns.shape[1], np.float32)
    quantise_rows(me, source, smoothing, codes, scales, at == _DOWN)
    multiply_panels(me, view(codes.ctypes.data, tokens, inputs // 4, np.int32), panels, ahead, raw)
    return raw, scales, columns
