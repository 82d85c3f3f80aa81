"""The `Index`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from skimqa.data import CorpusPassage, Passage, fields, read_documents, read_passages
from skimqa.data.corpus import as_corpus_passage, is_passage_file
from skimqa.search import folder as saved
from skimqa.search.cutting import cut
from skimqa.search.hits import Retriever
from skimqa.search.kinds import KINDS, Recipe, load
from skimqa.search.store import LINES, PassageStore

PathLike = str | os.PathLike[str]


class Index:
    """Finds the passages of a corpus that match a question. docs/search.md describes it."""

    def __init__(self, store: PassageStore, retriever: Retriever) -> None:
        self.store, self.retriever = store, retriever

    @classmethod
    def build(cls, corpus: PathLike | Iterable[PathLike], **options: Any) -> Self:
        """Index documents, folders of them, and passage files. See `from_passages`."""
        return cls.from_passages(read_corpus(corpus), **options)

    @classmethod
    def from_passages(
        cls, passages: Iterable[str | Mapping[str, Any] | Passage], **options: Any
    ) -> Self:
        """Index strings, or mappings with `text` and optional `id` and `title`, without cutting.

        `options` are the fields of `Recipe`.
        """
        recipe = Recipe(**options)
        store = store_of(passages)
        return cls(store, recipe.build(store))

    @classmethod
    def from_pretrained(cls, folder: PathLike, device: str | None = None) -> Self:
        """Open a saved index. Passages stay on disk, and each is checked when it is found."""
        manifest = saved.verified(Path(folder), size_only=[LINES])
        if manifest.kind not in KINDS:
            raise ValueError(
                f"The index in {os.fspath(folder)} is of kind {manifest.kind!r}, and this skimqa "
                f"reads {', '.join(KINDS)}. Upgrade skimqa, or build the index again."
            )
        parts = Path(folder, manifest.parts)
        return cls(PassageStore.load(parts), load(manifest.kind, parts, device))

    def save_pretrained(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a self-contained folder. If this fails, an index already there stays whole."""

        def write(parts: Path) -> None:
            self.store.save(parts)
            self.retriever.save(parts)

        saved.save(Path(folder), self.kind, write, overwrite)

    @property
    def kind(self) -> str:
        return self.retriever.kind

    def __len__(self) -> int:
        return len(self.store)

    def __repr__(self) -> str:
        return f"Index(kind={self.kind!r}, passages={len(self)})"

    def search(self, question: str, k: int = 20) -> list[CorpusPassage]:
        """The best `k` passages, or all if there are fewer. Ties go in corpus order.

        Passages that match nothing fill the list, with score 0: a reader may still find the
        answer there in other words.
        """
        return self.search_many([question], k)[0]

    def search_many(self, questions: Iterable[str], k: int = 20) -> list[list[CorpusPassage]]:
        """`search` for each question. An encoder is faster with many at once."""
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise fields.wrong("k", "an integer of 1 or more", k)
        asked = as_questions(questions)
        return [
            [replace(self.store[n], score=float(score)) for n, score in zip(*hits, strict=True)]
            for hits in (self.retriever.search(asked, min(k, len(self))) if asked else ())
        ]


def as_questions(questions: Iterable[str]) -> list[str]:
    if isinstance(questions, str):
        raise fields.wrong("questions", "a list", questions)
    return [fields.nonblank(question, "question") for question in questions]


def store_of(passages: Iterable[str | Mapping[str, Any] | Passage]) -> PassageStore:
    if isinstance(passages, str | Mapping):
        raise fields.wrong("passages", "a list", passages)
    store = PassageStore.build(p for p in _validated(passages) if p.text.strip())
    if not len(store):
        raise ValueError("Nothing to index: the corpus holds no text.")
    return store


def read_corpus(corpus: PathLike | Iterable[PathLike]) -> Iterator[CorpusPassage]:
    for path in [corpus] if isinstance(corpus, str | os.PathLike) else corpus:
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
