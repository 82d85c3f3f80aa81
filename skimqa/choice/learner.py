"""A runner whose layers pass gradients to the encoder's own weights, with no padding."""

import torch
import torch.nn.functional as F
from transformers.activations import get_activation

from skimqa.engine import Encoder, Pack, PackedRunner, StockRunner, onednn
from skimqa.engine.operations import Operations
from skimqa.engine.precision import fastest_precision


class Learner(StockRunner):
    """Products run in bf16 where that is fast, and the `frozen` lowest layers run packed."""

    def __init__(self, encoder: Encoder, frozen: int) -> None:
        super().__init__(encoder)
        device, self.frozen = encoder.device, frozen
        native = fastest_precision(device, allow_int8=False) == "bf16"
        self.operations = Operations(torch.bfloat16 if native else torch.float32, device)
        self.activate = get_activation(encoder.activation)
        quickest = fastest_precision(device, allow_int8=True)
        self.packed = PackedRunner(encoder, quickest, device) if frozen else None
        self.pack_tokens = 2048 if device.type == "cpu" else Operations.pack_tokens

    def layer(self, pack: Pack, with_attention: bool) -> None:
        if self.packed and pack.height < self.frozen and not pack.hidden.requires_grad:
            return self.packed.layer(pack, with_attention)
        parts, tokens, linear = self.encoder.parts[pack.height], len(pack.hidden), self._linear
        spare = (0, 0, 0, onednn.padded_rows(tokens) - tokens)
        hidden = F.pad(pack.hidden, spare)
        qkv = torch.cat([linear(hidden, m) for m in (parts.query, parts.key, parts.value)], 1)
        mixed = F.pad(self.operations.attend(qkv[:tokens].float(), pack, self.shape.heads), spare)
        hidden = parts.mix_norm(linear(mixed, parts.mix) + hidden)
        update = linear(self.activate(linear(hidden, parts.up)), parts.down)
        pack.hidden = parts.down_norm(update + hidden)[:tokens]

    def _linear(self, x: torch.Tensor, module: torch.nn.Linear) -> torch.Tensor:
        return F.linear(
            *(each.to(self.operations.dtype) for each in (x, module.weight, module.bias))
        )
