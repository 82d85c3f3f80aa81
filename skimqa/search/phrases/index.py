"""Storing phrases, and finding the best ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm

from skimqa.data import Passage
from skimqa.search.bm25 import BM25
from skimqa.search.hits import Hits, best
from skimqa.search.phrases.encoder import PhraseEncoder, sentences_of
from skimqa.search.phrases.scores import BARRED, COHERENCY, LONGEST, Queries, Text
from skimqa.search.states import weight_bytes
from skimqa.search.vectors import Vectors

SEARCHES = ("hybrid", "sparse-first", "dense-first")

_BOUNDARY_LOGIT = -2.0
_SPARSE_PASSAGES, _DENSE_STARTS, _DENSE_PASSAGES = 5, 1000, 5
_BATCH, _TABLES, _SIDES = 64, ("tokens", "bounds"), ("starts", "ends")
# Columns of the token table. The rows of a token's two vectors are -1 where they were filtered out.
_ID, _SENTENCE, _CHARACTERS, _ROWS = 0, 1, slice(2, 4), slice(4, 6)


class Phrase(NamedTuple):
    passage: int
    start: int  # characters
    end: int
    score: float


class Phrases:
    """No phrase is stored, only a start and an end vector for the tokens that can be boundaries.

    `tokens` has a row for each token. `bounds`, (passages + 1, 2), gives each passage's first
    token and first start vector.
    """

    kind = "phrases"

    def __init__(
        self,
        encoder: PhraseEncoder,
        bm25: BM25,
        sides: Sequence[Vectors],
        tokens: NDArray[np.int32],
        bounds: NDArray[np.int64],
    ) -> None:
        self.encoder, self.bm25, self.sides = encoder, bm25, sides
        self.tokens, self.bounds = tokens, bounds

    @classmethod
    @torch.inference_mode()
    def build(
        cls,
        passages: Sequence[Passage],
        encoder: PhraseEncoder,
        bm25: BM25,
        show_progress_bar: bool = False,
    ) -> Self:
        columns, kept, vectors = [], [], []
        for first in tqdm(range(0, len(passages), _BATCH), disable=not show_progress_bar):
            texts = [passages[i].text for i in range(first, min(first + _BATCH, len(passages)))]
            sources = [*map(encoder.text.encode(texts).__getitem__, texts)]
            columns += [np.c_[s.ids, sentences_of(s), s.offsets].astype(np.int32) for s in sources]
            windows = [window for source in sources for window in encoder.windows(source)]
            if windows:
                own, logits = encoder.tokens(windows, encoder.runner)
                kept.append(likely := logits.numpy() > _BOUNDARY_LOGIT)
                vectors.append([own.numpy()[likely[:, side], side] for side in (0, 1)])
        encoder.text.forget()
        if not kept or not (stored := np.concatenate(kept)).any(0).all():
            raise ValueError("Nothing to index: the encoder finds no phrase in the corpus.")
        counts = np.cumsum(np.pad(stored, ((1, 0), (0, 0))), 0, np.int32)
        tokens = np.c_[np.concatenate(columns), np.where(stored, counts[:-1], -1)]
        firsts = np.cumsum([0, *map(len, columns)])
        sides = [
            Vectors.build(np.concatenate([own[side] for own in vectors]), "int8", cells=side == 0)
            for side in (0, 1)
        ]
        return cls(encoder, bm25, sides, tokens, np.c_[firsts, counts[firsts, 0]])

    @torch.inference_mode()
    def phrases(self, questions: list[str], count: int, search: str) -> list[list[Phrase]]:
        """The best `count` for each question, with log-probabilities among those considered."""
        queries = self.encoder.queries(questions, self.encoder.runner)
        starts: Sequence[Hits | None] = [None] * len(questions)
        if search != "sparse-first":
            padded = np.pad(queries.vectors[:, 0].numpy(), ((0, 0), (0, COHERENCY)))
            starts = self.sides[0].search(padded, _DENSE_STARTS)
        found = []
        for row, question in enumerate(questions):
            sparse = self.bm25.scores(question)
            candidates = [] if search == "dense-first" else [best(sparse, _SPARSE_PASSAGES).numbers]
            if hits := starts[row]:
                owners = np.searchsorted(self.bounds[:, 1], hits.numbers, "right") - 1
                totals = hits.scores + float(self.encoder.heads.bm25) * sparse[owners]
                ranked = dict.fromkeys(owners[np.argsort(-totals, kind="stable")])
                candidates.append(np.array([*ranked][:_DENSE_PASSAGES], np.int64))
            passages = np.unique(np.concatenate(candidates))
            found.append(self._best(queries.one(row), passages, sparse[passages], count))
        return found

    def _best(self, query: Queries, passages: Any, sparse: Any, count: int) -> list[Phrase]:
        """Scores every stored phrase of these passages."""
        tables = [self.tokens[slice(*self.bounds[n : n + 2, 0])] for n in passages]
        if not sum(map(len, tables)):
            return []
        table = np.concatenate(tables).astype(np.int64)
        owners = np.repeat(np.arange(len(tables)), [len(own) for own in tables])
        allowed = table[:, _ROWS] >= 0
        vectors = np.zeros((len(table), 2, self.sides[0].index.d), np.float32)
        for side, stored in enumerate(self.sides):
            vectors[allowed[:, side], side] = stored[table[:, _ROWS][allowed[:, side], side]]
        arrays = vectors, allowed, table[:, _ID], table[:, _SENTENCE], owners
        text, bm25 = Text(*map(torch.from_numpy, arrays)), torch.from_numpy(sparse)[None]
        scores = self.encoder.heads(query, text, bm25, self.encoder.embeddings).flatten()
        top, found = scores.topk(min(count, len(scores))), []
        chances = top.values - scores.logsumexp(0)
        for place, chance in zip(top.indices[top.values > BARRED / 2], chances, strict=False):
            first, more = divmod(int(place), LONGEST)
            start, end = table[[first, first + more], _CHARACTERS].diagonal().tolist()
            found.append(Phrase(int(passages[owners[first]]), start, end, float(chance)))
        return found

    def search(self, questions: Sequence[str], k: int) -> list[Hits]:
        return self.bm25.search(questions, k)

    @property
    def model_bytes(self) -> int:
        return weight_bytes(self.encoder.view.model) + weight_bytes(self.encoder.trained)

    @property
    def index_bytes(self) -> int:
        own: list[Any] = [self.tokens, self.bounds, *self.sides]
        return self.bm25.index_bytes + sum(part.nbytes for part in own)

    def save(self, folder: Path) -> None:
        """With the adapter and heads, so that questions are always encoded as the corpus was."""
        self.bm25.save(folder)
        self.encoder.save_pretrained(folder)
        for name in _TABLES:
            np.save(folder / f"{name}.npy", getattr(self, name))
        for name, side in zip(_SIDES, self.sides, strict=True):
            side.save(folder / f"{name}.faiss")

    @classmethod
    def load(cls, folder: Path, device: str | None) -> Self:
        sides = [Vectors.load(folder / f"{name}.faiss", "int8") for name in _SIDES]
        tokens, bounds = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in _TABLES)
        encoder = PhraseEncoder.from_pretrained(folder, device)
        return cls(encoder, BM25.load(folder), sides, tokens, bounds)
