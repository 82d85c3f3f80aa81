"""The open-domain frameworks behind one interface: a question in, a `Result` out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from skimqa.ape.runner import FusionRunner
from skimqa.ape.search import write
from skimqa.data import CorpusPassage, Record
from skimqa.engine import Tower
from skimqa.engine.checks import check_count
from skimqa.metrics import normalize_answer
from skimqa.reader import Answer, Cost, Reader, Result
from skimqa.reader.windows import exact_span
from skimqa.search.index import Index, as_questions
from skimqa.search.pairs import Pairs
from skimqa.search.phrases.index import SEARCHES, Phrase, Phrases
from skimqa.search.states import states_of, weight_bytes

_BATCH = 64
_SPARE = 4  # candidates for each answer that is wanted, since many repeat another's words
_NO_READING = Cost(0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class Found(Result):
    """An answer's `passage` indexes `passages`. `cost` is a reader's, and leaves out searching."""

    passages: list[CorpusPassage]


class System:
    """Subclasses write `answer`, and set the two sizes."""

    model_bytes: int  # of the weights as they were loaded, in fp32
    index_bytes: int  # without the corpus's own text
    reader: Reader | None = None

    def ask(self, question: str, *, top_k: int = 1) -> Found:
        return self.ask_many([question], top_k=top_k)[0]

    def ask_many(self, questions: Iterable[str], *, top_k: int = 1) -> list[Found]:
        check_count("top_k", top_k, 1)
        asked = as_questions(questions)
        batches = (asked[first : first + _BATCH] for first in range(0, len(asked), _BATCH))
        return [found for batch in batches for found in self.answer(batch, top_k)]

    def answer(self, questions: list[str], top_k: int) -> list[Found]:
        raise NotImplementedError


class RetrieveAndRead(System):
    """The reader may be extractive or Fusion-in-Decoder. With none, passages alone are found."""

    def __init__(self, index: Index, reader: Reader | None, passages: int = 20) -> None:
        self.index, self.reader, self.passages = index, reader, passages
        self.model_bytes = index.retriever.model_bytes + (
            weight_bytes(reader.model) if reader else 0
        )
        self.index_bytes = index.retriever.index_bytes

    def answer(self, questions: list[str], top_k: int) -> list[Found]:
        retrieved = self.index.search_many(questions, self.passages)
        if not self.reader:
            return [Found([], _NO_READING, own) for own in retrieved]
        pairs = zip(questions, retrieved, strict=True)
        records = [Record("", question, passages=tuple(own)) for question, own in pairs]
        results = self.reader.ask_many(records, top_k=top_k)
        return [Found(r.answers, r.cost, own) for r, own in zip(results, retrieved, strict=True)]


class PhraseSearch(System):
    """A score is the phrase's probability among those of the passages that were considered."""

    def __init__(self, index: Index, search: str = SEARCHES[0]) -> None:
        if not isinstance(index.retriever, Phrases):
            raise ValueError(f"This needs an index of kind phrases, not {index.kind}.")
        if search not in SEARCHES:
            raise ValueError(f"search must be one of {', '.join(SEARCHES)}; got {search!r}.")
        self.store, self.phrases, self.search = index.store, index.retriever, search
        self.model_bytes, self.index_bytes = self.phrases.model_bytes, self.phrases.index_bytes

    def answer(self, questions: list[str], top_k: int) -> list[Found]:
        found = self.phrases.phrases(questions, _spare(top_k), self.search)
        return [_distinct(map(self._placed, phrases), top_k) for phrases in found]

    def _placed(self, phrase: Phrase) -> tuple[Answer, CorpusPassage]:
        passage = self.store[phrase.passage]
        start, end = exact_span(passage.text, phrase.start, phrase.end)
        return Answer(passage.text[start:end], math.exp(phrase.score), start, end, 0), passage


class NearestQuestion(System):
    """With a `reader`, it reads the corpus when the stored answer's chance is below `min_score`."""

    def __init__(
        self,
        index: Index,
        reader: Reader | None = None,
        passages: int = 20,
        min_score: float = 0.75,
    ) -> None:
        if not isinstance(index.retriever, Pairs):
            raise ValueError(f"This needs an index of kind pairs, not {index.kind}.")
        if not 0 <= min_score <= 1:
            raise ValueError(f"min_score must lie between 0 and 1, not {min_score}.")
        self.pairs, self.min_score, self.reader = index.retriever, min_score, reader
        self.fallback = RetrieveAndRead(index, reader, passages) if reader else None
        self.model_bytes = (self.fallback or self.pairs).model_bytes
        self.index_bytes = self.pairs.index_bytes

    def answer(self, questions: list[str], top_k: int) -> list[Found]:
        found = [
            _distinct(((Answer(p.text, p.score or 0, 0, len(p.text), 0), p) for p in own), top_k)
            for own in self.pairs.nearest(questions, _spare(top_k))
        ]
        if self.fallback:
            best = [max((answer.score for answer in own.answers), default=-1) for own in found]
            unsure = [number for number, score in enumerate(best) if score < self.min_score]
            read = self.fallback.ask_many([questions[number] for number in unsure], top_k=top_k)
            for number, result in zip(unsure, read, strict=True):
                found[number] = result
        return found


class ClosedBook(System):
    """A T5 answers from what its weights hold (Roberts et al., 2020). It gives one answer."""

    index_bytes = 0
    reader: Reader

    def __init__(self, reader: Reader) -> None:
        runner = reader.reading(reader.setting()).runner
        if not isinstance(runner, FusionRunner):
            raise ValueError("Closed-book answering needs a T5, which writes its answers.")
        self.reader, self.runner, self.model_bytes = reader, runner, weight_bytes(reader.model)

    def answer(self, questions: list[str], top_k: int) -> list[Found]:
        text, decoder = self.reader.jobs.text, self.runner.decoder
        prompts = text.encode_short([f"question: {question}" for question in questions])
        ids = [np.append(own[: self.reader.jobs.cutter.length], decoder.eos) for own in prompts]
        with self.reader.inference():
            memories = states_of(self.runner, [Tower(i, np.zeros_like(i), range(0)) for i in ids])
            written = write(decoder, memories, self.reader.max_answer_len)
        found, shape = [], decoder.shape
        for own, prompt in zip(written, ids, strict=True):
            words = text.backend.decode(own.ids[0]).strip()
            flops = shape.full_flops(len(prompt)) + shape.decoder_flops(own.steps, len(prompt))
            answer = Answer(words, own.probabilities[0], None, None, None)
            found.append(Found([answer], Cost(flops, flops, shape.depth, shape.depth), []))
        return found


def _spare(top_k: int) -> int:
    return 1 if top_k == 1 else _SPARE * top_k


def _distinct(candidates: Iterable[tuple[Answer, CorpusPassage]], top_k: int) -> Found:
    answers: dict[str, Answer] = {}
    places: dict[CorpusPassage, int] = {}
    for answer, passage in candidates:
        if len(answers) < top_k and (words := normalize_answer(answer.text)) not in answers:
            answers[words] = replace(answer, passage=places.setdefault(passage, len(places)))
    return Found(list(answers.values()), _NO_READING, list(places))
