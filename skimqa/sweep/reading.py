"""Reads some questions at every setting, and at random for the same cost."""

import zlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from skimqa.data import Record
from skimqa.measure.baselines import RandomBlocks, RandomTowers
from skimqa.measure.flops import itemised
from skimqa.measure.predictions import prediction
from skimqa.reader import Reader
from skimqa.reader.dial import Setting
from skimqa.reader.jobs import Job
from skimqa.sweep.sharing import Shared
from skimqa.sweep.stages import Entry

_PACKS_AT_ONCE = 3  # every layer's output is held for these


def read_entries(
    reader: Reader, entries: list[Entry], allow_no_answer: bool, records: list[Record]
) -> Iterator[dict[str, Any]]:
    """A line for each question and setting. Each setting's lines are in the questions' order."""
    for jobs in _groups(reader, records):
        shared = Shared(reader)
        for entry in entries:
            with reader.inference():
                lines = list(_lines(shared, entry, jobs, allow_no_answer))
            yield from lines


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


def _lines(
    shared: Shared, entry: Entry, group: list[Job], allow_no_answer: bool
) -> Iterator[dict[str, Any]]:
    def line(name: str, setting: Setting, job: Job) -> dict[str, Any]:
        result, breakdown = itemised(shared.reading(setting), job, allow_no_answer)
        cost = asdict(result.cost) | {"breakdown": asdict(breakdown)}
        return {"setting": name, **prediction(job.record, result), **cost}

    jobs, suited = [_unread(job, entry) for job in group], {}
    for setting, some in shared.reader.dial.suited(entry.setting, jobs, allow_no_answer):
        shared.reading(setting).read(some)
        suited |= dict.fromkeys(some, setting)
    setting, windows = suited[jobs[0]], [job.windows for job in jobs]
    lines = [line(entry.name, suited[job], job) for job in jobs]
    yield from lines
    if not entry.rivalled:
        return

    # Where the method chose among towers, so does its rival; elsewhere the rival drops blocks.
    chooses = setting.scheduler or setting.multi_passage
    rivals, settings, blocks = [_unread(job, entry) for job in group], {}, {}
    for job, read, own in zip(rivals, windows, lines, strict=True):
        if not read or (chooses and len(read) > 1):
            lengths = (len(window.ids) for window in shared.reader.jobs.windows(job))
            whole = sum(map(shared.reader.encoder.shape.full_flops, lengths))
            seed = zlib.crc32(job.question.tobytes() + job.record.id.encode())
            scheduler = RandomTowers(min(1, own["flops"] / max(1, whole)), seed)
            settings[job] = Setting(setting.precision, scheduler=scheduler)
            shared.reading(settings[job]).read([job])
        else:
            blocks[job] = read
    if blocks:
        towers = [window for read in blocks.values() for window in read]
        policy = RandomBlocks(towers, like=setting.policy)
        settings |= dict.fromkeys(blocks, dropping := Setting(setting.precision, policy))
        shared.reading(dropping).read(list(blocks))
    yield from (line(entry.rival, settings[job], job) for job in rivals)


def _unread(job: Job, entry: Entry) -> Job:
    """Its `full_flops` stay those of all the passages."""
    sources = {i: own for i, own in job.sources.items() if not entry.passages or i < entry.passages}
    return replace(job, record=entry.given(job.record), sources=sources, windows=[], other_flops=0)
