"""The runner that calls the model's own modules: any device, adapters included, with autograd."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from skimqa.engine.families import Encoder, LayerParts
from skimqa.engine.towers import Pack, Tower


@contextmanager
def watching_attention(parts: LayerParts, heads: int) -> Iterator[list[torch.Tensor]]:
    """Collects the queries and keys, (batch, length, heads, head size), that this thread computes.

    These give attention before dropout, under any attention implementation, less the terms for
    relative positions that DeBERTa and ModernBERT add.
    """
    seen: list[torch.Tensor] = []
    thread = threading.get_ident()

    def note(_module: Any, _inputs: Any, output: torch.Tensor) -> None:
        if threading.get_ident() == thread and len(seen) < 2:  # later calls project positions
            pieces = output.chunk(3, -1)[:2] if parts.query is parts.key else [output]
            seen.extend(piece.unflatten(-1, (heads, -1)) for piece in pieces)

    with parts.query.register_forward_hook(note), parts.key.register_forward_hook(note):
        yield seen


def hidden_of(output: torch.Tensor | tuple[torch.Tensor, Any]) -> torch.Tensor:
    """Some layers return their attention too."""
    return output[0] if isinstance(output, tuple) else output


class StockRunner:
    pack_tokens = 1024

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.shape = encoder, encoder.shape

    def embed(self, towers: list[Tower]) -> torch.Tensor:
        encoder = self.encoder
        hidden: torch.Tensor = encoder.embeddings(
            **encoder.embedding_inputs(towers, encoder.device)
        )
        return encoder.projection(hidden[0]) if encoder.projection else hidden[0]

    def layer(self, pack: Pack, with_attention: bool) -> None:
        encoder, index, batch = self.encoder, pack.height, pack.padded(pack.hidden)
        mask, keywords = encoder.layer_arguments(index, pack)
        with ExitStack() as stack:
            if with_attention:
                seen = stack.enter_context(
                    watching_attention(encoder.parts[index], self.shape.heads)
                )
            output = hidden_of(encoder.layers[index](batch, mask, **keywords))
        if index == 0 and encoder.convolution:
            output = encoder.convolution(batch, output, pack.slots.long())
        pack.hidden = pack.unpadded(output)
        if with_attention:
            pack.queries_keys = pack.unpadded(seen[0]), pack.unpadded(seen[1])

    def finish(self, pack: Pack) -> torch.Tensor:
        logits = pack.hidden
        for module in self.encoder.head:
            logits = module(logits)
        return logits.float().cpu()
