"""Turns the user's `skim`, `scheduler`, `precision` and `max_loss` into one setting."""

import copy
import os
from dataclasses import dataclass, field, replace
from numbers import Real

import torch

from skimqa.adaptive import Cascade, Scheduler
from skimqa.engine import Encoder, Policy
from skimqa.engine.adapter import Adapter
from skimqa.engine.precision import break_even_flops, check_precision, fastest_precision
from skimqa.reader.familiarity import Familiarity
from skimqa.reader.jobs import Job
from skimqa.reader.loading import matching_skimmer, own_skimmer
from skimqa.reader.points import OperatingPoint
from skimqa.reader.ranking import MultiPassage
from skimqa.reader.skimmer import Skimmer

Skim = bool | str | os.PathLike[str] | Skimmer | Policy


@dataclass(frozen=True)
class Setting:
    precision: str
    policy: Policy = field(default_factory=Policy)
    scheduler: Scheduler | None = None
    multi_passage: MultiPassage | None = None
    point: OperatingPoint | None = None
    least_flops: float = 0  # a question that takes fewer is read in full, which is faster


class Dial:
    def __init__(
        self,
        encoder: Encoder,
        skim: Skim,
        device: torch.device,
        precision: str = "auto",
        scheduler: Scheduler | None = None,
        multi_passage: MultiPassage | None = None,
    ) -> None:
        check_precision(precision, device)
        self.device, self.precision, self.depth = device, precision, encoder.shape.depth
        self.scheduler, self.multi_passage = scheduler, multi_passage
        self.custom = skim if isinstance(skim, Policy) else None
        if self.custom:
            encoder.check_skimmable()
        self.skims = skim is not False and self.custom is None
        self.skimmer = None
        if isinstance(skim, Skimmer | str | os.PathLike):
            self.skimmer = copy.deepcopy(matching_skimmer(encoder, skim))
        elif not isinstance(skim, bool | Policy):
            raise TypeError(
                f"skim must be True, False, a folder, a Skimmer or a Policy, not {skim!r}."
            )
        elif self.skims or scheduler or precision in ("auto", "int8"):  # it holds int8's scales too
            self.skimmer = own_skimmer(encoder, warn=self.skims)
        if self.skimmer:
            self.skimmer.to(device)
        if scheduler is not None:
            self._check(scheduler)

    def _check(self, scheduler: Scheduler) -> None:
        if not isinstance(scheduler, Scheduler):
            raise TypeError(f"scheduler must be a skimqa.adaptive.Scheduler, not {scheduler!r}.")
        scheduler.check(self.depth)
        if scheduler.needs_model(self.depth) and not (self.skimmer and self.skimmer.adaptive):
            raise ValueError(
                f"{type(scheduler).__name__} needs has-answer heads, and this model has none. "
                "Make them with `skimqa fit`, and pass skim=DIR."
            )

    @property
    def familiarity(self) -> Familiarity | None:
        return self.skimmer.description.calibration.familiarity if self.skimmer else None

    def suited(
        self, setting: Setting, jobs: list[Job], allow_no_answer: bool
    ) -> list[tuple[Setting, list[Job]]]:
        """The jobs in groups. A calibrated setting reads more where its figures do not hold."""
        if not setting.point:
            return [(setting, jobs)]
        # Block heads keep a likely answer and drop the words that would refute it.
        usual = replace(setting, policy=Policy()) if allow_no_answer else setting
        known, usual_jobs, whole_jobs = self.familiarity, list[Job](), list[Job]()
        for job in jobs:
            in_full = (
                job.full_flops < setting.least_flops
                or (allow_no_answer and job.full_windows == 1)
                or (known and not known.knows(source.ids for source in job.sources.values()))
            )
            (whole_jobs if in_full else usual_jobs).append(job)
        groups = (usual, usual_jobs), (self.whole(setting), whole_jobs)
        return [group for group in groups if group[1]]

    def whole(self, setting: Setting) -> Setting:
        return replace(setting, policy=Policy(), scheduler=self.scheduler)

    def adapter(self, setting: Setting) -> Adapter | None:
        """The updates to the weights that the setting's policy or scheduler was fitted under."""
        judged = setting.scheduler and setting.scheduler.needs_model(self.depth)
        return setting.policy.adapter or (self.skimmer.adapter if judged and self.skimmer else None)

    def cascade(self, margin: float) -> Cascade:
        return Cascade(margin)

    def setting(self, max_loss: float) -> Setting:
        if isinstance(max_loss, bool) or not isinstance(max_loss, Real) or not max_loss >= 0:
            raise ValueError(f"max_loss must be 0 or more F1 points, not {max_loss!r}.")
        point, policy, exact, int8_is_calibrated = None, Policy(), False, False
        scheduler = self.scheduler if max_loss else None
        if self.skimmer:
            calibration = self.skimmer.description.calibration
            point = calibration.point_within(max_loss, self.skims)
            policy, exact = self.skimmer.policy(point), point is None
            int8_is_calibrated = calibration.precision == "int8"
        if point and point.many and not (scheduler or self.multi_passage):
            scheduler = self.cascade(point.many.margin)
        if self.custom and max_loss:
            policy, point = self.custom, None
        precision = self.precision
        if max_loss == 0 or (exact and precision == "auto"):
            precision = "fp32"
        elif precision == "auto":
            precision = fastest_precision(self.device, int8_is_calibrated)
        least_flops = 0 if self.scheduler else break_even_flops(self.device)
        return Setting(precision, policy, scheduler, self.multi_passage, point, least_flops)
