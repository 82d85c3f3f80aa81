"""Trains Block-Skim heads on a frozen reader."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from skimqa.blockskim import BlockHead, BlockHeads, Blocks, BlockSkim
from skimqa.blockskim.loss import Label, block_loss
from skimqa.engine import Engine, Pack, Runner, Tower
from skimqa.engine.towers import Mask, share_out
from skimqa.fit.loop import Schedule, train
from skimqa.fit.settings import FitSettings
from skimqa.fit.workspace import Workspace

# Later heads learn on text that the earlier ones have thinned, as it will be in use.
_TRAINING_THRESHOLD = 0.01
_BATCH = 32


def train_frozen(
    heads: BlockHeads,
    runner: Runner,
    labels: dict[Tower, Label],
    settings: FitSettings,
    space: Workspace,
) -> None:
    """All towers climb together and wait at each head while it learns: one pass over the data."""
    towers, states = list(space.mine(list(labels))), _States(heads, labels)
    epochs = int(np.clip(30_000 / len(labels), 4, 12))
    if not settings.joint:  # there, the setting counts the reader's epochs
        epochs = min(epochs, 6) if settings.tune else settings.epochs or epochs
    steps = space.steps(epochs * len(labels), _BATCH)
    schedule = Schedule(steps, _BATCH, rate=4e-3, decay=0.2, seed=settings.seed)
    for height in heads.settings.layers:
        with space.progress(f"read to layer {height}", len(towers), "q") as bar:
            for group in share_out(towers, 8 * runner.pack_tokens):
                states.climb(runner, group, height)
                bar.update(len(group))
        head = heads.after(height)
        assert head is not None
        train(f"head {height}", head, towers, partial(states.loss, head), schedule, space)


class _States(BlockSkim):
    """Holds what the next head will see of each tower, at half size and off the GPU."""

    def __init__(self, heads: BlockHeads, labels: dict[Tower, Label]) -> None:
        super().__init__(heads, _TRAINING_THRESHOLD)
        self.labels, self.device = labels, next(heads.parameters()).device
        self.held: dict[Tower, list[torch.Tensor]] = {}  # hidden states, then queries and keys

    def keep(self, pack: Pack) -> Mask | None:
        if self.heads.after(pack.height):
            parts = [x.split(pack.lengths) for x in (pack.hidden, *(pack.queries_keys or ()))]
            for tower, *own in zip(pack.towers, *parts, strict=True):
                self.held[tower] = [x.to("cpu", torch.bfloat16, copy=True) for x in own]
        return None

    def pack(self, towers: Sequence[Tower]) -> Pack:
        columns = zip(*(self.held[tower] for tower in towers), strict=True)
        hidden, *rest = (torch.cat(column).to(self.device, torch.float32) for column in columns)
        return Pack(list(towers), hidden, (rest[0], rest[1]) if rest else None)

    def loss(self, head: BlockHead, towers: list[Tower]) -> torch.Tensor:
        blocks = Blocks(self.pack(towers), self.heads.settings.block_size)
        return block_loss(head, blocks, self.labels)

    @torch.no_grad()
    def climb(self, runner: Runner, towers: list[Tower], height: int) -> None:
        """Drop what the last head would, but never the answer, and grow to `height`."""
        if towers[0].height:
            pack = self.pack(towers)
            blocks = Blocks(pack, self.heads.settings.block_size)
            answer = np.concatenate([self.labels[t].answer[t.positions] for t in towers])
            keep = super().keep(pack)
            assert keep is not None
            pack.compact(
                keep | pack.in_context & blocks.token_mask(blocks.sums(answer) > 0)
            ).unpack()
        while towers[0].height < height:
            Engine(runner, self).advance(towers)
        for tower in towers:
            tower.hidden = None
