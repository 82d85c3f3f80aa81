"""Reads a batch of jobs at one setting, and decodes the results."""

from dataclasses import dataclass

import numpy as np

from skimqa.adaptive import AdaptiveModel, Skyline
from skimqa.adaptive.driver import grow
from skimqa.adaptive.matching import Candidates, Matches
from skimqa.engine import Engine, Runner
from skimqa.engine.towers import Floats
from skimqa.reader.dial import Setting
from skimqa.reader.jobs import Job, JobMaker, texts_of
from skimqa.reader.result import Cost, Result
from skimqa.reader.spans import Decoder, best_answers, best_logit, null_logit
from skimqa.reader.windows import SHORT_OVERLAP, Window


@dataclass
class Reading:
    maker: JobMaker
    runner: Runner
    setting: Setting
    model: AdaptiveModel | None
    longest: int  # tokens in an answer
    decode: Decoder = best_answers

    def windows(self, job: Job) -> list[Window]:
        scheduler = self.setting.scheduler
        if self.setting.multi_passage:
            return self.setting.multi_passage.windows(self.maker, job)
        short = scheduler and scheduler.uses_prior and self.longest <= SHORT_OVERLAP
        return self.maker.windows(job, short=bool(short))

    def read(self, jobs: list[Job], top_k: int = 1) -> None:
        """Cut each job's text into `job.windows`, and grow those."""
        scheduler, engine = self.setting.scheduler, Engine(self.runner, self.setting.policy)
        plain, scheduled = [], []
        for job in jobs:
            job.windows = self.windows(job)
            if scheduler and len(job.windows) >= scheduler.fewest_towers:
                prior = np.zeros(len(job.windows), np.float32)
                prior = self.prior(job) if scheduler.uses_prior else prior
                scheduled.append((job.windows, Skyline(prior, self.runner.shape.depth, top_k)))
            else:
                plain += job.windows
        engine.read(plain)
        if scheduler and scheduled:
            grow(engine, scheduler, self.model, scheduled, self.verdict)
            for windows, skyline in scheduled:
                relevance = scheduler.relevance(skyline, self.model).tolist()
                for window, value in zip(windows, relevance, strict=True):
                    window.relevance += value

    def verdict(self, window: Window) -> tuple[float, float]:
        return best_logit(window, self.longest), null_logit(window)

    def matches(self, job: Job) -> Matches:
        assert self.model is not None
        passages = job.record.passages or ()
        titles, scores = (
            [p.title for p in passages] or [None],
            [p.score for p in passages] or [None],
        )
        places = np.array([(window.passage, *window.extent) for window in job.windows]).T
        candidates = Candidates(texts_of(job.record), titles, scores, *places)
        return self.model.matches(job.record.question, candidates)

    def prior(self, job: Job) -> Floats:
        assert self.model is not None
        matches = self.matches(job)
        job.other_flops += self.model.prior.flops(matches)
        return self.model.prior.log_odds(matches)

    def results(self, jobs: list[Job], top_k: int, allow_no_answer: bool) -> list[Result]:
        return [self.result(job, top_k, allow_no_answer) for job in jobs]

    def result(self, job: Job, top_k: int, allow_no_answer: bool) -> Result:
        """If skimming left too few answers, the job is read again in full, budget permitting."""
        answers = self.decode(job.windows, top_k, self.longest, allow_no_answer)
        spent, scheduler = job.windows, self.setting.scheduler
        skimmed = any(w.output is None or len(w.positions) < len(w.ids) for w in spent)
        if len(answers) < top_k and skimmed and not (scheduler and scheduler.budget):
            full = Setting(self.setting.precision, multi_passage=self.setting.multi_passage)
            Reading(self.maker, self.runner, full, None, self.longest).read([job])
            answers = self.decode(job.windows, top_k, self.longest, allow_no_answer)
            spent = spent + job.windows
        flops, layers = job.other_flops + sum(w.flops for w in spent), sum(w.height for w in spent)
        full_layers = job.full_windows * self.runner.shape.depth
        return Result(answers, Cost(flops, job.full_flops, layers, full_layers))
