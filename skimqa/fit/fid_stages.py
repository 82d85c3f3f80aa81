"""What fitting a skimmer does differently when the reader writes its answers."""

from difflib import SequenceMatcher
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from skimqa.adaptive import AdaptiveModel, Scheduler
from skimqa.ape.gated import ApeModel
from skimqa.ape.runner import FusionRunner
from skimqa.ape.weights import Weights
from skimqa.blockskim import BlockHeads
from skimqa.data import Record
from skimqa.engine import Engine
from skimqa.engine.operations import Operations, Step
from skimqa.fit import choosing, fid_trials
from skimqa.fit.activations import QUESTIONS, Moments
from skimqa.fit.calibration import outcomes_of
from skimqa.fit.quizzes import Quiz
from skimqa.fit.settings import FitSettings
from skimqa.fit.stages import Stages
from skimqa.fit.teacher import Lesson, gold_span
from skimqa.fit.trials import Replayed, Trial
from skimqa.reader import Answer, Reader, Skimmer
from skimqa.reader.dial import Setting
from skimqa.reader.fusion import FusionReading
from skimqa.reader.loading import own_skimmer
from skimqa.reader.points import PassagePoint
from skimqa.reader.skimmer import Description
from skimqa.reader.windows import Window

_SURE = 20.0  # a logit that leaves nothing to the other tokens


class FusionStages(Stages):
    adaptive_model = ApeModel

    @staticmethod
    def check(settings: FitSettings) -> None:
        if settings.joint or settings.tune:
            raise ValueError("A T5's weights are trained by `skimqa train-fid`, not in a fit.")

    @staticmethod
    def fresh_skimmer(
        plain: Reader, about: Description, heads: BlockHeads, records: list[Record]
    ) -> Skimmer:
        """If an adapter made this model a FiD, the new skimmer takes it over."""
        skimmer, own = Skimmer(about, heads, {}), own_skimmer(plain.encoder, warn=False)
        if own and own.adapter:
            own.to(plain.device)
            skimmer.adopt(own.adapter)
        weights = _Watched(plain.model, Operations(torch.float32, plain.device), skimmer.adapter)
        with plain.inference():
            runner = FusionRunner(weights, 2 * plain.encoder.max_tokens)
            reading = FusionReading(plain.jobs, runner, Setting("fp32"), None, plain.max_answer_len)
            jobs = list(plain.jobs.each(records[:QUESTIONS]))
            for job in jobs:
                job.windows = reading.windows(job)[:1]
                Engine(runner).read(job.windows)
            reading.results(jobs, 1, False)
        skimmer.stats = weights.moments.stats()
        return skimmer

    def lessons(self, name: str, records: list[Record]) -> list[Lesson]:
        return self.space.map(name, records, self._teach, Lesson)

    def train_schedulers(self, model: AdaptiveModel, episodes: list[Any]) -> None:
        assert isinstance(model, ApeModel)
        super().train_schedulers(model, episodes)
        choosing.train_priority(model.gate, episodes, self.settings.seed, self.space)

    def record(self, records: list[Record]) -> list[Trial]:
        reading = self.reader.reading(self.setting())
        with self.reader.inference():
            batches = self.reader.jobs.batches(records)
            return [trial for jobs in batches for trial in fid_trials.encode(reading, jobs)]

    def margins(self, quizzes: list[Quiz], trials: list[Trial]) -> list[PassagePoint]:
        """Trials keep no encoded passages, which the decoder needs, so they are read again."""
        records, reading = [quiz.record for quiz in quizzes], self.reader.reading(self.setting())
        cascades: list[Scheduler] = list(map(self.reader.dial.cascade, fid_trials.MARGINS))
        work = partial(fid_trials.replay_each, reading, schedulers=cascades)
        with self.reader.inference():
            outcomes = self.space.map("margins", records, work, list[Replayed], shard=32)
        plain = Setting(self.reader.precision)
        full = outcomes_of(self.reader, records, self.space, "trials in full", plain)
        return fid_trials.margin_points(outcomes, full, records)

    def _teach(self, records: list[Record]) -> list[Lesson]:
        """The first gold answer in the text, or else the place of the reader's own."""
        reader, lessons, unknown = self.reader, {}, {}
        for index, job in enumerate(reader.jobs.each(records)):
            windows = reader.jobs.windows(job)
            spans = (gold_span(job.record, window) for window in windows)
            if found := next(((i, span) for i, span in enumerate(spans) if span), None):
                lessons[index] = _lesson(windows, *found)
            else:
                unknown[index] = windows
        results = reader.results([records[index] for index in unknown], Setting(reader.precision))
        for (index, windows), result in zip(unknown.items(), results, strict=True):
            lessons[index] = _lesson(windows, *_place_of(result.answers[0], windows))
        return [lessons[index] for index in range(len(records))]


class _Watched(Weights):
    """Notes what each matrix takes in, for int8's scales."""

    @cached_property
    def moments(self) -> Moments:
        return Moments()

    def linear(self, *names: str) -> Step:
        multiply = super().linear(*names)

        def step(x: torch.Tensor) -> Any:
            self.moments.note(names[0], x)
            return multiply(x)

        return step


def _place_of(answer: Answer, windows: list[Window]) -> tuple[int, tuple[int, int]]:
    """A window and a span in it. Text that no window holds gets the longest piece that one does."""
    if answer.start is not None and answer.end is not None:
        for index, window in enumerate(windows):
            span = window.passage == answer.passage and window.span_of(answer.start, answer.end)
            if span:
                return index, span
    pieces = [SequenceMatcher(None, w.text, answer.text).find_longest_match() for w in windows]
    index = max(range(len(windows)), key=lambda i: pieces[i].size)
    window, piece = windows[index], pieces[index]
    start = window.extent[0] + piece.a
    return index, window.span_of(start, start + piece.size) or (window.context[0],) * 2


def _lesson(windows: list[Window], index: int, span: tuple[int, int]) -> Lesson:
    logits = np.zeros((len(windows[index].ids), 2), np.float32)
    logits[span, (0, 1)] = _SURE
    return Lesson(index, *span, logits.tobytes())
