"""The `Index`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from skimqa.data import CorpusPassage, Passage, fields, read_documents, read_passages
from skimqa.data.corpus import as_corpus_passage, is_passage_file
from skimqa.search import folder as saved
from skimqa.search.bm25 import BM25
from skimqa.search.cutting import cut
from skimqa.search.store import LINES, PassageStore
from skimqa.search.terms import Terms

PathLike = str | os.PathLike[str]


class Scorer(Protocol):
    """What a kind of index provides: a score for every passage, and its own files."""

    kind: str

    def scores(self, question: str) -> NDArray[np.float32]: ...

    def save(self, folder: Path) -> None: ...


_LOADERS = {BM25.kind: BM25.load}


class Index:
    """Finds the passages of a corpus that match a question. docs/search.md describes it."""

    def __init__(self, store: PassageStore, scorer: Scorer) -> None:
        self._store, self._scorer = store, scorer

    @classmethod
    def build(
        cls,
        corpus: PathLike | Iterable[PathLike],
        *,
        language: str = "english",
        show_progress_bar: bool = False,
    ) -> Self:
        """Index documents, folders of them, and passage files."""
        paths = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
        return cls.from_passages(
            _read(paths), language=language, show_progress_bar=show_progress_bar
        )

    @classmethod
    def from_passages(
        cls,
        passages: Iterable[str | Mapping[str, Any] | Passage],
        *,
        language: str = "english",
        show_progress_bar: bool = False,
    ) -> Self:
        """Index strings, or mappings with `text` and optional `id` and `title`, without cutting."""
        terms = Terms.for_language(language)
        if isinstance(passages, str | Mapping):
            raise fields.wrong("passages", "a list", passages)
        store = PassageStore.build(p for p in _validated(passages) if p.text.strip())
        if not len(store):
            raise ValueError("Nothing to index: the corpus holds no text.")
        numbers = tqdm(range(len(store)), unit="passage", disable=not show_progress_bar)
        texts = (f"{p.title or ''}\n{p.text}" for p in map(store.__getitem__, numbers))
        return cls(store, BM25.build(texts, terms))

    @classmethod
    def from_pretrained(cls, folder: PathLike) -> Self:
        """Open a saved index. Passages stay on disk, and each is checked when it is found."""
        manifest = saved.verified(Path(folder), size_only=[LINES])
        if manifest.kind not in _LOADERS:
            raise ValueError(
                f"The index in {os.fspath(folder)} is of kind {manifest.kind!r}, and this skimqa "
                f"reads {', '.join(_LOADERS)}. Upgrade skimqa, or build the index again."
            )
        parts = Path(folder, manifest.parts)
        return cls(PassageStore.load(parts), _LOADERS[manifest.kind](parts))

    def save_pretrained(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a self-contained folder. If this fails, an index already there stays whole."""

        def write(parts: Path) -> None:
            self._store.save(parts)
            self._scorer.save(parts)

        saved.save(Path(folder), self.kind, write, overwrite)

    @property
    def kind(self) -> str:
        return self._scorer.kind

    def __len__(self) -> int:
        return len(self._store)

    def __repr__(self) -> str:
        return f"Index(kind={self.kind!r}, passages={len(self)})"

    def search(self, question: str, k: int = 20) -> list[CorpusPassage]:
        """The best `k` passages, or all if there are fewer. Ties go in corpus order.

        Passages that match nothing fill the list, with score 0: a reader may still find the
        answer there in other words.
        """
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise fields.wrong("k", "an integer of 1 or more", k)
        scores = self._scorer.scores(fields.nonblank(question, "question"))
        k = min(k, len(scores))
        contenders = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
        best = contenders[np.argsort(-scores[contenders], kind="stable")[:k]]
        return [replace(self._store[number], score=float(scores[number])) for number in best]


def _read(paths: Iterable[PathLike]) -> Iterator[CorpusPassage]:
    for path in paths:
        if is_passage_file(path):
            yield from read_passages(path)
        else:
            for document in read_documents(path):
                yield from cut(document)


def _validated(items: Iterable[object]) -> Iterator[CorpusPassage]:
    for number, item in enumerate(items, 1):
        try:
            yield item if isinstance(item, CorpusPassage) else as_corpus_passage(item, str(number))
        except ValueError as error:
            raise ValueError(f"Passage {number}: {error}") from None
