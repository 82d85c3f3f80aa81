"""A whole int8 layer in one kernel. On a short tower, Python between the steps costs a tenth."""

from typing import Any

import numpy as np
import torch

from skimqa.engine.kernels.attention import attend_towers, attention_scratch
from skimqa.engine.kernels.compiling import routine
from skimqa.engine.kernels.launch import CACHE_LINE, Kernel, carve, floats, matrix, number, view
from skimqa.engine.kernels.multiply import multiply_panels
from skimqa.engine.kernels.rowwise import Activation, add_norm_rows, quantise_rows
from skimqa.engine.kernels.team import Member, join

# Where the weights stand among the kernel's arguments
_QKV, _MIX, _UP, _DOWN, _MIX_NORM, _DOWN_NORM = np.array([6, 9, 12, 15, 18, 19])


def int8_layer(
    hidden: torch.Tensor,
    bounds: np.ndarray,
    longest: int,
    heads: int,
    inner: int,
    weights: list[int],
) -> torch.Tensor:
    """(tokens, width) to (tokens, width), for a post-norm layer with GELU.

    `weights` is the `fields` of the four matrices' smoothing, panels and columns, then the norms.
    """
    tokens, width = hidden.shape
    widest, out = max(3 * width, inner), floats(tokens, width)
    space = floats(1, tokens * (widest + widest // 4 + 2) + CACHE_LINE)
    scratch = max(widest, attention_scratch(longest, width // heads))
    _int8_layer(hidden, bounds, heads, out, space, widest, weights, scratch=scratch)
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
    (tokens, inputs), space = source[0].shape, matrix(frame, 4, np.float32)[0]
    raw = view(space.ctypes.data, tokens, columns.shape[1], np.float32)
    scales, space = carve(space[tokens * number(frame, 5) :], tokens, 2)
    codes = view(space.ctypes.data, tokens, inputs, np.uint8)
    activation = Activation.GELU if at == _DOWN else Activation.NONE
    quantise_rows(me, source, smoothing, codes, scales, activation.value)
    multiply_panels(me, view(codes.ctypes.data, tokens, inputs // 4, np.int32), panels, ahead, raw)
    return raw, scales, columns
