"""Trains what chooses among towers: the prior, the per-layer heads and the learned scheduler."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from accelerate.utils import gather_object

from skimqa.adaptive.heads import LayerHead, global_span_loss
from skimqa.adaptive.matching import Matches
from skimqa.adaptive.prior import Prior
from skimqa.adaptive.priority import Priority, reinforce_loss
from skimqa.engine import Engine, Pack, Tower
from skimqa.engine.towers import share_out
from skimqa.fit.loop import Schedule, train
from skimqa.fit.quizzes import Quiz
from skimqa.fit.workspace import Workspace
from skimqa.reader.reading import Reading

# Heads learn on the windows that the prior would open first, and on a few that it would not.
_LIKELY_RIVALS, _RANDOM_RIVALS = 4, 1
_QUESTIONS_PER_STEP = 6


@dataclass
class _Group:
    towers: list[Tower]
    gold: list[tuple[int, int] | None]


def train_prior(
    prior: Prior, reading: Reading, quizzes: list[Quiz], seed: int, space: Workspace
) -> None:
    mine, items = space.mine(quizzes), []
    with space.progress("match words", len(mine), "q") as bar:
        for quiz, job in zip(mine, reading.maker.each([q.record for q in mine]), strict=True):
            job.windows = reading.windows(job)
            holds = torch.tensor([quiz.span_in(window) is not None for window in job.windows])
            items.append((reading.matches(job), holds | ~holds.any()))
            bar.update()

    def loss_of(batch: list[tuple[Matches, torch.Tensor]]) -> torch.Tensor:
        logits: torch.Tensor = prior([matches for matches, _ in batch]).log_softmax(1)
        holds = torch.nn.utils.rnn.pad_sequence([own for _, own in batch], True).to(logits.device)
        return -logits.masked_fill(~holds, -torch.inf).logsumexp(1).mean()

    schedule = Schedule(space.steps(12 * len(quizzes), 32), 32, 1e-2, decay=0.03, seed=seed)
    train("prior", prior, items, loss_of, schedule, space)
    prior.note_crowding(gather_object([matches for matches, _ in items]))


def train_layer_heads(reading: Reading, quizzes: list[Quiz], seed: int, space: Workspace) -> None:
    """All towers climb together, skimmed as in use, and wait while each head learns."""
    assert reading.model is not None
    groups = _groups(reading, list(space.mine(quizzes)), np.random.default_rng(seed))
    towers = [tower for group in groups for tower in group.towers]
    engine, device = Engine(reading.runner, reading.setting.policy), reading.model.beliefs.device
    steps = space.steps(2 * len(quizzes), _QUESTIONS_PER_STEP)
    schedule = Schedule(steps, _QUESTIONS_PER_STEP, rate=2e-3, decay=0.2, seed=seed)
    for height in range(1, reading.runner.shape.depth):
        with space.progress(f"passages to layer {height}", len(towers), "passage") as bar:
            for some in share_out(towers, 8 * reading.runner.pack_tokens):
                _convert(some, device, torch.float32)
                with torch.no_grad():
                    engine.advance(some)
                _convert(some, torch.device("cpu"), torch.bfloat16)  # thousands wait at once
                bar.update(len(some))
        head = reading.model.head_after(height)
        if height > 1:  # neighbouring layers are much alike
            head.load_state_dict(reading.model.head_after(height - 1).state_dict())
        train(f"has-answer head {height}", head, groups, partial(_head_loss, head), schedule, space)


def train_priority(
    priority: Priority, episodes: list[tuple[np.ndarray, np.ndarray]], seed: int, space: Workspace
) -> None:
    steps = 4 * episodes[0][0].shape[1]  # four towers' worth, where the order matters most
    schedule = Schedule(space.steps(12 * len(episodes), 32), 32, rate=3e-3, decay=0.0, seed=seed)
    loss_of = partial(reinforce_loss, priority, steps=steps)
    train(
        f"scheduler {type(priority).__name__.lower()}", priority, episodes, loss_of, schedule, space
    )


def _groups(reading: Reading, quizzes: list[Quiz], chance: np.random.Generator) -> list[_Group]:
    groups = []
    for quiz, job in zip(quizzes, reading.maker.each([q.record for q in quizzes]), strict=True):
        job.windows = reading.windows(job)
        gold = [quiz.span_in(window) for window in job.windows]
        order = np.argsort(-reading.prior(job), kind="stable")
        rivals = [index for index in order if not gold[index]]
        chosen = [index for index in order if gold[index]][:2] + rivals[:_LIKELY_RIVALS]
        chosen += list(chance.permutation(rivals[_LIKELY_RIVALS:])[:_RANDOM_RIVALS])
        groups.append(_Group([job.windows[i] for i in chosen], [gold[i] for i in chosen]))
    return groups


def _convert(towers: list[Tower], device: torch.device, dtype: torch.dtype) -> None:
    for tower in towers:
        if tower.hidden is not None:
            tower.hidden = tower.hidden.to(device, dtype)


def _head_loss(head: LayerHead, groups: list[_Group]) -> torch.Tensor:
    pack = Pack.of([tower for group in groups for tower in group.towers])
    pack.hidden = pack.hidden.to(head.calibration.device)
    logits, spans = head(pack)
    holds = pack.tensor(np.array([span is not None for group in groups for span in group.gold]))
    own = iter(spans.split(pack.lengths))
    span_losses = [
        global_span_loss(g.towers, [next(own) for _ in g.towers], g.gold) for g in groups
    ]
    has_answer_loss = F.binary_cross_entropy_with_logits(logits, holds.float())
    return 4 * has_answer_loss + torch.stack(span_losses).mean()
