"""Skim-aware tuning: the reader learns to give its own full answers from skimmed text."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from skimqa.adaptive.heads import LayerHead
from skimqa.blockskim import BlockHeads, Blocks, BlockSkim
from skimqa.blockskim.loss import block_loss
from skimqa.engine import Engine, Pack, Runner, Shape, Tower
from skimqa.engine.towers import Mask
from skimqa.fit.teacher import Lesson

RANK, BATCH, RATE, EPOCHS = 8, 16, 8e-4, 1
# Each step draws a threshold from this range, so that one adapter serves all operating points.
_THRESHOLDS = (0.006, 0.06)
# The heads' losses reach the adapter, which learns to show early where the answer is.
_HEAD_WEIGHT, _LEVEL_WEIGHT, _TEMPERATURE = 0.2, 0.3, 2.0

# An unread window, what the full reader made of it, and whether it holds the answer
Example = tuple[Tower, Lesson, bool]


def judges_for(shape: Shape) -> nn.ModuleDict:
    """Has-answer heads that only shape the adapter. Those that are kept are trained after it."""
    depth = shape.depth
    heights = {round(sixths * depth / 6) for sixths in (1, 2, 3)} - {0, depth}
    return nn.ModuleDict({str(h): LayerHead(shape.width, shape.pre_norm) for h in sorted(heights)})


def tuning_loss(
    runner: Runner, heads: BlockHeads, judges: nn.ModuleDict, batch: list[Example]
) -> torch.Tensor:
    examples = {replace(window): (lesson, holds) for window, lesson, holds in batch}
    threshold = np.exp(np.interp(float(torch.rand(())), (0, 1), np.log(_THRESHOLDS)))
    policy = _Learning(heads, float(threshold), judges, examples)
    Engine(runner, policy).read(examples)
    copying = [copying_loss(tower, lesson) for tower, (lesson, _) in examples.items()]
    return (torch.stack(copying).sum() + _HEAD_WEIGHT * sum(policy.losses)) / len(batch)


def copying_loss(tower: Tower, lesson: Lesson) -> torch.Tensor:
    """How far the logits of the tokens that are left lie from the full reader's.

    Their order picks the span. Their level ranks windows, and decides on "no answer".
    """
    assert tower.output is not None
    own, full = tower.output, torch.from_numpy(lesson.logits[tower.positions])
    inside = slice(*np.searchsorted(tower.positions, (tower.context.start, tower.context.stop)))
    mine, theirs = ((x[inside] / _TEMPERATURE).log_softmax(0) for x in (own, full))
    order = F.kl_div(mine, theirs, reduction="sum", log_target=True) * _TEMPERATURE**2
    gaps = F.smooth_l1_loss(own, full, reduction="none")
    likely = (mine.detach().exp() + theirs.exp()) / 2
    return (order + _LEVEL_WEIGHT * ((gaps[inside] * likely).sum() + gaps[0].sum())) / 2


class _Learning(BlockSkim):
    """Drops blocks as in use, but never an answer, and collects the heads' losses."""

    def __init__(
        self,
        heads: BlockHeads,
        threshold: float,
        judges: nn.ModuleDict,
        examples: dict[Tower, tuple[Lesson, bool]],
    ) -> None:
        super().__init__(heads, threshold)
        self.judges, self.losses = judges, list[torch.Tensor]()
        self.labels = {tower: lesson.label(tower) for tower, (lesson, _) in examples.items()}
        self.holds = {tower: holds for tower, (_, holds) in examples.items()}

    def keep(self, pack: Pack) -> Mask | None:
        holds = np.array([self.holds[tower] for tower in pack.towers], np.float32)
        if str(pack.height) in self.judges:
            logits, _ = self.judges[str(pack.height)](pack)
            loss = F.binary_cross_entropy_with_logits(logits, pack.tensor(holds), reduction="sum")
            self.losses.append(loss)
        if not (head := self.heads.after(pack.height)):
            return None
        blocks = Blocks(pack, self.heads.settings.block_size)
        logits = head(blocks)
        self.losses.append(block_loss(head, blocks, self.labels, logits) * len(pack.towers))
        answer = np.concatenate([self.labels[t].answer[t.positions] for t in pack.towers])
        chances = head.probabilities(logits.detach()).cpu().numpy()
        return self.kept(blocks, chances, also=blocks.sums(answer) * holds[:, None] > 0)
