"""A runner whose layers pass gradients to an adapter, at nearly the packed runner's speed."""

from functools import partial
from typing import Any

import torch
from transformers.activations import get_activation

from skimqa.engine import Encoder, Pack, StockRunner
from skimqa.engine.adapter import Adapter, LowRank
from skimqa.engine.operations import Operations, choose_operations
from skimqa.engine.packed import ActivationStats, stats_key


class StudentRunner(StockRunner):
    """The frozen products run in low precision both ways, so the adapter meets rounding too."""

    def __init__(
        self, encoder: Encoder, adapter: Adapter, precision: str, stats: ActivationStats
    ) -> None:
        super().__init__(encoder)
        operations, updates = (
            choose_operations(precision, encoder.device),
            adapter.of(encoder.model),
        )
        self.pack_tokens, self.activate = operations.pack_tokens, get_activation(encoder.activation)

        def linear(layer: int, *names: str) -> _Linear:
            modules = [getattr(encoder.parts[layer], name) for name in names]
            own = stats.get(stats_key(layer, names[0]))
            return _Linear(operations, modules, [updates[module] for module in modules], own)

        self.linears = [
            [linear(i, "query", "key", "value"), *map(partial(linear, i), ("mix", "up", "down"))]
            for i in range(self.shape.depth)
        ]

    def layer(self, pack: Pack, with_attention: bool) -> None:
        (qkv, mix, up, down), parts = self.linears[pack.height], self.encoder.parts[pack.height]
        projected = qkv(pack.hidden).unflatten(1, (3, self.shape.heads, -1))
        if with_attention:
            pack.queries_keys = projected[:, 0], projected[:, 1]
        mixed = torch.cat([_attend(tower) for tower in projected.split(pack.lengths)])
        hidden = parts.mix_norm(mix(mixed.flatten(1)) + pack.hidden)
        pack.hidden = parts.down_norm(down(self.activate(up(hidden))) + hidden)


def _attend(qkv: torch.Tensor) -> torch.Tensor:
    """(tokens, 3, heads, head size) of one tower to (tokens, heads, head size)."""
    queries, keys, values = qkv.permute(1, 2, 0, 3)
    weights = (queries * queries.shape[2] ** -0.5 @ keys.mT).softmax(2)
    mixed: torch.Tensor = weights @ values
    return mixed.transpose(0, 1)


class _Linear:
    """Modules that share an input, side by side."""

    def __init__(
        self, ops: Operations, modules: list[Any], updates: list[LowRank], stats: Any
    ) -> None:
        weight, bias = (torch.cat([getattr(m, n) for m in modules]) for n in ("weight", "bias"))
        self.values, self.updates = ops.values, updates
        self.ahead = ops.linear(weight.detach(), bias.detach(), stats)
        self.back = ops.linear(weight.detach().T.contiguous(), torch.zeros_like(weight[0]), None)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        down = torch.cat([update.down for update in self.updates])
        up = torch.block_diag(*(update.up for update in self.updates))
        product: torch.Tensor = _Product.apply(x, down, up, self)
        return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, down: Any, up: Any, linear: _Linear) -> Any:
        narrow = (down @ x.T).T  # BLAS is thrice as fast with the thin matrix on the left
        ctx.linear = linear
        ctx.save_for_backward(x, down, up, narrow)
        return linear.values(linear.ahead(x.contiguous())).float().addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, slope: Any) -> Any:
        (x, down, up, narrow), linear = ctx.saved_tensors, ctx.linear
        inner, onward = (up.T.contiguous() @ slope.T).T, None
        if ctx.needs_input_grad[0]:
            onward = linear.values(linear.back(slope.contiguous())).float().addmm_(inner, down)
        return onward, inner.T @ x, (narrow.T @ slope).T, None
