"""Measures what each threshold and margin saves and loses on held-out questions."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skimqa.adaptive import Cascade
from skimqa.blockskim import BlockSkim
from skimqa.data import Record
from skimqa.fit.trials import Replayed, Trial
from skimqa.fit.workspace import Workspace
from skimqa.metrics import f1
from skimqa.reader import OperatingPoint, Reader, Skimmer
from skimqa.reader.dial import Setting
from skimqa.reader.points import PassagePoint

# A changed answer is often as good as the old one, so only part of the disagreement with the full
# reader is lost F1. experiments/loss_factor.py measures the part.
LOSS_PER_DISAGREEMENT, _FACTOR_UNCERTAINTY = 0.2, 0.3
_USELESS_LOSS = 5.0
# What relevance gains over reading every passage depends on the data and is often nothing, so
# stopping early may spend only this share of it.
_RELEVANCE_CREDIT = 0.1
_MARGINS = (7.0, 5.0, 4.0, 3.5, 3.0, 2.5, 2.0, 1.5, 1.0, 0.0, -1.0)


class Outcome(NamedTuple):
    answer: str
    flops: int
    full_flops: int


class Estimate(NamedTuple):
    mean: float
    error: float  # standard error

    def figures(self) -> tuple[float, tuple[float, float], float]:
        """The mean, its 95% interval, and the bound that `max_loss` is held against."""
        mean, low, high, bound = (round(self.mean + z * self.error, 3) for z in (0, -1.96, 1.96, 1))
        return mean, (low, high), bound


def threshold_points(
    reader: Reader, records: list[Record], thresholds: tuple[float, ...], space: Workspace
) -> list[OperatingPoint]:
    assert reader.skimmer is not None
    run = partial(outcomes_of, reader, records, space)
    full = run("full reading", Setting("fp32"))
    points, learnt = [], None
    for threshold in sorted({0.0, *thresholds}):
        setting = Setting(reader.precision, BlockSkim(reader.skimmer.heads, threshold))
        tuned = reader.dial.adapter(setting) is not reader.dial.adapter(Setting("fp32"))
        outcomes = run(f"threshold {threshold}", setting)
        changes, losses = _disagreements(full, outcomes), _gold_losses(records, full, outcomes)
        gold_loss = round(float(losses.mean()), 3) if len(losses) else None
        if tuned and learnt is None:
            # What an adapter gains on its own kind of data hides losses that other data will show.
            learnt = max(0.0, -(gold_loss or 0))
        saving = round(sum(o.full_flops for o in outcomes) / sum(o.flops for o in outcomes), 3)
        figures = expected_loss(changes, losses + (learnt or 0)).figures()
        disagreement = round(float(changes.mean()), 3)
        points.append(OperatingPoint(threshold, saving, *figures, disagreement, gold_loss))
        if points[-1].loss > _USELESS_LOSS:
            break
    return points


def passage_points(
    skimmer: Skimmer, trials: list[Trial], full: list[Outcome], golds: list[tuple[str, ...]]
) -> list[PassagePoint]:
    """`full` is what the model itself makes of each trial's question, reading everything."""

    def f1s(outcomes: Sequence[Outcome | Replayed]) -> NDArray[np.float64]:
        return np.array([100 * f1(o.answer, gold) for o, gold in zip(outcomes, golds, strict=True)])

    def replayed(margin: float) -> list[Replayed]:
        return [trial.outcome(Cascade(margin), skimmer.adaptive) for trial in trials]

    unhurried = replayed(np.inf)
    full_f1, unhurried_f1 = f1s(full), f1s(unhurried)
    gain = float(np.mean(unhurried_f1 - full_f1))
    credit, points = min(gain, _RELEVANCE_CREDIT * gain), []
    for margin in _MARGINS:
        own = replayed(margin)
        own_f1 = f1s(own)
        # Here stopping early skips wrong answers as often as right ones. On harder data it won't.
        stopping = expected_loss(_disagreements(unhurried, own), unhurried_f1 - own_f1)
        bound = round(stopping.mean + stopping.error - credit, 3)
        saving = round(sum(t.full_flops for t in trials) / sum(o.flops for o in own), 3)
        loss = mean_of(full_f1 - own_f1)
        points.append(PassagePoint(margin, saving, *loss.figures()[:2], bound))
    return points


def outcomes_of(
    reader: Reader, records: list[Record], space: Workspace, name: str, setting: Setting
) -> list[Outcome]:
    return space.map(name, records, partial(_outcomes, reader, setting), Outcome)


def _outcomes(reader: Reader, setting: Setting, records: list[Record]) -> list[Outcome]:
    return [
        Outcome(r.answers[0].text if r.answers else "", r.cost.flops, r.cost.full_flops)
        for r in reader.results(records, setting)
    ]


def _disagreements(
    before: Sequence[Outcome | Replayed], after: Sequence[Outcome | Replayed]
) -> NDArray[np.float64]:
    pairs = ((old.answer, new.answer) for old, new in zip(before, after, strict=True))
    return np.array([0.0 if new == old else 100 - 100 * f1(new, [old]) for old, new in pairs])


def _gold_losses(
    records: list[Record], before: list[Outcome], after: list[Outcome]
) -> NDArray[np.float64]:
    return np.array(
        [
            100 * (f1(old.answer, record.answers) - f1(new.answer, record.answers))
            for record, old, new in zip(records, before, after, strict=True)
            if record.answers
        ]
    )


def expected_loss(disagreements: NDArray[np.float64], gold_losses: NDArray[np.float64]) -> Estimate:
    """Both are per question, in F1 points; gold losses only for the labelled questions.

    Gold answers give the true loss but a noisy one; disagreement is steadier but needs a factor.
    Each counts by its precision, but the factor never overrules a loss that gold answers show.
    """
    mean, error = mean_of(LOSS_PER_DISAGREEMENT * disagreements)
    estimates = [Estimate(mean, float(np.hypot(error, _FACTOR_UNCERTAINTY * mean)))]
    least = -np.inf
    if len(gold_losses):
        estimates.append(gold := mean_of(gold_losses))
        least = gold.mean - gold.error
    weights = np.array([estimate.error**-2 for estimate in estimates])
    combined = np.average([estimate.mean for estimate in estimates], weights=weights)
    return Estimate(float(max(combined, least)), float(weights.sum() ** -0.5))


def mean_of(losses: NDArray[np.float64]) -> Estimate:
    """The error counts one more question as lost, so a small flawless sample is not certain."""
    return Estimate(float(losses.mean()), float(np.append(losses, 100).std() / len(losses) ** 0.5))
