"""Packed steps for NVIDIA GPUs: torch's own, with flash attention on the pack as it lies."""

import logging
from functools import cache

import torch
import torch.nn.functional as F

from skimqa.engine.operations import Operations
from skimqa.engine.towers import Pack

logger = logging.getLogger(__name__)


class CudaOperations(Operations):
    """No step reads a value back, so the host can queue layer after layer."""

    def attend(
        self, qkv: torch.Tensor, pack: Pack, heads: int, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        if bias is None and runs_flash(qkv.device, qkv.dtype, qkv.shape[1] // 3 // heads):
            return _flash(qkv, pack.device_bounds, max(pack.lengths), heads)
        return super().attend(qkv, pack, heads, bias)


def _flash(qkv: torch.Tensor, bounds: torch.Tensor, longest: int, heads: int) -> torch.Tensor:
    from torch.nn.attention.varlen import varlen_attn

    queries, keys, values = qkv.unflatten(1, (3, heads, -1)).unbind(1)
    mixed = varlen_attn(queries, keys, values, bounds, bounds, longest, longest)
    assert isinstance(mixed, torch.Tensor)
    return mixed.flatten(1)


@cache
def runs_flash(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """It needs half precision, Ampere or later, certain head sizes, and a torch built with it."""
    seed = torch.Generator().manual_seed(0)
    qkv = torch.randn(12, 3, 2, head_size, generator=seed, dtype=torch.float32, device="cpu")
    towers = [tower.permute(1, 2, 0, 3) for tower in qkv.split([5, 7])]
    expected = torch.cat([F.scaled_dot_product_attention(*tower) for tower in towers], 1)
    try:
        bounds = torch.tensor([0, 5, 12], dtype=torch.int32, device=device)
        found = _flash(qkv.flatten(1).to(device, dtype), bounds, 7, heads=2)
    except (RuntimeError, ImportError) as error:
        logger.info("Attention will be padded, since flash attention cannot run here: %s", error)
        return False
    return bool((found.float().cpu() - expected.transpose(0, 1).flatten(1)).abs().max() < 0.1)
