"""Making data from a corpus: contexts for known answers, questions for unasked text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from skimqa.data import CorpusPassage, Passage, Record
from skimqa.data.extras import optional
from skimqa.data.scripts import UNSPACED
from skimqa.search.cutting import SENTENCE_END
from skimqa.search.index import Index
from skimqa.search.terms import Terms
from skimqa.search.tfidf import grams

if TYPE_CHECKING:
    from skimqa.reader import Reader

WRITER = "google/flan-t5-base"
_RETRIEVED, _AROUND, _BATCH = 20, 120, 64  # passages; characters, about 20 words; questions
_LETTER = rf"[^\W{UNSPACED}]"
_PROMPT, _SHORTEST_SENTENCE, _SURE = "Write a question about the context.", 40, 0.8


def supervise(index: Index, pairs: Iterable[Record], contexts: int = 1) -> Iterator[Record]:
    """DrQA's distant supervision: each pair with up to `contexts` passages that answer it.

    An answer counts where the words around it share a term with the question. The more, the better.
    """
    terms, answered = Terms.for_language("english"), (pair for pair in pairs if pair.answers)
    while batch := list(islice(answered, _BATCH)):
        retrieved = index.search_many([pair.question for pair in batch], _RETRIEVED)
        for pair, passages in zip(batch, retrieved, strict=True):
            places = filter(None, (_best_place(pair, passage.text, terms) for passage in passages))
            ranked = sorted(places, key=lambda place: -place[0])[:contexts]
            for rank, (_, match) in enumerate(ranked):
                name = f"{pair.id}-{rank}" if rank else pair.id
                yield Record(name, pair.question, match.string, None, (match[0],), (match.start(),))


def _best_place(pair: Record, text: str, terms: Terms) -> tuple[int, re.Match[str]] | None:
    asked, places = set(grams(pair.question, terms)), []
    for answer in filter(None, map(str.strip, pair.answers or ())):
        whole = rf"(?<!{_LETTER}){re.escape(answer)}(?!{_LETTER})"
        for match in re.finditer(whole, text, re.IGNORECASE):
            around = text[max(0, match.start() - _AROUND) : match.end() + _AROUND]
            if shared := len(asked.intersection(grams(around, terms))):
                places.append((shared, match))
    return max(places, key=lambda place: place[0], default=None)


def promising(index: Index, pairs: Iterable[Record], share: float) -> list[CorpusPassage]:
    """The `share` of passages most like those that answer `pairs` (Izacard et al., 2020).

    The classifier sees a passage alone. Passages known to answer a pair come first.
    """
    if not 0 < share <= 1:
        raise ValueError(f"The share to keep must be above 0 and at most 1, not {share}.")
    useful, passages = {record.context for record in supervise(index, pairs)}, list(index.store)
    labels = np.array([passage.text in useful for passage in passages])
    if labels.all() or not labels.any():
        raise ValueError("To learn a filter, some passages must answer a pair and some must not.")
    text = optional("sklearn.feature_extraction.text", "search", "Filtering")
    linear = optional("sklearn.linear_model", "search", "Filtering")
    words = (f"{passage.title or ''}\n{passage.text}" for passage in passages)
    features = text.TfidfVectorizer(sublinear_tf=True).fit_transform(words)
    classifier = linear.LogisticRegression(class_weight="balanced").fit(features, labels)
    order = np.argsort(-labels.astype(float) - classifier.predict_proba(features)[:, 1])
    return [passages[number] for number in sorted(order[: max(1, round(share * len(order)))])]


def generate_pairs(
    passages: Sequence[Passage], writer: "Reader", reader: "Reader", show_progress_bar: bool = False
) -> list[Record]:
    """As for PAQ: a T5 asks about each sentence, and a reader answers from the whole passage.

    Questions that the reader is unsure of are dropped. Each id begins with "model-labelled".
    """
    sentences = [
        (passage.text, sentence)
        for passage in passages
        for sentence in _sentences(passage.text)
        if len(sentence) >= _SHORTEST_SENTENCE
    ]
    prompts = [Record("", _PROMPT, sentence) for _, sentence in sentences]
    written = writer.ask_many(prompts, show_progress_bar=show_progress_bar)
    asked = dict.fromkeys(
        Record("", answer.text, context)
        for (context, _), result in zip(sentences, written, strict=True)
        for answer in result.answers
        if answer.text.endswith("?")
    )
    results = reader.ask_many([*asked], allow_no_answer=True, show_progress_bar=show_progress_bar)
    return [
        replace(record, id=f"model-labelled-{number}", answers=(answer.text,))
        for number, (record, result) in enumerate(zip(asked, results, strict=True), 1)
        for answer in result.answers
        if answer.text and answer.score >= _SURE
    ]


def _sentences(text: str) -> list[str]:
    ends = [match.end() for match in SENTENCE_END.finditer(text)]
    return [text[start:end].strip() for start, end in zip([0, *ends], [*ends, None], strict=True)]
