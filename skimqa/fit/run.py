"""`fit` and `recalibrate`."""

import logging
import os
import random
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch

from skimqa.blockskim import BlockHeads
from skimqa.data import Record
from skimqa.fit.joint import train_jointly
from skimqa.fit.settings import FitSettings
from skimqa.fit.setup import FitRun
from skimqa.fit.stages import Stages
from skimqa.reader import Skimmer
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.jobs import texts_of
from skimqa.reader.loading import matching_skimmer, own_skimmer
from skimqa.reader.points import Calibration
from skimqa.reader.reader import as_records
from skimqa.reader.skimmer import Description

logger = logging.getLogger(__name__)

FEWEST_QUESTIONS, MOST_QUESTIONS = 10, 12_000  # the hidden states of all are held at once


def fit(
    model: str | os.PathLike[str],
    data: Iterable[Record | Mapping[str, Any]],
    out: str | os.PathLike[str],
    settings: FitSettings | None = None,
    *,
    device: str | None = None,
    overwrite: bool = False,
    show_progress_bar: bool = False,
    **reader_options: Any,
) -> Skimmer:
    """Fit a skimmer for `model` and save it in `out`. Call it again to resume.

    With `settings.joint` the fine-tuned reader is saved in `out` too. `reader_options` are the
    window options of `Reader`.
    """
    settings = settings or FitSettings()
    training, held_out = _split(_readable(data), settings)
    run = FitRun(model, Path(out), device, reader_options)
    run.kind.check(settings)
    encoder = run.plain.encoder
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        heads = BlockHeads(settings.heads_for(encoder.shape)).eval()
    if finished := run.begin(settings, training + held_out, overwrite, show_progress_bar):
        return finished

    def stages_with(heads: BlockHeads) -> Stages:
        """The reader's weights as they now are, with their fingerprint and int8 scales."""
        name = Path(model).resolve().name if Path(model).is_dir() else str(model)
        fitted_on = {
            "questions": len(training),
            "with_gold_answers": sum(bool(record.answers) for record in training),
            "settings": msgspec.to_builtins(settings),
        }
        none = Calibration("fp32", 0, [])
        about = Description(
            name, fingerprint(encoder), encoder.shape.depth, heads.settings, none, fitted_on
        )
        return run.stages(run.kind.fresh_skimmer(run.plain, about, heads, held_out))

    stages = stages_with(heads)
    reader, heads, space = stages.reader, stages.skimmer.heads, stages.space
    lessons = stages.lessons("labels", training)
    if settings.joint:
        stages.train_blocks(training, lessons)  # at the reader's own rate they would barely learn
        # The reader's guess at an unanswerable question is nothing to fine-tune it on.
        pairs = [pair for pair in zip(training, lessons, strict=True) if pair[0].answers != ()]
        train_jointly(reader, heads, pairs, settings, space)
        stages = stages_with(heads)
    elif settings.tune:
        stages.tune(training, lessons)
    else:
        stages.train_blocks(training, lessons)
    quizzes, alone = stages.quizzes(held_out, stages.lessons("held-out labels", held_out))
    stages.calibrate_thresholds(alone)
    if settings.passages:
        stages.train_choosing(stages.quizzes(training, lessons)[0], quizzes)
    return run.finish(stages.skimmer)


def recalibrate(
    model: str | os.PathLike[str],
    data: Iterable[Record | Mapping[str, Any]],
    out: str | os.PathLike[str],
    *,
    skim: str | os.PathLike[str] | None = None,
    device: str | None = None,
    overwrite: bool = False,
    show_progress_bar: bool = False,
    **reader_options: Any,
) -> Skimmer:
    """Measure a skimmer's operating points afresh on `data`, and save the result in `out`.

    Nothing is trained. The skimmer is the one in the folder `skim`, or else the model's own.
    """
    records = _readable(data)[: FitSettings().held_out]
    run = FitRun(model, Path(out), device, reader_options)
    encoder = run.plain.encoder
    skimmer = matching_skimmer(encoder, skim) if skim else own_skimmer(encoder, warn=False)
    if skimmer is None:
        raise ValueError(f"{model} has no skimmer to recalibrate. Make one with `skimqa fit`.")
    # Harder text may need a more cautious point than any that the skimmer has.
    thresholds = [p.threshold for p in skimmer.description.calibration.points if p.threshold]
    settings = FitSettings(thresholds=(min(thresholds, default=0.01) / 4, *thresholds))
    about = skimmer.description
    if finished := run.begin(settings, records, overwrite, show_progress_bar, about):
        return finished
    stages = run.stages(skimmer)
    quizzes, alone = stages.quizzes(records, stages.lessons("labels", records))
    stages.calibrate_thresholds(alone)
    stages.calibrate_margins(quizzes)
    return run.finish(stages.skimmer)


def _readable(data: Iterable[Record | Mapping[str, Any]]) -> list[Record]:
    records = [record for record in as_records(data) if any(map(str.strip, texts_of(record)))]
    if len(records) < FEWEST_QUESTIONS:
        raise ValueError(
            f"This needs at least {FEWEST_QUESTIONS} questions with text, and hundreds to be "
            f"useful; got {len(records)}."
        )
    return records


def _split(records: list[Record], settings: FitSettings) -> tuple[list[Record], list[Record]]:
    """Training and held-out questions. All but one of the texts fall wholly on one side."""
    by_text: dict[tuple[str, ...], list[Record]] = {}
    for record in records:
        by_text.setdefault(tuple(texts_of(record)), []).append(record)
    groups, chance = list(by_text.values()), random.Random(settings.seed)
    chance.shuffle(groups)
    # Questions that come with their own distractors are the best test of choosing among passages.
    several = [group for group in groups if len(group[0].passages or ()) > 1]
    first = set(map(id, several[: min(len(several) // 2, settings.held_out // 8)]))
    groups.sort(key=lambda group: id(group) not in first)
    ordered = [record for group in groups for record in group]
    if len(ordered) > MOST_QUESTIONS:
        logger.warning("Fitting on %d of the %d questions.", MOST_QUESTIONS, len(ordered))
    cut = min(settings.held_out, len(ordered) * 3 // 10)
    held_out = ordered[:cut]
    chance.shuffle(held_out)
    return ordered[cut:MOST_QUESTIONS], held_out
