"""BM25 scores for numbered texts."""

from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import bm25s
import msgspec
import numpy as np

from skimqa.search.hits import Floats, Lexical
from skimqa.search.terms import Terms

_TERMS = "terms.json"


class BM25(Lexical):
    kind = "bm25"

    def __init__(self, model: bm25s.BM25, terms: Terms) -> None:
        self.model, self.terms = model, terms

    @classmethod
    def build(cls, texts: Iterable[str], terms: Terms) -> Self:
        vocabulary: dict[str, int] = {}
        # No question has the empty term. It keeps the mean length above zero in any corpus.
        ids = [
            array("i", [vocabulary.setdefault(t, len(vocabulary)) for t in terms.of(text) or [""]])
            for text in texts
        ]
        model = bm25s.BM25(csc_backend="scipy")
        # Not `model.index`, which writes debug lines to any log handler that the program has.
        model.scores = model.build_index_from_ids(
            list(vocabulary.values()), ids, show_progress=False
        )
        model.vocab_dict = vocabulary
        return cls(model, terms)

    def scores(self, question: str) -> Floats:
        ids = self.model.get_tokens_ids([term for term in self.terms.of(question) if term])
        return np.asarray(self.model.get_scores_from_ids(ids))

    @property
    def index_bytes(self) -> int:
        sizes = (self.model.scores[name].nbytes for name in ("data", "indices", "indptr"))
        return int(sum(sizes) + sum(map(len, self.model.vocab_dict)))

    def save(self, folder: Path) -> None:
        self.model.save(folder, allow_pickle=False, show_progress=False)
        (folder / _TERMS).write_bytes(msgspec.json.encode(self.terms, order="deterministic"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        model = bm25s.BM25.load(folder, mmap=True, allow_pickle=False, show_progress=False)
        return cls(model, msgspec.json.decode((folder / _TERMS).read_bytes(), type=Terms))
