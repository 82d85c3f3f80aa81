"""APE's scheduler, whose gate learns how far to trust a head at each height and rank."""

import torch
from torch import nn

from skimqa.adaptive import AdaptiveModel, Learned
from skimqa.adaptive.priority import Priority


class Gate(Priority):
    """weight * sigmoid(g) * z + offset, where (offset, g) = MLP(height, rank, z).

    z is the has-answer logit, or for an unopened tower a learned value that starts at
    logit(0.5 / rank). So it starts out in the order of the greedy scheduler.
    """

    def __init__(self, depth: int) -> None:
        super().__init__(depth)
        self.empty = nn.Parameter(self.empty.detach().logit())
        self.out = nn.Linear(self.out.in_features, 2)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, heights: torch.Tensor, ranks: torch.Tensor, p: torch.Tensor) -> torch.Tensor:
        ranks = ranks.clamp(max=len(self.empty) - 1)
        z = torch.where(heights > 0, p.logit(1e-6), self.empty[ranks])
        state = torch.cat([self.height(heights), self.rank(ranks), z[..., None]], -1)
        offset, gate = self.out(self.mix(state).relu()).unbind(-1)
        # In the units of a probability, which is what REINFORCE's temperature is set for
        priority: torch.Tensor = (self.weight * gate.sigmoid() * z + offset) / 2
        return priority


class ApeModel(AdaptiveModel):
    def __init__(self, depth: int, width: int, pre_norm: bool = True) -> None:
        super().__init__(depth, width, pre_norm)
        self.gate = Gate(depth)


class Gated(Learned):
    """Always grows the tower with the highest gated priority."""

    def priority(self, model: AdaptiveModel) -> Priority:
        if not isinstance(model, ApeModel):
            raise ValueError("Gated serves Fusion-in-Decoder. For this reader, use Learned.")
        return model.gate
