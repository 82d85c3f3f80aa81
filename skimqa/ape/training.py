"""The loss of Fusion-in-Decoder, on weights that gradients can reach."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from skimqa.ape.decoder import Drafts
from skimqa.ape.runner import FusionRunner
from skimqa.ape.weights import Weights
from skimqa.engine import Pack, Tower
from skimqa.engine.adapter import Adapter, LowRank
from skimqa.engine.operations import Operations, Step
from skimqa.engine.towers import share_out

_PACK_TOKENS = 1200


class Example(NamedTuple):
    towers: Sequence[Tower]
    holds: list[bool]  # for each tower, whether the answer is in it
    target: list[int]  # the answer's tokens, and the end token


class LoraWeights(Weights):
    """The model's weights, frozen, and unmerged updates to its encoder and cross-attention.

    T5's matrices differ in size a hundredfold, so each update is learnt relative to its own.
    """

    def __init__(self, model: Any, operations: Operations, rank: int, frozen_layers: int) -> None:
        super().__init__(model.requires_grad_(False), operations)
        parts = [*model.encoder.block[frozen_layers:], *(b.layer[1] for b in model.decoder.block)]
        linears = [m for part in parts for m in part.modules() if isinstance(m, nn.Linear)]
        self.learnt = Adapter.fresh(model, linears, rank)
        self.learnt.updates.to(operations.device)
        self._updates = self.learnt.of(model)
        self._sizes = {linear: float(linear.weight.norm(dim=1).mean()) for linear in linears}
        self._frozen: dict[tuple[str, ...], torch.Tensor] = {}

    def adapter(self) -> Adapter:
        """The updates as they now are, at their real size."""
        keys = {key: key.replace("-", ".") for key in self.learnt.updates}
        return Adapter({key: LowRank(*self._factors(name)) for key, name in keys.items()})

    def matrix(self, name: str) -> torch.Tensor:
        if self.model.get_submodule(name) not in self._updates:
            return super().matrix(name)
        down, up = self._factors(name)
        return torch.addmm(super().matrix(name), up, down)

    def linear(self, *names: str) -> Step:
        dtype, own = self.operations.dtype, super().matrix
        if names not in self._frozen:
            self._frozen[names] = torch.cat([own(n) * self.scale(n) for n in names]).to(dtype)
        weight = self._frozen[names]
        if self.model.get_submodule(names[0]) not in self._updates:
            return lambda x: F.linear(x.to(dtype), weight)
        downs, ups = zip(*map(self._factors, names), strict=True)
        ups = tuple(up * self.scale(name) for up, name in zip(ups, names, strict=True))
        down, up = torch.cat(downs).to(dtype), torch.block_diag(*ups).to(dtype)

        def step(x: torch.Tensor) -> torch.Tensor:
            x = x.to(dtype)
            return F.linear(x, weight).addmm_(F.linear(x, down), up.T)

        return step

    def _factors(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        linear = self.model.get_submodule(name)
        return self._updates[linear].down, self._updates[linear].up * self._sizes[linear]


def fusion_loss(
    weights: Weights, batch: Sequence[Example], guidance: float = 0.0, checkpointing: bool = False
) -> torch.Tensor:
    """Cross-entropy of the answers' tokens, plus `guidance` times a loss on where the decoder
    looks: minus the log of its attention to the passages that hold the answer.
    """
    towers = sorted((t for example in batch for t in example.towers), key=lambda t: len(t.ids))
    targets = pad_sequence([torch.tensor(example.target) for example in batch], True, -1)
    targets = targets.to(weights.operations.device)
    runner = FusionRunner(weights, len(towers[-1].ids))
    encoded: dict[Tower, torch.Tensor] = {}
    for group in share_out(towers, _PACK_TOKENS):
        pack = Pack(group, runner.embed(group))
        for layer in runner.layers:
            run = partial(checkpoint, layer, use_reentrant=False) if checkpointing else layer
            pack.hidden = run(pack.hidden, pack, False)
        encoded.update(zip(group, runner.finish(pack).split(pack.lengths), strict=True))

    drafts = Drafts([torch.cat([encoded[tower] for tower in e.towers]) for e in batch])
    inputs = F.pad(targets[:, :-1].clamp(min=0), (1, 0), value=runner.decoder.start)
    states, real = runner.decoder.states(inputs, drafts), targets >= 0
    loss = F.cross_entropy(runner.decoder.logits(states[real]), targets[real])
    for index, example in enumerate(batch):
        if guidance and any(example.holds):
            lengths = torch.tensor([len(tower.ids) for tower in example.towers])
            wanted = torch.tensor(example.holds).repeat_interleave(lengths).to(states)
            shares = torch.stack([own[index] @ wanted for own in drafts.attention.values()])
            shares = shares.view(len(shares), targets.shape[1], -1).mean(2)  # (layers, steps)
            loss = loss - guidance * (shares[:, real[index]] + 1e-6).log().mean() / len(batch)
    return loss
