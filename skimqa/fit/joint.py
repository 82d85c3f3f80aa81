"""Block-Skim's joint training, in which the reader learns together with its heads."""

from collections.abc import Sequence

import torch
from torch import nn

from skimqa.adaptive.heads import global_span_loss
from skimqa.blockskim import BlockHeads
from skimqa.blockskim.loss import Label, read_with_losses
from skimqa.data import Record
from skimqa.engine import Engine, StockRunner, Tower
from skimqa.fit.loop import Schedule, train
from skimqa.fit.settings import FitSettings
from skimqa.fit.teacher import Lesson, gold_span
from skimqa.fit.workspace import Workspace
from skimqa.reader import Reader

BLOCK_LOSS_WEIGHT = 0.1  # the paper's alpha
_WINDOWS_PER_STEP, _MOST_RIVALS = 16, 9


def joint_loss(
    reader: Reader, heads: BlockHeads, batch: Sequence[tuple[Record, Lesson]]
) -> torch.Tensor:
    """Span loss + alpha * block losses. A question's windows share one softmax."""
    runner, questions = StockRunner(reader.encoder), []
    labels: dict[Tower, Label] = {}
    for job, (_, lesson) in zip(reader.jobs.each([pair[0] for pair in batch]), batch, strict=True):
        rivals = reader.jobs.windows(job)
        own = rivals.pop(lesson.window)
        del rivals[_MOST_RIVALS:]
        labels[own] = lesson.label(own)
        gold = [(lesson.first, lesson.last), *(gold_span(job.record, rival) for rival in rivals)]
        questions.append(([own, *rivals], gold))
    block_losses = read_with_losses(runner, heads, labels)
    Engine(runner).read(window for windows, _ in questions for window in windows)
    span_losses = [
        global_span_loss(windows, [w.output for w in windows if w.output is not None], gold)
        for windows, gold in questions
    ]
    return torch.stack(span_losses).mean() + BLOCK_LOSS_WEIGHT * block_losses


def train_jointly(
    reader: Reader,
    heads: BlockHeads,
    pairs: list[tuple[Record, Lesson]],
    settings: FitSettings,
    space: Workspace,
) -> None:
    """Changes the reader's weights. The settings are the paper's."""
    if not pairs:
        raise ValueError("Joint training needs questions that can be answered.")
    jobs = reader.jobs.each([record for record, _ in pairs])
    windows = sum(min(job.full_windows, _MOST_RIVALS + 1) for job in jobs)
    batch = max(1, round(_WINDOWS_PER_STEP * len(pairs) / windows))
    steps = space.steps((settings.epochs or 2) * len(pairs), batch)
    schedule = Schedule(steps, batch, rate=3e-5, decay=0.0, seed=settings.seed)
    both, mine = nn.ModuleList([reader.model, heads]), space.mine(pairs)
    train("reader and heads", both, mine, lambda b: joint_loss(reader, heads, b), schedule, space)
