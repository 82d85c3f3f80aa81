"""uint8 by int8 matrix products for CPUs with AVX-512 VNNI.

Skimming leaves few rows, so each weight comes from main memory to be used a few dozen times.
A library waits for them. This kernel fetches the next panel of weights while it multiplies by the
current one, at the pace that has them arrive just in time.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skimqa.engine.kernels.compiling import cpu_has, intrinsic, routine
from skimqa.engine.kernels.emitting import FLOAT, INT32, Emitter, call, prefetch
from skimqa.engine.kernels.launch import CACHE_LINE, Kernel, floats, has_team, matrix
from skimqa.engine.kernels.team import Member, claimed, join

_PANEL = 64  # outputs
_TILE_ROWS = 6  # with a panel, 24 of the 32 registers
_BLOCK_ROWS = 192  # their codes stay in the L2 cache while the weights pass
_FLOATS = ir.VectorType(FLOAT, 16)


def can_multiply(outputs: int, inputs: int) -> bool:
    """oneDNN is faster where it has AMX, or threads that this kernel would lack."""
    suits = cpu_has("avx512vnni") and not cpu_has("amx-int8") and has_team()
    return suits and outputs % _PANEL == 0 and inputs % 4 == 0


class PanelStore:
    """Holds matrices end to end, in arrays so large that NumPy asks Linux for huge pages."""

    def __init__(self) -> None:
        self.spare = torch.empty(0, dtype=torch.int32, device="cpu")

    def add(self, codes: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        """int8 codes (outputs, inputs) and their float32 steps (outputs,), in the order of use.

        Returns int32 (panels, …): for each four inputs the codes of 64 outputs, then their steps.
        """
        quads = torch.cat([x.contiguous().view(torch.int32) for x in (codes, steps[:, None])], 1)
        if len(self.spare) < quads.numel():
            fresh = np.empty(max(quads.numel() + CACHE_LINE, 1 << 23), np.int32)
            self.spare = torch.from_numpy(fresh[-fresh.ctypes.data // 4 % CACHE_LINE :])
        own, self.spare = self.spare[: quads.numel()], self.spare[quads.numel() :]
        panels = quads.unflatten(0, (-1, _PANEL)).transpose(1, 2)
        return own.view(panels.shape).copy_(panels).flatten(1)


def multiply(codes: torch.Tensor, panels: torch.Tensor) -> torch.Tensor:
    """uint8 codes (rows, inputs) to their float32 product with the weights, (rows, outputs)."""
    out = floats(len(codes), len(panels) * _PANEL)
    _multiply(codes.view(torch.int32), panels, out)
    return out


@Kernel
def _multiply(frame: Any) -> None:
    panels = matrix(frame, 1, np.int32)
    multiply_panels(
        join(frame), matrix(frame, 0, np.int32), panels, panels, matrix(frame, 2, np.float32)
    )


@routine
def multiply_panels(me: Member, codes: Any, panels: Any, following: Any, out: Any) -> None:
    """`codes` are four to an int32. `following` is the weights of the next product."""
    rows, count, threads = len(out), len(panels), len(me.board)
    # Many threads need more items than there are panels.
    blocks = max(-(-rows // _BLOCK_ROWS), min(rows // (2 * _TILE_ROWS), -(-3 * threads // count)))
    own_last = blocks * count * (me.place + 1) // threads - 1
    own_next = blocks * len(following) * me.place // threads % len(following)
    for item in claimed(me, blocks * count):
        block, panel = divmod(item, count)
        ahead = following[own_next] if item == own_last else panels[(panel + 1) % count]
        start, stop = rows * block // blocks, rows * (block + 1) // blocks
        tiles = -(-(stop - start) // _TILE_ROWS)
        pace = -(-_PANEL // max(tiles, 4))  # at most a cache line for each turn of the inner loop
        for tile in range(tiles):
            first = start + (stop - start) * tile // tiles
            height = start + (stop - start) * (tile + 1) // tiles - first
            depth = codes.shape[1]
            sums, wanted = out[first:, panel * _PANEL :], ahead[tile * pace * depth :]
            _multiply_tile(codes[first:], panels[panel], sums, wanted, height, depth, pace)


@intrinsic
def _multiply_tile(
    _context: Any, codes: Any, panel: Any, out: Any, wanted: Any, height: Any, depth: Any, pace: Any
) -> Any:
    """out[:height, :64] = codes[:height] @ panel, while wanted[:depth * pace] is prefetched."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Emitter(16, context, builder, signature, arguments)
        (height, depth, pace), columns = arguments[4:], range(0, _PANEL, 16)

        def weights(row: Any) -> dict[int, Any]:
            first = builder.mul(row, row.type(_PANEL))
            return {c: code.load(1, builder.add(first, row.type(c))) for c in columns}

        for rows in range(1, _TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", height, height.type(rows))):
                sums = [{c: code.zeros(INT32) for c in columns} for _ in range(rows)]
                with cgutils.for_range(builder, depth) as loop:
                    prefetch(builder, code.address(3, builder.mul(loop.index, pace)), level=2)
                    code.add_products(sums, loop.index, weights(loop.index), _add_quads)
                for c, steps in weights(depth).items():
                    for r in range(rows):
                        whole = builder.sitofp(builder.load(sums[r][c]), _FLOATS)
                        code.store(builder.fmul(whole, builder.bitcast(steps, _FLOATS)), 2, r, c)

    return types.void(codes, panel, out, wanted, types.intp, types.intp, types.intp), emit


def _add_quads(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    return call(builder, "x86.avx512.vpdpbusd.512", total, codes, weights)
