"""T5's encoder as a runner of the engine, with the decoder that reads what it finishes."""

import numpy as np
import torch
import torch.nn.functional as F

from skimqa.ape.cost import T5Shape
from skimqa.ape.decoder import Decoder
from skimqa.ape.weights import Weights
from skimqa.engine import Encoder, Pack, Shape, Tower
from skimqa.engine.adapter import Adapter
from skimqa.engine.operations import Step, choose_operations
from skimqa.engine.packed import ActivationStats


class FusionRunner:
    """For towers of up to `longest` tokens."""

    def __init__(self, weights: Weights, longest: int) -> None:
        self.shape: Shape = T5Shape.of(weights.config)
        self.operations, self.pack_tokens = weights.operations, weights.operations.pack_tokens
        self.embeddings = weights.matrix("encoder.embed_tokens")
        self.bias = weights.position_bias("encoder", 1, 2 * longest - 1, longest - 1)[:, 0]
        self.layers = [
            self._layer(weights, f"encoder.block.{index}.layer")
            for index in range(self.shape.depth)
        ]
        self.final_norm = weights.norm("encoder.final_layer_norm")
        self.decoder = Decoder(weights)

    def embed(self, towers: list[Tower]) -> torch.Tensor:
        ids = torch.from_numpy(np.concatenate([tower.ids for tower in towers]))
        return F.embedding(ids.to(self.embeddings.device), self.embeddings)

    def layer(self, pack: Pack, with_attention: bool) -> None:
        pack.hidden = self.layers[pack.height](pack.hidden, pack, with_attention)

    def finish(self, pack: Pack) -> torch.Tensor:
        """(tokens, width) what the decoder attends to."""
        states: torch.Tensor = self.final_norm(pack.hidden)
        return states

    def _layer(self, weights: Weights, name: str) -> Step:
        attention, operations = f"{name}.0.SelfAttention", self.operations
        norm, mix = weights.norm(f"{name}.0.layer_norm"), weights.linear(f"{attention}.o")
        project = weights.linear(*(f"{attention}.{part}" for part in "qkv"))
        feed_forward, heads, bias = weights.feed_forward(f"{name}.1"), self.shape.heads, self.bias

        def step(x: torch.Tensor, pack: Pack, with_attention: bool) -> torch.Tensor:
            qkv = project(norm(x))
            if with_attention:
                parts = operations.values(qkv).unflatten(1, (3, heads, -1))
                pack.queries_keys = parts[:, 0], parts[:, 1]
            x = x + operations.values(mix(operations.attend(qkv, pack, heads, bias)))
            out: torch.Tensor = feed_forward(x)
            return out

        return step


def fusion_runner(
    view: Encoder,
    precision: str,
    device: torch.device,
    stats: ActivationStats | None,
    adapter: Adapter | None,
) -> FusionRunner:
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        weights = Weights(view.model, choose_operations(precision, device), adapter, stats)
        return FusionRunner(weights, 2 * view.max_tokens)  # a prompt comes on top of a window
