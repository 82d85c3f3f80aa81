"""Labels for the heads: the full reader's own answers, and the gold answer where there is one."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

import msgspec
import numpy as np
from scipy.special import softmax

from skimqa.blockskim.loss import Label
from skimqa.data import Record
from skimqa.engine import Engine, Tower
from skimqa.engine.towers import Floats
from skimqa.reader import Reader
from skimqa.reader.jobs import Job
from skimqa.reader.spans import spans
from skimqa.reader.windows import Window

_TEMPERATURE = 1.5
_MID_WORD = re.compile("(?<=[A-Za-z0-9])[A-Za-z0-9]")  # "5" is not in "1995"


class Lesson(msgspec.Struct):
    """What the teacher found for one question, in the one window that holds its answer."""

    window: int  # among the question's windows
    first: int  # tower positions of the answer, inclusive
    last: int
    packed_logits: bytes

    @property
    def logits(self) -> Floats:
        """(tokens, 2)"""
        return np.frombuffer(self.packed_logits, np.float32).reshape(-1, 2)

    def label(self, window: Tower) -> Label:
        answer, belief = np.zeros((2, len(window.ids)), np.float32)
        belief[window.context] = softmax(self.logits[window.context] / _TEMPERATURE, 0).mean(1)
        answer[self.first : self.last + 1] = 1
        return Label(answer, belief)


def teach(reader: Reader, records: list[Record]) -> list[Lesson]:
    """Reads the first window that holds a gold answer, or with none, every window."""
    engine = Engine(reader.runner_for(reader.precision))
    lessons: list[Lesson] = []
    for jobs in reader.jobs.batches(records):
        chosen = []
        for job in jobs:
            windows = list(enumerate(reader.jobs.windows(job)))
            with_gold = (pair for pair in windows if gold_span(job.record, pair[1]))
            chosen.append(dict(islice(with_gold, 1)) or dict(windows))
        with reader.inference():
            engine.read([window for windows in chosen for window in windows.values()])
        lessons += map(partial(_lesson, longest=reader.max_answer_len), jobs, chosen)
    return lessons


def taught_windows(
    reader: Reader, records: list[Record], lessons: list[Lesson]
) -> Iterator[tuple[Job, Window, Lesson]]:
    """The window of each lesson, unread."""
    for job, lesson in zip(reader.jobs.each(records), lessons, strict=True):
        yield job, reader.jobs.windows(job)[lesson.window], lesson


def _lesson(job: Job, windows: dict[int, Window], longest: int) -> Lesson:
    best = {index: next(spans(window, longest)) for index, window in windows.items()}
    index = max(best, key=lambda i: best[i].logit)
    window = windows[index]
    assert window.output is not None
    first, last = gold_span(job.record, window) or (best[index].first, best[index].last)
    return Lesson(index, first, last, window.output.numpy().tobytes())


def gold_span(record: Record, window: Window) -> tuple[int, int] | None:
    """The tower positions of the first gold answer that lies wholly in the window, if any."""
    low, high = window.extent
    for number, answer in enumerate(record.answers or ()):
        start, end = low, high
        if record.answer_starts:  # published offsets can be a few characters off
            hint = record.answer_starts[number]
            start, end = max(low, hint - 8), min(high, hint + len(answer) + 8)
        text, answer = window.source.text, answer.strip()
        while (start := text.find(answer, start, end)) >= 0:
            stop = start + len(answer)
            if not (_MID_WORD.match(text, start) or _MID_WORD.match(text, stop)):
                return window.span_of(start, stop)
            start += 1
    return None
