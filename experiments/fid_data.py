"""Questions of `fit/` with passages retrieved among the paragraphs of `fit/`."""

import gzip
import json
import random
import re
from dataclasses import replace
from pathlib import Path

import bm25s
import numpy as np
from common import sample

from skimqa.data import Passage, Record
from skimqa.metrics import contains_answer

# Questions that train the reader, and others for its skimmer. Flan-T5 has met SQuAD's before.
SOURCES = {
    "fit/squad-train-subset": (1500, 0),
    "fit/new-wiki": (2000, 2500),
    "fit/nq-gold": (1200, 1000),
    "fit/reddit-fit": (0, 600),
}
# Words in a passage, and passages in a question: short ones teach more for the same work.
CUTS = ((35, 7), (50, 6), (50, 6), (80, 4), (140, 3))


def with_own_passage(data: Path, name: str) -> list[Record]:
    records = sample(data, name)
    if records[0].passages:
        return records
    articles = json.loads(gzip.decompress((data / f"{name}.json.gz").read_bytes()))["data"]
    titles = {p["context"]: a["title"].replace("_", " ") for a in articles for p in a["paragraphs"]}
    return [
        Record(r.id, r.question, None, (Passage(r.context, titles[r.context]),), r.answers)
        for r in records
    ]


def split(data: Path) -> tuple[list[Record], list[Record], list[Passage]]:
    """The reader's questions, the skimmer's, and all passages. The two share no own passage."""
    training, reserved, passages = [], [], []
    for name, (for_reader, for_skimmer) in SOURCES.items():
        records = with_own_passage(data, name)
        order = {p: i for i, p in enumerate(dict.fromkeys(r.passages[0] for r in records))}
        own = sorted(records, key=lambda r: order[r.passages[0]])[:for_skimmer]
        kept = {r.passages[0] for r in own}
        training += [r for r in records if r.passages[0] not in kept][:for_reader]
        reserved += own
        passages += order if for_reader else []
    return training, reserved, passages


def retrieved(records: list[Record], passages: list[Passage]) -> list[Record]:
    """Each with 20 BM25 hits after its own passage."""
    index = bm25s.BM25()
    index.index(_words([f"{p.title} {p.text}" for p in passages]), show_progress=False)
    hits = index.retrieve(_words([r.question for r in records]), k=20, show_progress=False)
    return [
        replace(r, passages=(*r.passages, *(passages[i] for i in found)))
        for r, found in zip(records, hits.documents, strict=True)
    ]


def shortened(record: Record, chance: random.Random) -> Record | None:
    """The words around the answer, among the best-matching words of hits that lack it."""
    (own, *hits), (words, count) = record.passages, chance.choice(CUTS)
    answers = [a for a in record.answers if a in own.text and 0 < len(a.split()) <= 6]
    if not answers:
        return None
    asked = {word[:5] for word in _words([record.question])[0]}

    def best(passage: Passage, holding: bool) -> list[Passage]:
        pieces = [
            piece for piece in _pieces(passage.text, words) if (answers[0] in piece) == holding
        ]
        overlap = [len(asked & {w[:5] for w in re.findall(r"\w+", p.lower())}) for p in pieces]
        return [replace(passage, text=pieces[np.argmax(overlap)])] if pieces else []

    rivals = [hit for hit in hits if hit != own][: count + 1]
    rivals = rivals[:2] + chance.sample(rivals[2:], len(rivals) - 2)
    rivals = [piece for rival in rivals for piece in best(rival, False)]
    if chance.random() < 0.5:  # the hardest rival is on the very subject
        rivals[1:1] = best(own, False)
    rivals = [p for p in rivals if not contains_answer(p.text, record.answers)][: count - 1]
    gold = best(own, True)
    return replace(record, passages=(*gold, *rivals), answers=(answers[0],)) if gold else None


def _pieces(text: str, words: int) -> list[str]:
    """Runs of whole sentences, of about this many words."""
    sentences = re.split(r"(?<=[a-z0-9)]{2}[.?!]) +(?=[A-Z])", text)
    ends = np.cumsum([0] + [len(sentence.split()) for sentence in sentences])
    pieces = []
    for first in range(len(sentences)):
        stop = first + 1 + np.abs(ends[first + 1 :] - ends[first] - words).argmin()
        pieces.append(" ".join(" ".join(sentences[first:stop]).split(" ")[: 2 * words]))
        if stop == len(sentences):
            break
    return pieces


def _words(texts: list[str]) -> list[list[str]]:
    return bm25s.tokenize(texts, return_ids=False, show_progress=False)
