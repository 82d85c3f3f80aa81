"""Reads some questions at every setting, and at random for the same cost."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from skimqa.data import Record
from skimqa.measure.baselines import RandomBlocks, RandomTowers
from skimqa.measure.flops import Breakdown, itemised
from skimqa.measure.predictions import prediction
from skimqa.reader import Reader, Result
from skimqa.reader.dial import Setting
from skimqa.reader.jobs import Job
from skimqa.reader.windows import Window
from skimqa.sweep.sharing import Shared
from skimqa.sweep.stages import Entry

_PACKS_AT_ONCE = 3  # every layer's output is held for these


@dataclass
class _Read:
    """Questions that were read together, for the row `name`."""

    name: str
    entry: Entry
    setting: Setting
    jobs: dict[int, Job]  # by place in their group

    def __post_init__(self) -> None:
        # Decoding reads again if there is no answer, and replaces a job's windows.
        self.windows = {place: job.windows for place, job in self.jobs.items()}


_Outcomes = dict[Job, tuple[Result, Breakdown]]


def read_entries(
    reader: Reader, entries: list[Entry], allow_no_answer: bool, records: list[Record]
) -> Iterator[dict[str, Any]]:
    """For each question in turn, a line for each setting."""
    for group in _groups(reader, records):
        shared = Shared(reader)
        with reader.inference():
            reads = [own for e in entries for own in _read(shared, e, group, allow_no_answer)]
            outcomes = _decoded(shared, reads, allow_no_answer)
            rivalled = (own for own in reads if own.entry.rivalled)
            rivals = [rival for own in rivalled for rival in _rivals(shared, own, outcomes)]
            outcomes |= _decoded(shared, rivals, allow_no_answer)
        lines = defaultdict(list)
        for own in reads + rivals:
            for place, job in own.jobs.items():
                result, breakdown = outcomes[job]
                cost = asdict(result.cost) | {"breakdown": asdict(breakdown)}
                lines[place].append({"setting": own.name, **prediction(job.record, result), **cost})
        yield from (line for place in range(len(group)) for line in lines[place])


def _groups(reader: Reader, records: list[Record]) -> Iterator[list[Job]]:
    group, tokens = [], 0
    most = _PACKS_AT_ONCE * reader.reading(reader.setting()).runner.pack_tokens
    for job in reader.jobs.each(records):
        group.append(job)
        tokens += sum(len(source.ids) for source in job.sources.values())
        if tokens >= most:
            yield group
            group, tokens = [], 0
    if group:
        yield group


def _read(shared: Shared, entry: Entry, group: list[Job], allow_no_answer: bool) -> Iterator[_Read]:
    places = {_unread(job, entry): place for place, job in enumerate(group)}
    for setting, jobs in shared.reader.dial.suited(entry.setting, list(places), allow_no_answer):
        shared.reading(setting).read(jobs)
        yield _Read(entry.name, entry, setting, {places[job]: job for job in jobs})


def _rivals(shared: Shared, own: _Read, outcomes: _Outcomes) -> Iterator[_Read]:
    """Where the method chose among towers, so does its rival; elsewhere the rival drops blocks."""

    def read(setting: Setting, jobs: dict[int, Job]) -> _Read:
        shared.reading(setting).read(list(jobs.values()))
        return _Read(own.entry.rival, own.entry, setting, jobs)

    reader, precision = shared.reader, own.setting.precision
    chooses = own.setting.scheduler or own.setting.multi_passage
    dropping: dict[int, Job] = {}
    towers: list[Window] = []
    for place, windows in own.windows.items():
        job, spent = _unread(own.jobs[place], own.entry), outcomes[own.jobs[place]][1]
        if not windows or (chooses and len(windows) > 1):
            lengths = (len(window.ids) for window in reader.jobs.windows(job))
            whole = sum(map(reader.encoder.shape.full_flops, lengths))
            share = min(1, (spent.backbone + spent.heads) / max(1, whole))
            seed = zlib.crc32(job.question.tobytes() + job.record.id.encode())
            yield read(Setting(precision, scheduler=RandomTowers(share, seed)), {place: job})
        else:
            dropping[place] = job
            towers += windows
    if dropping:
        yield read(Setting(precision, RandomBlocks(towers, like=own.setting.policy)), dropping)


def _decoded(shared: Shared, reads: list[_Read], allow_no_answer: bool) -> _Outcomes:
    batches = defaultdict(list)
    for own in reads:
        batches[shared.decoding(own.setting)].append(own)
    outcomes: _Outcomes = {}
    for batch in batches.values():
        jobs = [job for own in batch for job in own.jobs.values()]
        found = itemised(shared.reading(batch[0].setting), jobs, allow_no_answer)
        outcomes.update(zip(jobs, found, strict=True))
    return outcomes


def _unread(job: Job, entry: Entry) -> Job:
    """Its `full_flops` stay those of all the passages."""
    sources = {i: own for i, own in job.sources.items() if not entry.passages or i < entry.passages}
    return replace(job, record=entry.given(job.record), sources=sources, windows=[], other_flops=0)
