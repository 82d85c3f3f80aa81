"""The steps of a packed layer, for each precision and device.

Hidden states stay in float32 between steps; only the matrix products are done in low precision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from transformers.activations import get_activation

from skimqa.engine.precision import DTYPES
from skimqa.engine.towers import Pack

# weight (outputs, inputs), bias (outputs,), and the inputs' statistics if they are known
Matrix = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]
# A step returns a tensor, or whatever else the later steps of its own class take.
Step = Callable[..., Any]


class LayerWeights(NamedTuple):
    qkv: Matrix
    mix: Matrix
    mix_norm: nn.LayerNorm
    up: Matrix
    down: Matrix
    down_norm: nn.LayerNorm
    heads: int
    activation: str


class Layer:
    """A post-norm encoder layer, step by step."""

    def __init__(self, operations: "Operations", weights: LayerWeights) -> None:
        self.operations, self.heads = operations, weights.heads
        self.qkv, self.mix = operations.linear(*weights.qkv), operations.linear(*weights.mix)
        self.feed_forward = operations.feed_forward(weights.up, weights.down, weights.activation)
        self.mix_norm = operations.add_norm(weights.mix_norm)
        self.down_norm = operations.add_norm(weights.down_norm)

    def __call__(self, pack: Pack, with_attention: bool) -> None:
        qkv = self.qkv(pack.hidden)
        if with_attention:
            parts = self.operations.values(qkv).unflatten(1, (3, self.heads, -1))
            pack.queries_keys = parts[:, 0], parts[:, 1]
        hidden = self.mix_norm(self.mix(self.operations.attend(qkv, pack, self.heads)), pack.hidden)
        pack.hidden = self.down_norm(self.feed_forward(hidden), hidden)


class Operations:
    """Plain torch, for any device. Subclasses replace steps with faster ones."""

    pack_tokens, uses_kernels = 32768, False

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device

    def layer(self, weights: LayerWeights) -> Layer:
        return Layer(self, weights)

    def linear(self, weight: torch.Tensor, bias: torch.Tensor, stats: torch.Tensor | None) -> Step:
        weight, bias = weight.to(self.device, self.dtype), bias.to(self.device, self.dtype)
        return lambda x: F.linear(x.to(self.dtype), weight, bias)

    def feed_forward(self, up: Matrix, down: Matrix, activation: str) -> Step:
        """If `up` has twice the outputs that `down` takes, the first half gates the second."""
        # The same function as gelu_new, in one operator
        activate = get_activation(activation.replace("gelu_new", "gelu_pytorch_tanh"))
        widen, narrow = self.linear(*up), self.linear(*down)

        def gated(x: torch.Tensor) -> Any:
            gate, linear = self.values(widen(x)).chunk(2, 1)
            return narrow(activate(gate.contiguous()) * linear)

        return gated if is_gated(up, down) else lambda x: narrow(activate(self.values(widen(x))))

    def add_norm(self, norm: nn.LayerNorm) -> Step:
        weight, bias = (p.detach().to(self.device, torch.float32) for p in (norm.weight, norm.bias))
        return lambda update, residual: F.layer_norm(
            residual + update, weight.shape, weight, bias, norm.eps
        )

    def rms_norm(self, weight: torch.Tensor, epsilon: float) -> Step:
        weight = weight.detach().to(self.device, torch.float32)
        return lambda x: F.rms_norm(x, weight.shape, weight, epsilon)

    def attend(
        self, qkv: Any, pack: Pack, heads: int, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        """(tokens, 3 * width) to (tokens, width).

        `bias` is float32 (heads, 2 * L - 1), for towers of up to L tokens. A scaled score gains
        the entry at key position - query position + L - 1, by the tokens' original positions.
        """
        queries, keys, values = pack.padded(qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mask = pack.slots[:, None, None]
        if bias is not None:
            at = pack.padded(positions_within(bias, pack))
            added = bias.to(qkv.dtype)[:, at[:, None] - at[:, :, None] + bias.shape[1] // 2]
            mask = added.transpose(0, 1).masked_fill(~mask, -torch.inf)
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
        return pack.unpadded(mixed.transpose(1, 2)).flatten(1)

    def values(self, product: Any) -> torch.Tensor:
        """The output of a `linear` step as a tensor, (tokens, outputs)."""
        tensor: torch.Tensor = product
        return tensor


def is_gated(up: Matrix, down: Matrix) -> bool:
    return len(up[0]) == 2 * down[0].shape[1]


def positions_within(bias: torch.Tensor, pack: Pack) -> torch.Tensor:
    """(tokens,) the original positions, once it is sure that `bias` reaches that far."""
    if pack.positions.max() > bias.shape[1] // 2:
        raise ValueError(f"A bias of {bias.shape[1]} distances is too short for these towers.")
    return pack.tensor(pack.positions)


def choose_operations(precision: str, device: torch.device) -> Operations:
    # Subclasses are imported here, so that only a CPU waits for numba.
    if device.type == "cuda":
        from skimqa.engine.cuda import CudaOperations

        return CudaOperations(DTYPES[precision], device)
    if device.type != "cpu":
        return Operations(DTYPES[precision], device)
    from skimqa.engine.cpu import CpuOperations
    from skimqa.engine.int8 import Int8Operations

    return (Int8Operations if precision == "int8" else CpuOperations)(DTYPES[precision], device)
