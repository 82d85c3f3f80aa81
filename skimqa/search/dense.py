"""Retrieval by a bi-encoder's vectors, alone or with BM25."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from skimqa.data import Passage
from skimqa.search.bm25 import BM25
from skimqa.search.embedding import Embedder, Stamp
from skimqa.search.hits import Hits, best
from skimqa.search.vectors import Vectors

_SETTINGS, _VECTORS = "dense.json", "vectors.faiss"
_POOL, _DENSE_SHARE = 100, 0.4


class _Settings(msgspec.Struct):
    compression: str
    passage_encoder: str
    question_encoder: Stamp


class Dense:
    kind = "dense"

    def __init__(self, vectors: Vectors, asker: Embedder, passage_encoder: str) -> None:
        self.vectors, self.asker, self.passage_encoder = vectors, asker, passage_encoder

    @classmethod
    def build(
        cls,
        passages: Sequence[Passage],
        embedder: Embedder,
        asker: Embedder,
        compression: str,
        show_progress_bar: bool = False,
    ) -> Self:
        if len(asker.stamp().probe) != len(embedder.stamp().probe):
            raise ValueError(f"{embedder.name} and {asker.name} give vectors of unlike widths.")
        vectors = Vectors.build(embedder.passages(passages, show_progress_bar), compression)
        return cls(vectors, asker, embedder.name)

    def compressed(self, compression: str) -> "Dense":
        """Another form of a flat index, without encoding the corpus again."""
        vectors = Vectors.build(self.vectors[np.arange(len(self.vectors))], compression)
        return Dense(vectors, self.asker, self.passage_encoder)

    def search(self, questions: Sequence[str], k: int) -> list[Hits]:
        return self.vectors.search(self.asker.questions(questions), k)

    @property
    def model_bytes(self) -> int:
        return self.asker.nbytes

    @property
    def index_bytes(self) -> int:
        return self.vectors.nbytes

    def save(self, folder: Path) -> None:
        settings = _Settings(self.vectors.compression, self.passage_encoder, self.asker.stamp())
        (folder / _SETTINGS).write_bytes(msgspec.json.encode(settings))
        self.vectors.save(folder / _VECTORS)

    @classmethod
    def load(cls, folder: Path, device: str | None) -> Self:
        settings = msgspec.json.decode((folder / _SETTINGS).read_bytes(), type=_Settings)
        vectors = Vectors.load(folder / _VECTORS, settings.compression)
        asker = Embedder.from_stamp(settings.question_encoder, device)
        return cls(vectors, asker, settings.passage_encoder)


class Hybrid:
    """A weighted sum of the two scores, each scaled to 0…1 over its own best passages."""

    kind = "hybrid"

    def __init__(self, bm25: BM25, dense: Dense) -> None:
        self.bm25, self.dense = bm25, dense

    def search(self, questions: Sequence[str], k: int) -> list[Hits]:
        pool = max(k, _POOL)
        pairs = zip(
            self.bm25.search(questions, pool), self.dense.search(questions, pool), strict=True
        )
        return [fused(sparse, dense, k) for sparse, dense in pairs]

    @property
    def model_bytes(self) -> int:
        return self.dense.model_bytes

    @property
    def index_bytes(self) -> int:
        return self.bm25.index_bytes + self.dense.index_bytes

    def save(self, folder: Path) -> None:
        self.bm25.save(folder)
        self.dense.save(folder)


def fused(sparse: Hits, dense: Hits, k: int, dense_share: float = _DENSE_SHARE) -> Hits:
    numbers = np.union1d(sparse.numbers, dense.numbers)
    totals = np.zeros(len(numbers), np.float32)
    for (own, scores), share in ((sparse, 1 - dense_share), (dense, dense_share)):
        if len(own) and (spread := np.ptp(scores)):
            totals[np.searchsorted(numbers, own)] += share * (scores - scores.min()) / spread
    places, scores = best(totals, k)
    return Hits(numbers[places], scores)
