"""What one layer's hidden states say: whether a tower holds the answer, and where."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from skimqa.engine import Pack, Tower
from skimqa.engine.towers import Floats, Indices


class LayerHead(nn.Module):
    FEATURES = 32
    calibration: torch.Tensor  # 1 / temperature, and a bias for the share of positives in training

    def __init__(self, width: int, pre_norm: bool = False) -> None:
        super().__init__()
        size = self.FEATURES
        self.norm = (nn.LayerNorm if pre_norm else nn.Identity)(width, elementwise_affine=False)
        self.tokens = nn.Linear(width, size + 2)  # the last two are the span head
        self.mix, self.out = nn.Linear(3 * size + 2, size), nn.Linear(size, 1)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def forward(self, pack: Pack) -> tuple[torch.Tensor, torch.Tensor]:
        """Uncalibrated has-answer logits (towers,), and start and end logits (tokens, 2)."""
        projected = self.tokens(self.norm(pack.hidden.to(self.out.weight.dtype)))
        features, spans = projected.split([self.FEATURES, 2], 1)
        # Everything pooled is at least 0, so the zeros of padding change nothing.
        both = pack.padded(torch.cat([features.relu(), nn.functional.softplus(spans) / 4], 1))
        context = pack.padded(pack.tensor(pack.in_context))[..., None]
        question = ~context & pack.slots[..., None]
        pooled = [
            (both * context).amax(1),
            (both[..., :-2] * question).sum(1) / question.sum(1).clamp(min=1),
            both[:, 0, :-2],
        ]
        return self.out(self.mix(torch.cat(pooled, 1)).relu())[:, 0], spans

    def judge(self, pack: Pack) -> tuple[Floats, torch.Tensor]:
        """`forward` without gradients, with the has-answer logits calibrated and on the host."""
        if pack.suits_kernel(self.tokens):
            from skimqa.adaptive.kernel import tower_logits  # it loads numba

            layers = self.tokens, self.mix, self.out
            return tower_logits(pack, self.norm(pack.hidden), layers, self.calibration)
        with torch.no_grad():
            logits, spans = self(pack)
            return np.asarray((logits * self.calibration[0] + self.calibration[1]).cpu()), spans

    def flops(self, pack: Pack) -> Indices:
        per_tower = self.mix.weight.numel() + self.out.weight.numel()
        return np.asarray(2 * (np.array(pack.lengths) * self.tokens.weight.numel() + per_tower))


def global_span_loss(
    towers: Sequence[Tower], logits: Sequence[torch.Tensor], gold: Sequence[tuple[int, int] | None]
) -> torch.Tensor:
    """Multi-passage BERT's loss: one softmax over the contexts of all of a question's towers.

    `logits` are (live tokens, 2) for each tower; `gold` is the answer's first and last position in
    the towers that hold it. Starts and ends are averaged, as for one passage.
    """
    context, answers = [], []
    for tower, span in zip(towers, gold, strict=True):
        positions = tower.positions
        context.append((positions >= tower.context.start) & (positions < tower.context.stop))
        answers.append(positions[:, None] == np.array(span or (-1, -1)))
    joined, marked = torch.cat(list(logits)), np.concatenate(answers)
    if not marked.any(0).all():  # no tower still holds the answer
        return joined.sum() * 0

    def total(mask: np.ndarray) -> torch.Tensor:
        barred = torch.from_numpy(~mask).to(joined.device)
        return joined.masked_fill(barred, -torch.inf).logsumexp(0)

    return (total(np.concatenate(context)[:, None]) - total(marked)).mean()
