"""Packed steps for CPUs: oneDNN's matrix products, joined by our own kernels."""

import torch
from torch import nn

from skimqa.engine import kernels, onednn
from skimqa.engine.kernels import Product
from skimqa.engine.operations import Matrix, Operations, Step, is_gated, positions_within
from skimqa.engine.towers import Pack


class CpuOperations(Operations):
    """fp32 and bf16."""

    pack_tokens, uses_kernels = 768, True

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(dtype, device)
        self.exact = dtype == torch.float32
        # glibc hands big blocks back to the system, and each layer would fault them in again.
        # Freeing one just under its 32 MiB ceiling teaches it to keep smaller ones.
        torch.empty(31 << 20, dtype=torch.uint8, device=device)

    def linear(self, weight: torch.Tensor, bias: torch.Tensor, stats: torch.Tensor | None) -> Step:
        if not onednn.runs_float(self.dtype):
            return super().linear(weight, bias, stats)
        multiply = self._matmul(weight, bias)
        return lambda x: multiply(self._padded(x))[: len(x)]

    def feed_forward(self, up: Matrix, down: Matrix, activation: str) -> Step:
        if activation != "gelu" or is_gated(up, down) or not onednn.runs_float(self.dtype):
            return super().feed_forward(up, down, activation)
        widen, narrow = self._matmul(*up[:2], gelu=True), self._matmul(*down[:2])
        return lambda x: narrow(widen(self._padded(x)))[: len(x)]

    def add_norm(self, norm: nn.LayerNorm) -> Step:
        settings = norm_settings(norm)
        return lambda update, residual: kernels.add_norm(as_product(update), residual, settings)

    def rms_norm(self, weight: torch.Tensor, epsilon: float) -> Step:
        weight = weight.detach().to("cpu", torch.float32)
        settings = torch.stack([weight, torch.full_like(weight, epsilon)])
        return lambda x: kernels.rms_norm(x.float().contiguous(), settings)

    def attend(
        self, qkv: Product | torch.Tensor, pack: Pack, heads: int, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        relative = None if bias is None else (bias, positions_within(bias, pack))
        longest = max(pack.lengths)
        return kernels.attend(as_product(qkv), pack.bounds, longest, heads, relative, self.exact)

    def values(self, product: Product | torch.Tensor) -> torch.Tensor:
        return kernels.values(as_product(product))

    def _matmul(self, weight: torch.Tensor, bias: torch.Tensor, gelu: bool = False) -> Step:
        weight, bias = weight.to(self.device, self.dtype), bias.to(self.device, self.dtype)
        return onednn.float_matmul(weight.contiguous(), bias.contiguous(), gelu)

    def _padded(self, x: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(onednn.padded_rows(len(x)), x.shape[1], dtype=self.dtype)
        out[: len(x)], out[len(x) :] = x, 0
        return out


def norm_settings(norm: nn.LayerNorm) -> torch.Tensor:
    """(3, width) weight, bias and epsilon."""
    rows = [norm.weight, norm.bias, torch.full_like(norm.bias, norm.eps, dtype=torch.float32)]
    return torch.stack([row.detach().to("cpu", torch.float32) for row in rows])


def as_product(x: Product | torch.Tensor) -> Product:
    return x if isinstance(x, Product) else Product(x.float().contiguous())
