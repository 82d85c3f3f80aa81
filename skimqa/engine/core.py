"""Grows towers one layer at a time, packing together whichever stand at the same height."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

import torch

from skimqa.engine.cost import Shape
from skimqa.engine.policy import Policy, after_layer
from skimqa.engine.towers import Pack, Tower, share_out

_PACKS_IN_FLIGHT = 12  # enough that packs stay full as tokens leave, few enough to bound memory


class Runner(Protocol):
    """The three stages of an encoder. An encoder-decoder's `finish` would be its final norm."""

    shape: Shape
    pack_tokens: int  # the pack size that runs fastest

    def embed(self, towers: list[Tower]) -> torch.Tensor:
        """(tokens, width)"""

    def layer(self, pack: Pack, with_attention: bool) -> None:
        """Replace `pack.hidden` by the output of the layer with index `pack.height`."""

    def finish(self, pack: Pack) -> torch.Tensor:
        """(tokens, …) what is kept of complete towers: for a span reader, two logits a token."""


class Engine:
    """Holds no state of a reading, so one engine serves many callers."""

    def __init__(self, runner: Runner, policy: Policy | None = None) -> None:
        self.runner, self.policy = runner, policy or Policy()

    def read(self, towers: Iterable[Tower]) -> None:
        """Grow every tower until it is complete or dropped."""
        for group in share_out(list(towers), _PACKS_IN_FLIGHT * self.runner.pack_tokens):
            while group := [tower for tower in group if tower.growing]:
                shares = self._shares(group)
                for share in shares:
                    # A lone pack has no others to fill up from, so it need not come apart.
                    self._grow(self._pack(share), to_the_top=len(shares) == 1)

    def advance(self, towers: Iterable[Tower]) -> None:
        """Add one layer to each of these growing towers, whatever their heights."""
        for share in self._shares(towers):
            self._grow(self._pack(share), to_the_top=False)

    def _shares(self, towers: Iterable[Tower]) -> list[list[Tower]]:
        """The towers of each pack."""
        by_height, shares = defaultdict(list), list[list[Tower]]()
        for tower in towers:
            by_height[tower.height].append(tower)
        for level in by_height.values():
            # Like lengths side by side, for the runners that pad.
            level.sort(key=lambda tower: len(tower.positions))
            shares += share_out(level, self.runner.pack_tokens)
        return shares

    def _pack(self, towers: list[Tower]) -> Pack:
        if towers[0].height:
            return Pack.of(towers)
        pack = Pack(towers, self.runner.embed(towers))
        pack.charge(map(self.runner.shape.embedding_flops, pack.lengths))
        return pack

    def _grow(self, pack: Pack, to_the_top: bool) -> None:
        shape = self.runner.shape
        for height in range(pack.height + 1, shape.depth + 1):
            pack.queries_keys = None
            self.runner.layer(pack, self.policy.wants_attention(height))
            pack = after_layer(pack, self.policy, shape)
            if height < shape.depth and not (to_the_top and pack.towers):
                pack.unpack()
                return
        pack.charge(map(shape.span_head_flops, pack.lengths))
        outputs = self.runner.finish(pack).split(pack.lengths)
        for tower, output in zip(pack.towers, outputs, strict=True):
            tower.hidden, tower.output = None, output
