"""uint8 by int8 matrix products for CPUs with AVX-512 VNNI, or with AVX2 and no VNNI.

Skimming leaves few rows, so each weight comes from main memory to be used a few dozen times.
A library waits for them. This kernel fetches the next panel of weights while it multiplies by the
current one, at the pace that has them arrive just in time.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import types
from numba.core import cgutils

from skimqa.engine.kernels.compiling import cpu_has, intrinsic, routine
from skimqa.engine.kernels.emitting import FLOAT, INT32, Emitter, call, prefetch
from skimqa.engine.kernels.launch import CACHE_LINE, Kernel, floats, has_team, matrix
from skimqa.engine.kernels.team import Member, claimed, join

_VNNI = cpu_has("avx512vnni")
# A tile's sums, _TILE_ROWS by _PANEL outputs, take 24 of 32 registers, or 8 of AVX2's 16.
_LANES, _PANEL, _TILE_ROWS = (16, 64, 6) if _VNNI else (8, 16, 4)
_QUADS = 1 if _VNNI else 2  # of inputs, in each turn of the inner loop
_BLOCK_ROWS = 192 if _VNNI else 96  # their codes stay in the L2 cache while the weights pass
_FLOATS, _SHORTS = ir.VectorType(FLOAT, _LANES), ir.VectorType(ir.IntType(16), 16)


def can_multiply(outputs: int, inputs: int) -> bool:
    """oneDNN is left AMX and AVX-VNNI, and the platforms where this would have one thread."""
    suits = not cpu_has("amx-int8") if _VNNI else cpu_has("avx2") and not cpu_has("avxvnni")
    return suits and has_team() and outputs % _PANEL == 0 and inputs % (4 * _QUADS) == 0


def sums_in_16_bits() -> bool:
    """Whether the weights must pass `largest_short_sums`."""
    return not _VNNI


def largest_short_sums(weight: torch.Tensor) -> torch.Tensor:
    """(outputs, inputs) to (outputs,). Products are exact while this is at most 128 for the codes.

    Without VNNI, the products of inputs 0, 1, 4 and 5 of every eight are summed in 16 bits, and so
    are the others. Weights of one sign decide how large such a sum can be.
    """
    groups = F.pad(weight, (0, -weight.shape[1] % 8)).unflatten(1, (-1, 2, 2, 2)).unbind(2)
    a, b, c, d = (x for pairs in groups for x in pairs.unbind(3))
    doubled: torch.Tensor = a.abs() + b.abs() + c.abs() + d.abs() + (a + b + c + d).abs()
    return doubled.flatten(1).amax(1) / 2


class PanelStore:
    """Holds matrices end to end, in arrays so large that NumPy asks Linux for huge pages."""

    def __init__(self) -> None:
        self.spare = torch.empty(0, dtype=torch.int32, device="cpu")

    def add(self, codes: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        """int8 codes (outputs, inputs) and their float32 steps (outputs,), in the order of use.

        Returns int32 (panels, …): for each four inputs the codes of a panel, then its steps.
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
    """out[:height, :_PANEL] = codes[:height] @ panel, while wanted[:depth * pace] is prefetched."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Emitter(_LANES, context, builder, signature, arguments)
        (height, depth, pace), columns = arguments[4:], range(0, _PANEL, _LANES)

        def weights(row: Any) -> dict[int, Any]:
            first = builder.mul(row, row.type(_PANEL))
            return {c: code.load(1, builder.add(first, row.type(c))) for c in columns}

        for rows in range(1, _TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", height, height.type(rows))):
                sums = [{c: code.zeros(INT32) for c in columns} for _ in range(rows)]
                bounds = depth.type(0), depth, depth.type(_QUADS)
                with cgutils.for_range_slice(builder, *bounds) as (first, _):
                    prefetch(builder, code.address(3, builder.mul(first, pace)), level=2)
                    quads = [builder.add(first, first.type(extra)) for extra in range(_QUADS)]
                    code.add_products(sums, quads, weights, _add_quads)
                for c, steps in weights(depth).items():
                    for r in range(rows):
                        whole = builder.sitofp(builder.load(sums[r][c]), _FLOATS)
                        code.store(builder.fmul(whole, builder.bitcast(steps, _FLOATS)), 2, r, c)

    return types.void(codes, panel, out, wanted, types.intp, types.intp, types.intp), emit


def _add_quads(builder: Any, total: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """`pairs` are codes and weights, with four of them in each lane."""
    if _VNNI:
        return call(builder, "x86.avx512.vpdpbusd.512", total, *pairs[0])
    as_bytes = [[builder.bitcast(x, ir.VectorType(ir.IntType(8), 32)) for x in p] for p in pairs]
    shorts = [call(builder, "x86.avx2.pmadd.ub.sw", *pair, returns=_SHORTS) for pair in as_bytes]
    # Widening takes a multiplier's turn, so doing it once for two quads gains a third.
    wide = call(builder, "x86.avx2.pmadd.wd", builder.add(*shorts), _SHORTS(1), returns=total.type)
    return builder.add(total, wide)
