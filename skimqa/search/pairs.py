"""A question-answer index (RePAQ; Lewis et al., 2021): the nearest stored question answers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from skimqa.data import CorpusPassage, Record
from skimqa.data.extras import optional
from skimqa.metrics import exact_match
from skimqa.search.bm25 import BM25
from skimqa.search.dense import Dense
from skimqa.search.embedding import Embedder
from skimqa.search.hits import Floats, Hits
from skimqa.search.store import PassageStore
from skimqa.search.vectors import Vectors

_CURVE, _STORE = "confidence.npy", "pairs"
_CALIBRATION_PAIRS = 2000


class Pairs:
    """A stored pair is a passage: its question is the title, and its answer the text.

    `curve`, (2, points), maps a similarity to the chance that the answer is right. BM25 over the
    corpus serves the reader that takes the unsure questions.
    """

    kind = "pairs"

    def __init__(self, store: PassageStore, dense: Dense, curve: Floats, bm25: BM25) -> None:
        self.store, self.dense, self.curve, self.bm25 = store, dense, curve, bm25

    @classmethod
    def build(
        cls,
        pairs: Iterable[Record],
        embedder: Embedder,
        compression: str,
        bm25: BM25,
        show_progress_bar: bool = False,
    ) -> Self:
        # A repeated question would vouch for itself in the calibration.
        unique = {
            " ".join(pair.question.casefold().split()): pair for pair in pairs if pair.answers
        }
        records = list(unique.values())
        if not records:
            raise ValueError("Nothing to store: no pair has both a question and an answer.")
        store = PassageStore.build(
            CorpusPassage(r.answers[0], r.question, id=r.id) for r in records if r.answers
        )
        asked = embedder.questions([record.question for record in records], show_progress_bar)
        vectors = Vectors.build(asked, compression)
        curve = _calibrated(vectors, asked, records, store)
        return cls(store, Dense(vectors, embedder, embedder.name), curve, bm25)

    def nearest(self, questions: Sequence[str], k: int) -> list[list[CorpusPassage]]:
        """Stored pairs, each scored by the chance that its answer is right."""
        found = []
        for numbers, similarities in self.dense.search(questions, k):
            chances = np.interp(similarities, *self.curve).tolist()
            pairs = zip(numbers, chances, strict=True)
            found.append([replace(self.store[number], score=chance) for number, chance in pairs])
        return found

    def search(self, questions: Sequence[str], k: int) -> list[Hits]:
        return self.bm25.search(questions, k)

    @property
    def model_bytes(self) -> int:
        return self.dense.model_bytes

    @property
    def index_bytes(self) -> int:
        return self.dense.index_bytes + self.store.lines.nbytes + self.bm25.index_bytes

    def save(self, folder: Path) -> None:
        self.bm25.save(folder)
        self.dense.save(folder)
        self.store.save(folder, _STORE)
        np.save(folder / _CURVE, self.curve)

    @classmethod
    def load(cls, folder: Path, device: str | None) -> Self:
        store, curve = PassageStore.load(folder, _STORE), np.load(folder / _CURVE)
        return cls(store, Dense.load(folder, device), curve, BM25.load(folder))


def _calibrated(
    vectors: Vectors, asked: Floats, records: list[Record], store: PassageStore
) -> Floats:
    """Isotonic regression on stored questions, each answered from the others.

    A question that is stored word for word counts as answered, and one wrong answer at the
    highest similarity seen keeps a few lucky hits from promising certainty.
    """
    chosen = np.random.default_rng(0).permutation(len(records))[:_CALIBRATION_PAIRS]
    points, same = [], []
    for own, (numbers, scores) in zip(chosen, vectors.search(asked[chosen], 2), strict=True):
        same += scores[numbers == own].tolist()
        for rank in np.flatnonzero(numbers != own)[:1]:
            right = exact_match(store[numbers[rank]].text, records[own].answers or ())
            points.append((scores[rank], right))
    itself = 0.99 * float(np.median(same or [1]))
    points = [point for point in points if point[0] < itself]
    highest = max((score for score, _ in points), default=0.99 * itself)
    isotonic = optional("sklearn.isotonic", "search", "A question-answer index")
    fitted = isotonic.IsotonicRegression().fit(*np.array([*points, (highest, 0), (itself, 1)]).T)
    return np.array([fitted.X_thresholds_, fitted.y_thresholds_], np.float32)
