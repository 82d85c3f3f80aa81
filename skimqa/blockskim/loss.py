"""What the heads are trained on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from skimqa.blockskim.blocks import Blocks
from skimqa.blockskim.heads import BlockHead, BlockHeads
from skimqa.blockskim.policy import BlockSkim
from skimqa.engine import Engine, Pack, StockRunner, Tower
from skimqa.engine.towers import Floats


class Label(NamedTuple):
    """Where a tower's answer is. The arrays are (tokens,), by original position."""

    answer: Floats  # 1 on the answer
    belief: Floats  # the full reader's probability that an answer starts or ends here


def block_loss(
    head: BlockHead,
    blocks: Blocks,
    labels: Mapping[Tower, Label],
    logits: torch.Tensor | None = None,
) -> torch.Tensor:
    towers = blocks.pack.towers
    answer = np.concatenate([labels[tower].answer[tower.positions] for tower in towers])
    belief = np.concatenate([labels[tower].belief[tower.positions] for tower in towers])
    return head.loss(head(blocks) if logits is None else logits, blocks, answer, belief)


def read_with_losses(
    runner: StockRunner, heads: BlockHeads, labels: Mapping[Tower, Label]
) -> torch.Tensor:
    """Reads the towers with nothing dropped, and sums the heads' losses over layers."""
    losses = []

    class Observer(BlockSkim):
        def keep(self, pack: Pack) -> None:
            if head := heads.after(pack.height):
                loss = block_loss(head, Blocks(pack, heads.settings.block_size), labels)
                losses.append(loss * len(pack.towers))

    Engine(runner, Observer(heads, 0)).read(labels)
    return torch.stack(losses).sum() / len(labels)
