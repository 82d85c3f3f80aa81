"""Packed steps for CPUs: oneDNN's matrix products, joined by our own kernels."""

import torch
import torch.nn.functional as F
from torch import nn

from skimqa.engine import kernels, onednn
from skimqa.engine.kernels import Product
from skimqa.engine.operations import Matrix, Operations, Step, positions_within
from skimqa.engine.towers import Pack


class CpuOperations(Operations):
    """fp32 and bf16."""

    pack_tokens = 768

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(dtype, device)
        # glibc hands big blocks back to the system, and each layer would fault them in again.
        # Freeing one just under its 32 MiB ceiling teaches it to keep smaller ones.
        torch.empty(31 << 20, dtype=torch.uint8, device=device)

    def linear(self, weight: torch.Tensor, bias: torch.Tensor, stats: torch.Tensor | None) -> Step:
        if not onednn.runs_float(self.dtype):
            return super().linear(weight, bias, stats)
        multiply = self._matmul(weight, bias)
        return lambda x: multiply(self._padded(x))[: len(x)]

    def feed_forward(self, up: Matrix, down: Matrix, activation: str) -> Step:
        if activation != "gelu" or not onednn.runs_float(self.dtype):
            return super().feed_forward(up, down, activation)
        widen, narrow = self._matmul(*up[:2], gelu=True), self._matmul(*down[:2])
        return lambda x: narrow(widen(self._padded(x)))[: len(x)]

    def add_norm(self, norm: nn.LayerNorm) -> Step:
        rows = [norm.weight, norm.bias, torch.full_like(norm.bias, norm.eps, dtype=torch.float32)]
        settings = torch.stack([row.to(self.device, torch.float32) for row in rows])
        return lambda update, residual: kernels.add_norm(_product(update), residual, settings)

    def attend(
        self, qkv: Product | torch.Tensor, pack: Pack, heads: int, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        relative = None if bias is None else (bias, positions_within(bias, pack))
        bounds = pack.tensor(pack.bounds)
        return kernels.attend(_product(qkv), bounds, max(pack.lengths), heads, relative)

    def values(self, product: Product | torch.Tensor) -> torch.Tensor:
        return _product(product).values()

    def _matmul(self, weight: torch.Tensor, bias: torch.Tensor, gelu: bool = False) -> Step:
        weight, bias = weight.to(self.device, self.dtype), bias.to(self.device, self.dtype)
        return onednn.float_matmul(weight.contiguous(), bias, gelu)

    def _padded(self, x: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(onednn.padded_rows(len(x)), x.shape[1], dtype=self.dtype)
        out[: len(x)], out[len(x) :] = x, 0
        return out


class Int8Operations(CpuOperations):
    """Weights are rounded per output channel, activations per token, as they come."""

    def linear(self, weight: torch.Tensor, bias: torch.Tensor, stats: torch.Tensor | None) -> Step:
        return _Int8Linear(weight, bias, stats)

    def feed_forward(self, up: Matrix, down: Matrix, activation: str) -> Step:
        if activation != "gelu":
            return Operations.feed_forward(self, up, down, activation)
        widen, narrow = _Int8Linear(*up), _Int8Linear(*down)
        return lambda x: narrow(widen(x), gelu=True)


class _Int8Linear:
    """A few input channels are far larger than the rest and would use up a token's 256 levels.

    So each channel is centred, and its size is shared between activations and weights
    (SmoothQuant, Xiao et al., 2023). The bias and the weights undo both exactly.
    """

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, stats: torch.Tensor | None):
        weight, bias = weight.to("cpu", torch.float32), bias.to("cpu", torch.float32)
        if stats is None:
            centre, factor = torch.zeros_like(weight[0]), torch.ones_like(weight[0])
        else:
            centre, spread = stats.float()
            size = weight.abs().amax(0)
            factor = (_floored(size) / _floored(spread)).sqrt()
        self.smoothing = torch.stack([centre, factor])
        bias = bias + weight @ centre

        largest = 63 if onednn.runs_int8(63) and not onednn.runs_int8(127) else 127
        smoothed = weight / factor
        steps = smoothed.abs().amax(1).clamp_(min=1e-20) / largest
        codes = smoothed.div_(steps[:, None]).round_()
        self.columns = torch.stack([codes.sum(1) * steps, bias])
        if onednn.runs_int8(largest):
            self.multiply = onednn.int8_matmul(codes.to(torch.int8), steps)
        else:
            self.multiply = lambda x: F.linear(x.float(), codes) * steps

    def __call__(self, x: Product | torch.Tensor, gelu: bool = False) -> Product:
        source = _product(x)
        rows = onednn.padded_rows(source.tokens)
        codes, scales = kernels.quantise(source, self.smoothing, rows, gelu)
        return Product(self.multiply(codes), scales, self.columns)


def _floored(sizes: torch.Tensor) -> torch.Tensor:
    """A channel that was silent on the fitting text may speak on other text."""
    return sizes.clamp(min=max(float(sizes.median()) / 2, 1e-8))


def _product(x: Product | torch.Tensor) -> Product:
    return x if isinstance(x, Product) else Product(x.float())
