"""Records to jobs: tokenised, checked, and in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from skimqa.data import Record
from skimqa.engine import Encoder
from skimqa.engine.towers import Indices
from skimqa.reader.text import TextEncoder, Tokens
from skimqa.reader.windows import Window, WindowCutter

_BATCH_CHARACTERS, _BATCH_QUESTIONS = 600_000, 128


@dataclass(eq=False)
class Job:
    record: Record
    question: Indices
    sources: dict[int, Tokens]  # by the caller's passage index; blank passages are left out
    full_flops: int
    full_windows: int
    windows: list[Window] = field(default_factory=list)
    other_flops: int = 0  # spent outside the towers: on the prior, or a ranker


def texts_of(record: Record) -> list[str]:
    return [record.context] if record.context else [p.text for p in record.passages or ()]


class JobMaker:
    def __init__(
        self, encoder: Encoder, tokenizer: Any, max_seq_len: int | None, stride: int | None
    ) -> None:
        self.shape, self.text = encoder.shape, TextEncoder(tokenizer)
        self.max_tokens = encoder.max_tokens
        self.cut_into(max_seq_len, stride)

    def cut_into(self, max_seq_len: int | None, stride: int | None) -> None:
        text = self.text
        self.cutter = WindowCutter(text.backend, self.max_tokens, max_seq_len, stride, text.typed)

    def batches(self, records: list[Record]) -> Iterator[list[Job]]:
        """Raises for any record before it yields the first batch."""
        questions = self.check(records)
        start = characters = 0
        for stop, record in enumerate(records, 1):
            characters += sum(map(len, texts_of(record)))
            full = characters >= _BATCH_CHARACTERS or stop - start == _BATCH_QUESTIONS
            if full or stop == len(records):
                yield self._jobs(records[start:stop], questions[start:stop])
                start, characters = stop, 0

    def each(self, records: list[Record]) -> Iterator[Job]:
        return chain.from_iterable(self.batches(records))

    def check(self, records: list[Record]) -> list[Indices]:
        """The questions' tokens, once it is sure that each leaves room for its text."""
        questions = self.text.encode_short([record.question.strip() for record in records])
        for record, question in zip(records, questions, strict=True):
            try:
                if not len(question):
                    raise ValueError("The question holds no character that the model can read.")
                if self.cutter.room(len(question)) <= self.cutter.stride:
                    self._jobs([record], [question])
            except ValueError as error:
                where = f"Question {record.id}: " if record.id else ""
                raise ValueError(f"{where}{error}") from None
        return questions

    def windows(self, job: Job, short: bool = False, words: int | None = None) -> list[Window]:
        cutter, question = self.cutter, len(job.question)
        return [
            cutter.window(job.question, source, passage, extent)
            for passage, source in job.sources.items()
            for extent in (
                cutter.word_extents(question, source, words)
                if words
                else cutter.extents(question, len(source.ids), short)
            )
        ]

    def _jobs(self, records: list[Record], questions: list[Indices]) -> list[Job]:
        tokens = self.text.encode(text for record in records for text in texts_of(record))
        jobs = []
        for record, question in zip(records, questions, strict=True):
            sources = {
                passage: tokens[text]
                for passage, text in enumerate(texts_of(record))
                if len(tokens[text].ids) and not text.isspace()
            }
            lengths = [
                self.cutter.specials + len(question) + len(extent)
                for source in sources.values()
                for extent in self.cutter.extents(len(question), len(source.ids))
            ]
            flops = sum(map(self.shape.full_flops, lengths))
            jobs.append(Job(record, question, sources, flops, len(lengths)))
        return jobs
