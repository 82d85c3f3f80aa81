"""T5's decoder, over the joined states of each question's passages.

Stock T5 projects every encoded token to a key and a value in every layer. Answers are short and
passages many, so here the few queries go through those matrices instead: q·(Wx) = (Wᵀq)·x. The
result is the same, for a tenth of the work and with nothing to cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

from skimqa.ape.cost import T5Shape
from skimqa.ape.weights import Weights


@dataclass
class Drafts:
    """Answers being written: as many rows for each question, one question after another."""

    memories: Sequence[torch.Tensor]  # for each question, (its encoded tokens, width)
    written: int = 0  # tokens in each row
    # For each layer: self-attention's keys and values, (2, rows, heads, written, head size)
    past: dict[int, torch.Tensor] = field(default_factory=dict)
    # For each layer and question: the last call's cross-attention, (rows·steps·heads, tokens)
    attention: dict[int, list[torch.Tensor]] = field(default_factory=dict)

    def keep(self, questions: list[int], rows: torch.Tensor) -> None:
        self.memories = [self.memories[index] for index in questions]
        self.past = {layer: pairs.index_select(1, rows) for layer, pairs in self.past.items()}


class Decoder:
    def __init__(self, weights: Weights) -> None:
        config, self.values = weights.config, weights.operations.values
        self.shape, self.position_bias = T5Shape.of(config), weights.position_bias
        self.eos: int = config.eos_token_id
        self.start: int = config.pad_token_id  # as in every T5
        self.embeddings = weights.matrix("decoder.embed_tokens")
        self.layers = [_Layer(weights, index) for index in range(self.shape.decoder_depth)]
        self.final_norm = weights.norm("decoder.final_layer_norm")
        self.head = weights.linear("lm_head")
        self.scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0

    def states(self, ids: torch.Tensor, drafts: Drafts) -> torch.Tensor:
        """Appends `ids`, (rows, steps), to the drafts. Gives (rows, steps, width)."""
        first, drafts.written = drafts.written, drafts.written + ids.shape[1]
        bias = self.position_bias("decoder", ids.shape[1], drafts.written, first)
        bias = bias + torch.full_like(bias, -torch.inf).triu(first + 1)
        x = F.embedding(ids.flatten(), self.embeddings)
        for layer in self.layers:
            x = layer(x, bias, drafts)
        return x.view(*ids.shape, -1)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """(tokens, width) to (tokens, vocabulary)."""
        return self.values(self.head(self.final_norm(states) * self.scale)).float()


class _Layer:
    def __init__(self, weights: Weights, index: int) -> None:
        self.index, self.heads = index, weights.config.num_heads
        self.values, name = weights.operations.values, f"decoder.block.{index}.layer"
        own, cross = f"{name}.0.SelfAttention", f"{name}.1.EncDecAttention"
        self.norm, self.cross_norm = (weights.norm(f"{name}.{i}.layer_norm") for i in (0, 1))
        self.qkv = weights.linear(*(f"{own}.{part}" for part in "qkv"))
        self.mix, self.cross_mix = weights.linear(f"{own}.o"), weights.linear(f"{cross}.o")
        self.query = weights.linear(f"{cross}.q")
        self.key, self.value = (  # (heads, head size, width)
            weights.matrix(f"{cross}.{part}").unflatten(0, (self.heads, -1)) for part in "kv"
        )
        self.feed_forward = weights.feed_forward(f"{name}.2")

    def __call__(self, x: torch.Tensor, bias: torch.Tensor, drafts: Drafts) -> torch.Tensor:
        """`x` is (rows·steps, width)."""
        x = x + self.values(self.mix(self._look_back(self.norm(x), bias, drafts)))
        x = x + self.values(self.cross_mix(self._consult(self.cross_norm(x), drafts)))
        out: torch.Tensor = self.feed_forward(x)
        return out

    def _look_back(self, x: torch.Tensor, bias: torch.Tensor, drafts: Drafts) -> torch.Tensor:
        qkv = self.values(self.qkv(x)).float().unflatten(1, (3, self.heads, -1))
        qkv = qkv.unflatten(0, (-1, bias.shape[1])).permute(2, 0, 3, 1, 4)
        past = drafts.past.get(self.index)
        pairs = drafts.past[self.index] = qkv[1:] if past is None else torch.cat([past, qkv[1:]], 3)
        scores = bias.add(qkv[0] @ pairs[0].mT, alpha=qkv.shape[-1] ** -0.5)
        mixed: torch.Tensor = (scores.softmax(-1) @ pairs[1]).transpose(1, 2)
        return mixed.reshape(len(x), -1)

    def _consult(self, x: torch.Tensor, drafts: Drafts) -> torch.Tensor:
        queries = self.values(self.query(x)).float().unflatten(1, (self.heads, -1))
        probes = (queries.transpose(0, 1) @ self.key).transpose(0, 1)
        probes = probes.reshape(len(drafts.memories), -1, x.shape[1])
        attention = [
            (own @ memory.T).softmax(1) for own, memory in zip(probes, drafts.memories, strict=True)
        ]
        drafts.attention[self.index] = attention
        read = torch.cat([a @ memory for a, memory in zip(attention, drafts.memories, strict=True)])
        read = read.view(len(x), self.heads, -1)
        mixed: torch.Tensor = (read.transpose(0, 1) @ self.value.mT).transpose(0, 1)
        return mixed.flatten(1)
