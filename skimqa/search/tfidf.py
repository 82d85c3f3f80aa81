"""DrQA's retriever (Chen et al., 2017): TF-IDF over hashed words and pairs of words."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from skimqa.data.extras import optional
from skimqa.search.hits import Floats, Lexical
from skimqa.search.terms import Terms

_BUCKETS = 2**24
_ARRAYS = ("buckets", "weights", "holders", "bounds")


class TfIdf(Lexical):
    """Only the `buckets` in use are kept. Each has a row of `matrix`, (buckets, passages)."""

    kind = "tfidf"

    def __init__(self, buckets: NDArray[np.int32], matrix: Any, terms: Terms) -> None:
        self.buckets, self.matrix, self.terms = buckets, matrix, terms

    @classmethod
    def build(cls, texts: Iterable[str], terms: Terms) -> Self:
        counts = _log_counts(texts, terms)
        buckets, columns = np.unique(counts.indices, return_inverse=True)
        arrays = counts.data, columns.astype(np.int32), counts.indptr
        matrix = csr_array(arrays, shape=(counts.shape[0], len(buckets))).T.tocsr()
        # DrQA's IDF is zero for a term in half the passages. Adding one keeps tiny corpora usable.
        holders = np.diff(matrix.indptr)
        idf = np.log1p((counts.shape[0] - holders + 0.5) / (holders + 0.5))
        matrix.data *= np.repeat(idf**2, holders)  # the question's own factor included
        return cls(buckets, matrix, terms)

    def scores(self, question: str) -> Floats:
        own = _log_counts([question], self.terms)
        rows = np.searchsorted(self.buckets, own.indices)
        known = np.searchsorted(self.buckets, own.indices, "right") > rows
        return np.asarray(own.data[known] @ self.matrix[rows[known]], np.float32)

    @property
    def index_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def save(self, folder: Path) -> None:
        for name, array in zip(_ARRAYS, self._arrays(), strict=True):
            np.save(folder / f"{name}.npy", array)
        settings = self.terms, self.matrix.shape
        (folder / "tfidf.json").write_bytes(msgspec.json.encode(settings, order="deterministic"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings = (folder / "tfidf.json").read_bytes()
        terms, shape = msgspec.json.decode(settings, type=tuple[Terms, tuple[int, int]])
        buckets, *arrays = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in _ARRAYS)
        return cls(buckets, csr_array(tuple(arrays), shape=shape), terms)

    def _arrays(self) -> list[NDArray[Any]]:
        return [self.buckets, self.matrix.data, self.matrix.indices, self.matrix.indptr]


def grams(text: str, terms: Terms) -> list[str]:
    """Terms, and pairs of neighbouring terms."""
    words = terms.of(text)
    return [*words, *map(" ".join, pairwise(words))]


def _log_counts(texts: Iterable[str], terms: Terms) -> Any:
    """(texts, _BUCKETS) log(1 + count), hashed by MurmurHash3."""
    features = optional("sklearn.feature_extraction", "search", "TF-IDF")
    hasher = features.FeatureHasher(
        _BUCKETS, input_type="string", dtype=np.float32, alternate_sign=False
    )
    return hasher.transform(grams(text, terms) for text in texts).log1p()
