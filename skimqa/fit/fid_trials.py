"""Encodes every passage once, so that any scheduler can be replayed with the decoder alone."""

from dataclasses import replace

import numpy as np

from skimqa.adaptive import Scheduler
from skimqa.adaptive.driver import judge
from skimqa.adaptive.replay import replay
from skimqa.data import Record
from skimqa.engine import Engine, Tower
from skimqa.engine.towers import share_out
from skimqa.fit.calibration import Outcome, mean_of
from skimqa.fit.trials import Climb, Replayed, Trial
from skimqa.metrics import contains_answer, f1
from skimqa.reader.jobs import Job
from skimqa.reader.points import PassagePoint
from skimqa.reader.reading import Reading

MARGINS = (7.0, 5.0, 4.0, 3.0, 2.0, 1.5, 1.0, 0.0)


def encode(reading: Reading, jobs: list[Job]) -> list[Trial]:
    """Completes all of the jobs' windows. One that holds a gold answer counts as giving it."""
    depth, trials = reading.runner.shape.depth, []
    climbs: dict[Tower, Climb] = {}
    for job in jobs:
        job.windows, golds = reading.windows(job), job.record.answers or ()
        for window, prior in zip(job.windows, reading.prior(job).tolist(), strict=True):
            answer = golds[0] if contains_answer(window.text, golds) else ""
            climbs[window] = Climb(prior, spans=[0.0] * (depth + 1), answers=[answer])
        trials.append(Trial([climbs[window] for window in job.windows], job.full_flops))
    engine, pack_tokens = Engine(reading.runner, reading.setting.policy), reading.runner.pack_tokens
    for group in share_out(list(climbs), 8 * pack_tokens):
        for _ in range(depth):
            engine.advance(group)
            for tower in group:
                climbs[tower].flops.append(tower.flops)
            for tower, evidence, _ in judge(reading.model, group, pack_tokens):
                climbs[tower].evidence.append(evidence)
                tower.flops = climbs[tower].flops[-1]
    for climb in climbs.values():
        climb.evidence.append(climb.evidence[-1])
    return trials


def replay_each(
    reading: Reading, records: list[Record], schedulers: list[Scheduler]
) -> list[list[Replayed]]:
    """What each scheduler would answer to each question. Has-answer heads are left out of FLOPs."""
    outcomes: list[list[Replayed]] = []
    for jobs in reading.maker.batches(records):
        plans, subsets = [], {}  # schedulers often agree, and then one decoding serves them all
        for job, trial in zip(jobs, encode(reading, jobs), strict=True):
            table = trial.table()
            skylines = [replay(scheduler, reading.model, table)[0] for scheduler in schedulers]
            plans.append((job, trial, skylines))
            for skyline in skylines:
                windows = [job.windows[index] for index in skyline.complete]
                subsets[job, *skyline.complete] = replace(job, windows=windows)
        results = dict(zip(subsets, reading.results(list(subsets.values()), 1, False), strict=True))
        for job, trial, skylines in plans:
            outcomes.append([])
            for skyline in skylines:
                result, heights = results[job, *skyline.complete], skyline.heights
                halted = zip(trial.climbs, heights % skyline.depth, strict=True)
                flops = result.cost.flops + sum(climb.flops[height] for climb, height in halted)
                outcomes[-1].append(Replayed(result.answers[0].text, skyline.spent, flops))
    return outcomes


def margin_points(
    outcomes: list[list[Replayed]], full: list[Outcome], records: list[Record]
) -> list[PassagePoint]:
    """`outcomes` are the cascade's at each of the `MARGINS`; `full` read everything.

    Irrelevant passages distract a decoder, so leaving some out can gain. That gain is not spent:
    a margin below the most accurate one is also held against that one.
    """
    golds = [record.answers or () for record in records]
    plain, *scores = (
        np.array([100 * f1(o.answer, gold) for o, gold in zip(column, golds, strict=True)])
        for column in (full, *zip(*outcomes, strict=True))
    )
    flops = np.sum([[outcome.flops for outcome in own] for own in outcomes], 0)
    full_flops = sum(outcome.full_flops for outcome in full)
    best, bound = int(np.argmax(np.mean(scores, 1))), np.inf
    points: list[PassagePoint] = []
    for index in reversed(range(len(MARGINS))):
        loss = mean_of(plain - scores[index])
        losses = [loss, mean_of(scores[best] - scores[index])] if index > best else [loss]
        # If a hastier margin is safe, so is this one.
        bound = min(bound, max(0.0, *(each.figures()[2] for each in losses)))
        saving = round(float(full_flops / flops[index]), 3)
        points.insert(0, PassagePoint(MARGINS[index], saving, *loss.figures()[:2], bound))
    return points
