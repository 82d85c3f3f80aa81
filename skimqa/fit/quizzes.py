"""Questions with many passages, made from questions with one.

The other texts of the data serve as distractors, found by BM25. Each question comes in one of the
forms that users bring: ranked passages, unranked ones, or a single long document.
"""

import random
from dataclasses import dataclass, replace
from itertools import compress

import bm25s
import numpy as np

from skimqa.data import Passage, Record
from skimqa.fit.teacher import gold_span
from skimqa.metrics import contains_answer
from skimqa.reader.jobs import texts_of
from skimqa.reader.windows import Window

FEWEST_TEXTS = 8
_MOST_CHARACTERS, _MISS_CHARACTERS = 12_000, 1000
_OWN_MISSES = 6
# Questions whose own text BM25 ranks first are thinned to this share. Written with the text in
# view, they share more words with it than real users' questions do.
_EASY_SHARE = 0.6


@dataclass(frozen=True)
class Quiz:
    """A record that has answers, its own or the reader's, and the place where one stands."""

    record: Record
    passage: int
    start: int
    end: int
    many: bool  # whether there is text to choose among
    anywhere: bool = False  # whether any passage that has an answer's words counts, as in DPR

    def span_in(self, window: Window) -> tuple[int, int] | None:
        own = window.span_of(self.start, self.end) if window.passage == self.passage else None
        return own or (gold_span(self.record, window) if self.anywhere else None)

    def cropped(self) -> "Quiz":
        """With no more text around the answer than can be read in full many times over."""
        record, passage, texts = self.record, self.passage, texts_of(self.record)
        shift = max(0, self.start - _MOST_CHARACTERS // 2)
        text = texts[passage][shift : self.end + _MOST_CHARACTERS // 2]
        if record.passages:
            passages = [replace(p, text=p.text[:_MOST_CHARACTERS]) for p in record.passages]
            passages[passage] = replace(passages[passage], text=text)
            fitting = np.cumsum([len(p.text) for p in passages]) <= 2 * _MOST_CHARACTERS
            fitting[passage] = True
            record = replace(record, passages=tuple(compress(passages, fitting)))
            passage = int(fitting[:passage].sum())
        else:
            record = replace(record, context=text)
        record = replace(record, answer_starts=())
        return replace(
            self, record=record, passage=passage, start=self.start - shift, end=self.end - shift
        )


class Distractors:
    def __init__(self, quizzes: list[Quiz]) -> None:
        self.passages = list(
            {p.text: p for p in (_source(q) for q in quizzes if not q.many)}.values()
        )
        words = _words([passage.text for passage in self.passages])
        self.index = None
        if sum(map(bool, words)) >= FEWEST_TEXTS:
            self.index = bm25s.BM25()
            self.index.index(words, show_progress=False)

    def surround(self, quizzes: list[Quiz], sizes: range, seed: int) -> list[Quiz]:
        """Those that can be made into quizzes with a number of passages from `sizes`, shuffled."""
        chance, made = random.Random(seed), [quiz.cropped() for quiz in quizzes if quiz.many]
        single = [quiz for quiz in quizzes if not quiz.many]
        if self.index and single:
            queries = _words([quiz.record.question for quiz in single])
            most = min(sizes[-1], len(self.passages))
            hits = self.index.retrieve(queries, k=most, show_progress=False)
            for quiz, found, scores in zip(single, *hits, strict=True):
                pairs = zip(found[: chance.choice(sizes)], scores, strict=False)
                ranked = [replace(self.passages[i], score=float(score)) for i, score in pairs]
                if ranked[0].text != _source(quiz).text or chance.random() < _EASY_SHARE:
                    made.append(_in_some_form(quiz, ranked, chance))
        chance.shuffle(made)
        return made

    def near_misses(self, quizzes: list[Quiz], share: float, seed: int) -> list[Record]:
        """Questions, each with one text that looks relevant and does not hold its answer."""
        chance, pairs = random.Random(seed), []
        for quiz in quizzes:
            others = texts_of(quiz.record)
            del others[quiz.passage]
            pairs += [(quiz, text) for text in chance.sample(others, min(len(others), _OWN_MISSES))]
        single = [quiz for quiz in quizzes if not quiz.many and chance.random() < share]
        if self.index and single:
            queries = _words([quiz.record.question for quiz in single])
            hits = self.index.retrieve(queries, k=3, show_progress=False).documents
            for quiz, found in zip(single, hits, strict=True):
                texts = [self.passages[index].text for index in found]
                pairs.append((quiz, next(text for text in texts if text != _source(quiz).text)))
        return [
            Record(quiz.record.id, quiz.record.question, text[:_MISS_CHARACTERS])
            for quiz, text in pairs
            if text[:_MISS_CHARACTERS].strip()
            and not contains_answer(text, quiz.record.answers or ())
        ]


def _words(texts: list[str]) -> list[list[str]]:
    return list(bm25s.tokenize(texts, return_ids=False, show_progress=False)) if texts else []


def _source(quiz: Quiz) -> Passage:
    passages = quiz.record.passages
    return passages[quiz.passage] if passages else Passage(texts_of(quiz.record)[0])


def _in_some_form(quiz: Quiz, passages: list[Passage], chance: random.Random) -> Quiz:
    own, form = _source(quiz), chance.choice(["scored", "ranked", "unranked", "document"])
    if all(passage.text != own.text for passage in passages):  # at any rank, lest the last pay off
        place = chance.randrange(1, len(passages))
        passages[place] = replace(own, score=passages[place].score)
    if form != "scored":
        passages = [replace(passage, score=None) for passage in passages]
    if form in ("unranked", "document"):
        chance.shuffle(passages)
    # Where only some texts have titles, having one would give the answer's away.
    if any(passage.title is None for passage in passages):
        passages = [replace(passage, title=None) for passage in passages]
    texts = [passage.text for passage in passages]
    index, record = texts.index(own.text), replace(quiz.record, answer_starts=())
    if form != "document":
        record = replace(record, context=None, passages=tuple(passages))
        return Quiz(record, index, quiz.start, quiz.end, many=True)
    shift = sum(len(text) + 2 for text in texts[:index])
    record = replace(record, context="\n\n".join(texts), passages=None)
    return Quiz(record, 0, quiz.start + shift, quiz.end + shift, many=True)
