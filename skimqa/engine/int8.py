"""Packed steps in int8. Weights are rounded per output channel, activations per token."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from skimqa.engine import kernels, onednn
from skimqa.engine.cpu import CpuOperations, as_product, norm_settings
from skimqa.engine.kernels import Activation, Product
from skimqa.engine.kernels.tiles import TILE_COLUMNS
from skimqa.engine.operations import Layer, LayerWeights, Matrix, Operations, Step, is_gated
from skimqa.engine.towers import Pack

# These differ by less than 0.001, far below an int8 step, so one kernel serves them all.
_GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")


class Int8Operations(CpuOperations):
    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(dtype, device)
        self.exact, self.store = False, kernels.PanelStore()

    def layer(self, weights: LayerWeights) -> Layer:
        matrices = weights.qkv, weights.mix, weights.up, weights.down
        fusable = (
            weights.activation in _GELUS
            and not is_gated(weights.up, weights.down)
            and len(weights.mix[0]) // weights.heads % TILE_COLUMNS == 0
            and all(_suits_kernel(weight) for weight, _, _ in matrices)
        )
        return (_FusedLayer if fusable else Layer)(self, weights)

    def linear(self, weight: torch.Tensor, bias: torch.Tensor, stats: torch.Tensor | None) -> Step:
        return _Linear(self.store, weight, bias, stats)

    def feed_forward(self, up: Matrix, down: Matrix, activation: str) -> Step:
        if activation not in _GELUS:
            return Operations.feed_forward(self, up, down, activation)
        kind = Activation.GATED_GELU if is_gated(up, down) else Activation.GELU
        return _FeedForward(self.linear(*up), self.linear(*down), kind)


class _Linear:
    """A few input channels are far larger than the rest and would use up a token's 256 levels.

    So each channel is centred, and its size is shared between activations and weights
    (SmoothQuant, Xiao et al., 2023). The bias and the weights undo both exactly.
    """

    def __init__(
        self,
        store: kernels.PanelStore,
        weight: torch.Tensor,
        bias: torch.Tensor,
        stats: torch.Tensor | None,
    ) -> None:
        weight, bias = weight.to("cpu", torch.float32), bias.to("cpu", torch.float32)
        if stats is None:
            centre, factor = torch.zeros_like(weight[0]), torch.ones_like(weight[0])
        else:
            centre, spread = stats.float()
            size = _largest(weight, 0)
            factor = (_floored(size) / _floored(spread)).sqrt()
        self.smoothing = torch.stack([centre, factor])
        bias = bias + weight @ centre

        smoothed, own = weight / factor, _suits_kernel(weight)
        if kernels.sums_in_16_bits() if own else not onednn.runs_int8(127):
            steps = kernels.largest_short_sums(smoothed) / 126  # rounding four weights can add 2
        else:
            steps = _largest(smoothed, 1) / 127
        steps.clamp_(min=1e-20)
        codes = smoothed.div_(steps[:, None]).round_()
        self.columns = torch.stack([codes.sum(1) * steps, bias])
        self.panels = store.add(codes.to(torch.int8), steps) if own else None
        if self.panels is not None:
            self.multiply: Step = partial(kernels.multiply, panels=self.panels)
        elif onednn.runs_int8(63):
            self.multiply = onednn.int8_matmul(codes.to(torch.int8), steps)
        else:
            self.multiply = lambda x: F.linear(x.float(), codes) * steps

    def __call__(
        self, x: Product | torch.Tensor, activation: Activation = Activation.NONE
    ) -> Product:
        source = as_product(x)
        rows = onednn.padded_rows(source.tokens) if self.panels is None else source.tokens
        codes, scales = kernels.quantise(source, self.smoothing, rows, activation)
        return Product(self.multiply(codes), scales, self.columns)


class _FeedForward:
    def __init__(self, widen: Step, narrow: Step, activation: Activation) -> None:
        self.widen, self.narrow, self.activation = widen, narrow, activation

    def __call__(self, x: torch.Tensor) -> Any:
        return self.narrow(self.widen(x), self.activation)


class _FusedLayer(Layer):
    """The same steps on the same weights, in one kernel."""

    def __init__(self, operations: Operations, weights: LayerWeights) -> None:
        super().__init__(operations, weights)
        inner: Any = self.feed_forward
        linears: list[Any] = [self.qkv, self.mix, inner.widen, inner.narrow]
        self.norms = [norm_settings(weights.mix_norm), norm_settings(weights.down_norm)]
        matrices = [x for m in linears for x in (m.smoothing, m.panels, m.columns)]
        self.fields, self.inner = kernels.fields(*matrices, *self.norms), len(weights.up[0])

    def __call__(self, pack: Pack, with_attention: bool) -> None:
        if with_attention:
            return super().__call__(pack, with_attention)
        pack.hidden = kernels.int8_layer(
            pack.hidden, pack.bounds, max(pack.lengths), self.heads, self.inner, self.fields
        )

    def __deepcopy__(self, _memo: Any) -> "_FusedLayer":
        return self  # a copy of `fields` would point at weights that the copy does not own


def _suits_kernel(weight: torch.Tensor) -> bool:
    return kernels.can_multiply(*weight.shape)


def _largest(x: torch.Tensor, dim: int) -> torch.Tensor:
    """x.abs().amax(dim), without a copy of x."""
    return torch.maximum(x.amax(dim), -x.amin(dim))


def _floored(sizes: torch.Tensor) -> torch.Tensor:
    """A channel that was silent on the fitting text may speak on other text."""
    return sizes.clamp(min=max(float(sizes.median()) / 2, 1e-8))
