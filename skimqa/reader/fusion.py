"""Reading with Fusion-in-Decoder: passages are encoded apart, and one decoder writes the answer."""

import re
from typing import Any

import numpy as np
import torch

from skimqa.ape.runner import FusionRunner
from skimqa.ape.search import Written, write
from skimqa.data import Record
from skimqa.engine import Encoder
from skimqa.engine.towers import Floats, Indices
from skimqa.metrics import normalize_answer
from skimqa.reader.jobs import Job, JobMaker
from skimqa.reader.reading import Reading
from skimqa.reader.result import Answer, Cost, Result
from skimqa.reader.windows import Window

_TITLE_TOKENS = 64
_ROWS_AT_ONCE = 128  # in the decoder, whose logits take 128 kB a row


class FusionJobs(JobMaker):
    """A window reads `question: … title: … context: …`, as in the paper's code."""

    def __init__(
        self, encoder: Encoder, tokenizer: Any, max_seq_len: int | None, stride: int | None
    ) -> None:
        super().__init__(encoder, tokenizer, max_seq_len, stride)
        config, self.unknown = encoder.model.config, tokenizer.unk_token
        self._marks = self.text.encode_short(["question:", "title:", "context:"])
        closing = [config.eos_token_id] if getattr(config, "fid_input_eos", True) else []
        self._closing = np.array(closing, np.int64)

    def check(self, records: list[Record]) -> list[Indices]:
        for record in records:
            if not (record.context or record.passages):
                where = f"Question {record.id}" if record.id else "The question"
                raise ValueError(f"{where} has no passages, and the decoder needs at least one.")
        return super().check(records)

    def windows(self, job: Job, short: bool = False, words: int | None = None) -> list[Window]:
        titles = [(passage.title or "").strip() for passage in job.record.passages or ()] or [""]
        tokens, (question, title, context) = self.text.encode(filter(None, titles)), self._marks
        windows = []
        for plain in super().windows(job, short, words):
            own = titles[plain.passage]
            heading = [title, tokens[own].ids[:_TITLE_TOKENS]] if own else []
            opening = np.concatenate([question, job.question, *heading, context])
            text = plain.ids[plain.context.start : plain.context.stop]
            ids = np.concatenate([opening, text, self._closing])
            place = range(len(opening), len(opening) + len(text))
            windows.append(
                Window(ids, np.zeros_like(ids), place, plain.passage, plain.source, plain.first)
            )
        return windows


class FusionReading(Reading):
    maker: FusionJobs
    runner: FusionRunner

    def verdict(self, window: Window) -> tuple[float, float]:
        """There are no span logits: a complete tower keeps the belief of its last head."""
        return 0.0, 0.0

    def result(self, job: Job, top_k: int, allow_no_answer: bool) -> Result:
        return self.results([job], top_k, allow_no_answer)[0]

    def results(self, jobs: list[Job], top_k: int, allow_no_answer: bool) -> list[Result]:
        """Decodes each job from its complete windows."""
        beams = 1 if top_k == 1 else 2 * top_k  # beams often differ only by an article
        readable = [job for job in jobs if complete(job)]
        written: dict[Job, Written] = {}
        for first in range(0, len(readable), size := max(1, _ROWS_AT_ONCE // beams)):
            group = readable[first : first + size]
            memories = [memory_of(complete(job)) for job in group]
            outcomes = write(self.runner.decoder, memories, self.longest, beams, allow_no_answer)
            written.update(zip(group, outcomes, strict=True))
        return [self._result(job, written.get(job), top_k) for job in jobs]

    def _result(self, job: Job, written: Written | None, top_k: int) -> Result:
        shape, lengths = self.runner.decoder.shape, [len(w.ids) for w in self.maker.windows(job)]
        flops = job.other_flops + sum(window.flops for window in job.windows)
        full_flops = sum(map(shape.full_flops, lengths))
        answers: dict[str, Answer] = {}
        if written:
            beams = len(written.ids)
            flops += beams * shape.decoder_flops(written.steps, len(written.attention))
            full_flops += beams * shape.decoder_flops(written.steps, sum(lengths))
            for ids, probability in zip(written.ids, written.probabilities, strict=True):
                raw = self.maker.text.backend.decode(ids, skip_special_tokens=False)
                text, *place = locate(job, raw, self.maker.unknown, written.attention.numpy())
                answers.setdefault(normalize_answer(text), Answer(text, probability, *place))
        layers = sum(window.height for window in job.windows)
        cost = Cost(flops, full_flops, layers, len(lengths) * shape.depth)
        return Result(list(answers.values())[:top_k], cost)


def locate(
    job: Job, written: str, unknown: str, attention: Floats
) -> tuple[str, int | None, int | None, int | None]:
    """Text, start, end and passage. Of several places, the one that the decoder looked at most.

    T5 writes `unknown` for characters that it lacks. The answer gets them back from the passage.
    """
    text = " ".join(written.replace(unknown, "").split())
    if not text:
        return text, None, None, None
    words = r"\s+".join(map(re.escape, written.split()))
    words = words.replace(re.escape(unknown), r"\s?[^\s.,;:()A-Za-z0-9]+\s??")
    pattern, windows = re.compile(rf"(?<![A-Za-z0-9])(?!\s){words}(?![A-Za-z0-9])"), complete(job)
    looks, found = np.split(attention, np.cumsum([len(w.positions) for w in windows])), []
    for window, own in zip(windows, looks, strict=False):
        for match in pattern.finditer(window.source.text, *window.extent):
            first, last = window.span_of(*match.span()) or (0, -1)
            within = (window.positions >= first) & (window.positions <= last)
            found.append((float(own[within].sum()), window.passage, match))
    if not found:
        matches = {index: pattern.search(source.text) for index, source in job.sources.items()}
        found = [(0, passage, match) for passage, match in matches.items() if match]
    if not found:
        return text, None, None, None
    _, passage, match = max(found, key=lambda place: place[0])
    return match[0], match.start(), match.end(), passage


def complete(job: Job) -> list[Window]:
    return [window for window in job.windows if window.output is not None]


def memory_of(windows: list[Window]) -> torch.Tensor:
    """(tokens, width) the states of these complete windows, end to end."""
    return torch.cat([window.output for window in windows if window.output is not None])
