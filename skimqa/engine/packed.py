"""The fast runner: the live tokens of many towers in one matrix, on its own copy of the weights."""

import copy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from skimqa.engine.families import Encoder
from skimqa.engine.operations import Layer, LayerWeights, Matrix, choose_operations
from skimqa.engine.towers import Pack, Tower

# Per-channel statistics of each matrix's input, (2, inputs): mean and spread. Keys: `stats_key`.
ActivationStats = dict[str, torch.Tensor]


def stats_key(layer: int, part: str) -> str:
    return f"{layer}.{part}"


class PackedRunner:
    def __init__(
        self,
        encoder: Encoder,
        precision: str,
        device: torch.device,
        stats: ActivationStats | None = None,
    ) -> None:
        self.encoder, self.shape, self.device = encoder, encoder.shape, device
        self.operations = choose_operations(precision, device)
        self.pack_tokens = self.operations.pack_tokens
        self.embeddings = float32_twin(encoder.embeddings, device)
        self.projection = encoder.projection and float32_twin(encoder.projection, device)
        self.span_head = float32_twin(encoder.span_head, device)
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            # ALBERT's layers share their weights, but in int8 each has statistics of its own.
            made: dict[Any, Layer] = {}
            self.layers = []
            for index, parts in enumerate(encoder.parts):
                key = index if precision == "int8" and stats else id(parts.up)
                if key not in made:
                    made[key] = self.operations.layer(_weights(encoder, index, stats or {}))
                self.layers.append(made[key])
            # Kernels compile when they first run, which should not be in the first question.
            towers = [Tower(np.zeros(1, np.int64), np.zeros(1, np.int64), range(1))]
            self.layer(Pack(towers, self.embed(towers)), with_attention=False)

    def embed(self, towers: list[Tower]) -> torch.Tensor:
        for tower in towers:
            tower.uses_kernels = self.operations.uses_kernels
        hidden: torch.Tensor = self.embeddings(**self.encoder.embedding_inputs(towers, self.device))
        return self.projection(hidden[0]) if self.projection else hidden[0]

    def layer(self, pack: Pack, with_attention: bool) -> None:
        self.layers[pack.height](pack, with_attention)

    def finish(self, pack: Pack) -> torch.Tensor:
        if isinstance(self.span_head, nn.Identity):
            return pack.hidden.cpu()
        return F.linear(pack.hidden, self.span_head.weight, self.span_head.bias).cpu()


def _weights(encoder: Encoder, index: int, stats: ActivationStats) -> LayerWeights:
    parts = encoder.parts[index]

    def matrix(*names: str) -> Matrix:
        modules = [getattr(parts, name) for name in names]
        weights, biases = [m.weight for m in modules], [m.bias for m in modules]
        weight = torch.cat(weights) if len(names) > 1 else weights[0]
        return weight.detach(), torch.cat(biases), stats.get(stats_key(index, names[0]))

    attention = matrix("query", "key", "value"), matrix("mix"), parts.mix_norm
    feed_forward = matrix("up"), matrix("down"), parts.down_norm
    return LayerWeights(*attention, *feed_forward, encoder.shape.heads, encoder.activation)


def float32_twin(module: nn.Module, device: torch.device) -> Any:
    """A copy for inference that shares the original's storage where it can."""
    shared = {
        id(weight): nn.Parameter(weight.detach().to(device, torch.float32), requires_grad=False)
        for weight in module.parameters()
    }
    return copy.deepcopy(module, shared).to(device).eval()
