"""The stages of a fit that come after the reader is loaded. Each leaves its result in `skimmer`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import msgspec
import numpy as np
import torch
from torch import nn

from skimqa import DEFAULT_MAX_LOSS
from skimqa.adaptive import AdaptiveModel, Cascade
from skimqa.adaptive.schedulers import probability
from skimqa.blockskim import BlockHeads
from skimqa.blockskim.loss import Label
from skimqa.data import Record
from skimqa.engine import Tower
from skimqa.engine.adapter import Adapter
from skimqa.fit import beliefs, choosing, tuning
from skimqa.fit.activations import measure_activations
from skimqa.fit.blocks import train_frozen
from skimqa.fit.calibration import outcomes_of, passage_points, threshold_points
from skimqa.fit.loop import Schedule, train
from skimqa.fit.quizzes import Distractors, Quiz
from skimqa.fit.settings import FitSettings
from skimqa.fit.student import StudentRunner
from skimqa.fit.teacher import Lesson, taught_windows, teach
from skimqa.fit.trials import Trial, record_trials
from skimqa.fit.workspace import Workspace
from skimqa.reader import Reader, Skimmer
from skimqa.reader.dial import Setting
from skimqa.reader.familiarity import Familiarity
from skimqa.reader.jobs import texts_of
from skimqa.reader.points import Calibration, PassagePoint
from skimqa.reader.skimmer import Description

_MANY_WINDOWS = 4  # a text of this many is a long document
_FEWEST_QUIZZES = 10
_WARM_UP_QUESTIONS, _NEAR_MISS_SHARE = 2500, 0.4
_PRIOR_QUIZZES, _HEAD_QUIZZES, _TRIAL_CHARACTERS = 5000, 1200, 4_500_000


@dataclass
class Stages:
    reader: Reader  # it holds `skimmer`, in the precision to calibrate
    settings: FitSettings
    space: Workspace
    adaptive_model: ClassVar[type[AdaptiveModel]] = AdaptiveModel

    @staticmethod
    def check(settings: FitSettings) -> None:
        """Raise if this kind of reader cannot be fitted so."""

    @staticmethod
    def fresh_skimmer(
        plain: Reader, about: Description, heads: BlockHeads, records: list[Record]
    ) -> Skimmer:
        return Skimmer(about, heads, measure_activations(plain, records))

    @property
    def skimmer(self) -> Skimmer:
        assert self.reader.skimmer is not None
        return self.reader.skimmer

    def lessons(self, name: str, records: list[Record]) -> list[Lesson]:
        work = partial(teach, self.reader)
        return self.space.map(name, records, work, Lesson)

    def quizzes(
        self, records: list[Record], lessons: list[Lesson]
    ) -> tuple[list[Quiz], list[Record]]:
        """Each answerable record as a quiz, and every record as a question about one short text."""
        quizzes, alone = [], []
        for job, window, lesson in taught_windows(self.reader, records, lessons):
            start, end = window.characters(lesson.first, lesson.last)
            answers = job.record.answers or (window.source.text[start:end],)
            many = len(job.sources) > 1 or job.full_windows >= _MANY_WINDOWS
            if job.record.answers != ():
                record, anywhere = replace(job.record, answers=answers), len(job.sources) > 1
                quizzes.append(Quiz(record, window.passage, start, end, many, anywhere))
            short = replace(job.record, context=window.text, passages=None, answer_starts=())
            alone.append(short if many else job.record)
        return quizzes, alone

    def train_blocks(self, records: list[Record], lessons: list[Lesson]) -> None:
        taught = taught_windows(self.reader, records, lessons)
        labels: dict[Tower, Label] = {w: lesson.label(w) for _, w, lesson in taught}
        heads = self.skimmer.heads
        runner = self.reader.runner_for(self.reader.precision, self.skimmer.adapter)
        with self.space.stage("block heads", heads) as pending:
            if pending:
                train_frozen(heads, runner, labels, self.settings, self.space)

    def tune(self, records: list[Record], lessons: list[Lesson]) -> None:
        """Near misses are taught too: most of the passages that a reader meets are such."""
        reader, seed, encoder = self.reader, self.settings.seed, self.reader.encoder
        self.train_blocks(records[:_WARM_UP_QUESTIONS], lessons[:_WARM_UP_QUESTIONS])
        quizzes = self.quizzes(records, lessons)[0]
        misses = Distractors(quizzes).near_misses(quizzes, _NEAR_MISS_SHARE, seed)
        taught = taught_windows(reader, records, lessons)
        examples: list[tuning.Example] = [(w, own, j.record.answers != ()) for j, w, own in taught]
        taught = taught_windows(reader, misses, self.lessons("near misses", misses))
        examples += [(window, lesson, False) for _, window, lesson in taught]

        linears = [m for parts in encoder.parts for m in parts if isinstance(m, nn.Linear)]
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            adapter = Adapter.fresh(encoder.model.requires_grad_(False), linears, tuning.RANK)
            judges = tuning.judges_for(encoder.shape)
        learners = nn.ModuleList([adapter.updates, self.skimmer.heads, judges]).to(reader.device)
        runner = (
            StudentRunner(encoder, adapter, reader.precision, self.skimmer.stats)
            if encoder.is_plain
            else reader.runner_for(reader.precision, adapter)
        )
        seen = int((self.settings.epochs or tuning.EPOCHS) * len(examples))
        steps = self.space.steps(seen, tuning.BATCH)
        schedule = Schedule(steps, tuning.BATCH, tuning.RATE, decay=0.01, seed=seed)
        loss_of = partial(tuning.tuning_loss, runner, self.skimmer.heads, judges)
        train("adapter", learners, self.space.mine(examples), loss_of, schedule, self.space)
        self.skimmer.adopt(Adapter.from_state(adapter.state()))  # as it will be saved

    def calibrate_thresholds(self, records: list[Record]) -> None:
        points = threshold_points(self.reader, records, self.settings.thresholds, self.space)
        texts = {s.text: s.ids for j in self.reader.jobs.each(records) for s in j.sources.values()}
        familiarity = Familiarity.of(list(texts.values()))
        self._store(
            Calibration(self.reader.precision, len(records), points, familiarity=familiarity)
        )

    def train_choosing(self, training: list[Quiz], held_out: list[Quiz]) -> None:
        """Does nothing if the data has too few different texts."""
        seed, shape = self.settings.seed, self.reader.encoder.shape
        distractors = Distractors(training + held_out)
        quizzes = distractors.surround(training, range(4, 25), seed)[:_PRIOR_QUIZZES]
        if len(quizzes) < _FEWEST_QUIZZES or not (
            trial_quizzes := self._few(distractors, held_out)
        ):
            return
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            model = self.adaptive_model(shape.depth, shape.width, shape.pre_norm)
        model.to(self.reader.device).eval()
        texts = dict.fromkeys(text for quiz in training for text in texts_of(quiz.record))
        model.prior.count(texts, (quiz.record.question for quiz in training))
        self.skimmer.adaptive, model.adapter = model, self.skimmer.adapter
        reading = self.reader.reading(self.setting())
        choosing.train_prior(model.prior, reading, quizzes, seed, self.space)
        count = min(_HEAD_QUIZZES, max(_FEWEST_QUIZZES, len(training) // 3))
        with self.space.stage("has-answer heads", model.heads) as pending:
            if pending:
                choosing.train_layer_heads(reading, quizzes[:count], seed, self.space)

        trials = self._trials(trial_quizzes)
        jobs = self.reader.jobs.each([quiz.record for quiz in trial_quizzes])
        holds = [
            np.array([quiz.span_in(window) is not None for window in reading.windows(job)])
            for quiz, job in zip(trial_quizzes, jobs, strict=True)
        ]
        beliefs.fit_temperatures(model, trials, holds)
        beliefs.fit_beliefs(model, trials, _golds(trial_quizzes), seed)
        chances = [probability(trial.table().evidence[:, :-1]) for trial in trials]
        self.train_schedulers(model, list(zip(chances, holds, strict=True)))
        self._store_margins(trial_quizzes, trials)

    def train_schedulers(self, model: AdaptiveModel, episodes: list[Any]) -> None:
        choosing.train_priority(model.priority, episodes, self.settings.seed, self.space)

    def calibrate_margins(self, quizzes: list[Quiz]) -> None:
        """Where the data has too few different texts, the cascade is left off."""
        if self.skimmer.adaptive and (few := self._few(Distractors(quizzes), quizzes)):
            self._store_margins(few, self._trials(few))

    def _few(self, distractors: Distractors, held_out: list[Quiz]) -> list[Quiz]:
        """As many quizzes as can be read in full in a few minutes."""
        quizzes = distractors.surround(held_out, range(8, 13), self.settings.seed)
        sizes = np.cumsum([sum(map(len, texts_of(quiz.record))) for quiz in quizzes])
        count = min(int(np.searchsorted(sizes, _TRIAL_CHARACTERS)), max(len(held_out) // 2, 250))
        return quizzes[: max(count, _FEWEST_QUIZZES)] if len(quizzes) >= _FEWEST_QUIZZES else []

    def setting(self) -> Setting:
        point = self.skimmer.description.calibration.point_within(DEFAULT_MAX_LOSS)
        return Setting(self.reader.precision, self.skimmer.policy(point), Cascade(np.inf))

    def record(self, records: list[Record]) -> list[Trial]:
        return record_trials(self.reader, self.setting(), records)

    def margins(self, quizzes: list[Quiz], trials: list[Trial]) -> list[PassagePoint]:
        records, plain = [quiz.record for quiz in quizzes], Setting(self.reader.precision)
        full = outcomes_of(self.reader, records, self.space, "trials in full", plain)
        return passage_points(self.skimmer, trials, full, _golds(quizzes))

    def _trials(self, quizzes: list[Quiz]) -> list[Trial]:
        records = [quiz.record for quiz in quizzes]
        return self.space.map("trials", records, self.record, Trial, shard=32)

    def _store_margins(self, quizzes: list[Quiz], trials: list[Trial]) -> None:
        points = self.margins(quizzes, trials)
        calibration = self.skimmer.description.calibration
        self._store(
            msgspec.structs.replace(
                calibration, passage_questions=len(trials), passage_points=points
            )
        )

    def _store(self, calibration: Calibration) -> None:
        about = self.skimmer.description
        self.skimmer.description = msgspec.structs.replace(about, calibration=calibration)


def _golds(quizzes: list[Quiz]) -> list[tuple[str, ...]]:
    return [quiz.record.answers or () for quiz in quizzes]
