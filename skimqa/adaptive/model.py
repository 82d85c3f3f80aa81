"""Everything that is learnt for choosing among towers."""

import torch
from torch import nn

from skimqa.adaptive.heads import LayerHead
from skimqa.adaptive.matching import Candidates, Matches, find_matches
from skimqa.adaptive.prior import Prior
from skimqa.adaptive.priority import Priority
from skimqa.engine import Pack
from skimqa.engine.adapter import Adapter
from skimqa.engine.towers import Floats

BELIEF_FEATURES = 5  # see `cascade.belief_features`


class AdaptiveModel(nn.Module):
    beliefs: torch.Tensor  # (depth + 1, BELIEF_FEATURES) the cascade's weights at each height
    remaining: torch.Tensor  # (depth + 1,) the share of a tower's FLOPs still to come there
    adapter: Adapter | None = None  # under which the heads were fitted; see `Skimmer`

    def __init__(self, depth: int, width: int, pre_norm: bool = False) -> None:
        super().__init__()
        self.heads = nn.ModuleList(LayerHead(width, pre_norm) for _ in range(1, depth))
        self.prior, self.priority = Prior(), Priority(depth)
        self.register_buffer("beliefs", torch.zeros(depth + 1, BELIEF_FEATURES))
        self.register_buffer("remaining", torch.ones(depth + 1))

    def head_after(self, height: int) -> LayerHead:
        head = self.heads[height - 1]
        assert isinstance(head, LayerHead)
        return head

    def judge(self, pack: Pack) -> tuple[Floats, torch.Tensor]:
        """Calibrated has-answer logits (towers,) and span logits (tokens, 2). Charges the pack."""
        head = self.head_after(pack.height)
        pack.charge(head.flops(pack))
        return head.judge(pack)

    def matches(self, question: str, candidates: Candidates) -> Matches:
        return find_matches(question, candidates, self.prior.rarity.cpu().numpy())
