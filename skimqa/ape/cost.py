"""The cost formula for T5."""

from dataclasses import dataclass
from typing import Any

from skimqa.engine import Shape


@dataclass(frozen=True, kw_only=True)
class T5Shape(Shape):
    attention: int  # the width of all heads together, which need not be `width`
    wide_matrices: int  # of a feed-forward block: 3 if it is gated, else 2
    decoder_depth: int
    vocabulary: int

    @classmethod
    def of(cls, config: Any) -> "T5Shape":
        return cls(
            depth=config.num_layers,
            width=config.d_model,
            heads=config.num_heads,
            inner=config.d_ff,
            pre_norm=True,
            attention=config.num_heads * config.d_kv,
            wide_matrices=3 if config.is_gated_act else 2,
            decoder_depth=config.num_decoder_layers,
            vocabulary=config.vocab_size,
        )

    def layer_flops(self, tokens: int) -> int:
        return tokens * self._token_flops(seen=tokens)

    def span_head_flops(self, tokens: int) -> int:
        return 0

    def decoder_flops(self, steps: int, memory: int) -> int:
        """Writing `steps` tokens of one answer, from `memory` encoded tokens."""
        cross = 2 * self.width * (4 * self.attention + 2 * self.heads * memory)
        layers = sum(self._token_flops(seen) + cross for seen in range(1, steps + 1))
        return self.decoder_depth * layers + 2 * steps * self.width * self.vocabulary

    def _token_flops(self, seen: int) -> int:
        weights = self.width * (4 * self.attention + self.wide_matrices * self.inner)
        return 2 * (weights + 2 * seen * self.attention)
