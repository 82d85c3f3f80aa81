"""From token states to a score for each candidate: pooling, the gate and the scorer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from skimqa.engine import Shape


class Spans(NamedTuple):
    """Runs of rows in a matrix."""

    rows: torch.Tensor  # (rows in all,) one span after another
    offsets: torch.Tensor  # (spans,) where each starts in `rows`
    owners: torch.Tensor  # (rows in all,) the span of each

    @classmethod
    def of(cls, starts: Sequence[int], lengths: Sequence[int], device: torch.device) -> "Spans":
        offsets, owners = np.cumsum([0, *lengths[:-1]]), np.repeat(range(len(starts)), lengths)
        rows = np.arange(len(owners)) + (starts - offsets)[owners]
        return cls(*(torch.from_numpy(array).to(device) for array in (rows, offsets, owners)))

    def reduce(self, values: torch.Tensor, how: str) -> torch.Tensor:
        """(rows in all, width) to (spans, width), by "amax", "mean" or "sum"."""
        out, owners = values.new_zeros(len(self.offsets), values.shape[1]), self.owners[:, None]
        return out.scatter_reduce(0, owners.expand_as(values), values, how, include_self=False)

    def within(self, states: torch.Tensor) -> torch.Tensor:
        """(tokens, width) to (rows in all, width)."""
        return states.index_select(0, self.rows).float()


class Pooling(nn.Module):
    def __init__(self, kind: str, shape: Shape) -> None:
        super().__init__()
        self.kind = kind
        if kind == "attentive":
            self.salience = nn.Linear(shape.width, 1, bias=False)
        if kind == "layerwise":
            self.shares = nn.Parameter(torch.zeros(shape.depth))

    def forward(self, layers: list[torch.Tensor], spans: Spans) -> torch.Tensor:
        """Each layer's (tokens, width) to (spans, width)."""
        first = spans.rows[spans.offsets]
        if self.kind == "first":
            pooled = layers[-1][first].float()
        elif self.kind == "layerwise":
            each = torch.stack([_normed(layer[first].float()) for layer in layers], 2)
            pooled = (each * self.shares.softmax(0)).sum(2)
        elif self.kind == "attentive":  # the norm makes up for the softmax's missing divisor
            logits = self.salience(states := spans.within(layers[-1]))
            peaks = spans.reduce(logits.detach(), "amax")[spans.owners]
            pooled = spans.reduce(states * (logits - peaks).exp(), "sum")
        else:
            pooled = spans.reduce(spans.within(layers[-1]), self.kind.replace("max", "amax"))
        return _normed(pooled)


class Gate(nn.Module):
    """Mixes each candidate with what it sees of its rivals."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.qkv, self.mix = (
            nn.Linear(shape.width, 3 * shape.width),
            nn.Linear(shape.width, shape.width),
        )
        self.opening = nn.Linear(3 * shape.width, shape.width)
        nn.init.constant_(self.opening.bias, 2)  # at first a candidate is mostly itself

    def forward(self, asked: torch.Tensor, own: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """`asked` and `own` are (candidates, width), and fill `real`, (questions, most)."""
        padded = own.new_zeros(*real.shape, 3 * own.shape[1]).index_put((real,), self.qkv(own))
        queries, keys, values = padded.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        others = real[:, None, None] & ~torch.eye(real.shape[1], dtype=torch.bool).to(real)
        seen = F.scaled_dot_product_attention(queries, keys, values, others)
        rivals = self.mix(seen.transpose(1, 2)[real].flatten(1))
        return torch.lerp(rivals, own, self.opening(torch.cat([own, rivals, asked], 1)).sigmoid())


class Scorer(nn.Module):
    """An MLP, plus the likeness of question and candidate, which needs no training to help."""

    def __init__(self, width: int, extra: int) -> None:
        super().__init__()
        inner = width // 2
        self.mlp = nn.Sequential(
            nn.Linear(2 * width + extra, inner), nn.GELU(), nn.Linear(inner, 1)
        )
        self.likeness = nn.Linear(width, 1, bias=False)
        nn.init.constant_(self.likeness.weight, 5 / width)

    def forward(self, asked: torch.Tensor, own: torch.Tensor, *extra: torch.Tensor) -> torch.Tensor:
        """Each (candidates, its width), to (candidates,)."""
        likeness = self.likeness(asked * own)
        scores: torch.Tensor = self.mlp(torch.cat([asked, own, *extra], 1)) + likeness
        return scores[:, 0]


def row_flops(*modules: nn.Module) -> int:
    """Of passing one row through every matrix of these modules."""
    linears = (m for module in modules for m in module.modules() if isinstance(m, nn.Linear))
    return 2 * sum(linear.weight.numel() for linear in linears)


def _normed(states: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(states, states.shape[1:])
