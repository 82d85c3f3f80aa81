"""Building and opening each kind of index. Torch is imported only for the kinds with a model."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from skimqa.data import Record, as_record
from skimqa.search.bm25 import BM25
from skimqa.search.hits import Retriever
from skimqa.search.store import PassageStore
from skimqa.search.terms import Terms
from skimqa.search.vectors import check_compression

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

# Each kind, and the options that only some kinds take
KINDS = {
    "bm25": (),
    "tfidf": (),
    "dense": ("encoder", "question_encoder", "compress"),
    "hybrid": ("encoder", "question_encoder", "compress"),
    "phrases": ("encoder",),
    "pairs": ("encoder", "compress", "pairs"),
}


@dataclass(frozen=True)
class Recipe:
    kind: str = "bm25"
    language: str = "english"
    encoder: str | os.PathLike[str] | None = None
    question_encoder: str | os.PathLike[str] | None = None
    compress: str | None = None
    pairs: Iterable[Record | Mapping[str, Any]] | None = None
    device: str | None = None
    show_progress_bar: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}; got {self.kind!r}.")
        for name in (field.name for field in fields(self)):
            takers = [kind for kind, options in KINDS.items() if name in options]
            if takers and getattr(self, name) is not None and self.kind not in takers:
                raise ValueError(f"{name} is for the kinds {', '.join(takers)}, not {self.kind}.")
        if self.kind == "pairs" and self.pairs is None:
            raise ValueError("The kind pairs needs pairs: questions with their answers.")
        check_compression(self.compress or "flat")
        Terms.for_language(self.language)

    def build(self, store: PassageStore) -> Retriever:
        terms, progress = Terms.for_language(self.language), self.show_progress_bar
        if self.kind == "bm25":
            return BM25.build(self._texts(store), terms)
        if self.kind == "tfidf":
            from skimqa.search.tfidf import TfIdf

            return TfIdf.build(self._texts(store), terms)
        if self.kind == "phrases":
            from skimqa.search.phrases.encoder import SHIPPED, PhraseEncoder
            from skimqa.search.phrases.index import Phrases

            encoder = PhraseEncoder.from_pretrained(self.encoder or SHIPPED, self.device)
            return Phrases.build(store, encoder, BM25.build(self._texts(store), terms), progress)

        from skimqa.search.dense import Dense, Hybrid
        from skimqa.search.embedding import Embedder
        from skimqa.search.pairs import Pairs

        embedder = asker = Embedder(os.fspath(self.encoder or DEFAULT_ENCODER), self.device)
        if self.question_encoder:
            asker = Embedder(os.fspath(self.question_encoder), self.device)
        compression = self.compress or "flat"
        if self.pairs is not None:
            records = (_as_pair(pair, number) for number, pair in enumerate(self.pairs, 1))
            bm25 = BM25.build(self._texts(store), terms)
            return Pairs.build(records, embedder, compression, bm25, progress)
        dense = Dense.build(store, embedder, asker, compression, progress)
        if self.kind == "dense":
            return dense
        return Hybrid(BM25.build(self._texts(store), terms), dense)

    def _texts(self, store: PassageStore) -> Iterator[str]:
        for passage in tqdm(store, unit="passage", disable=not self.show_progress_bar):
            yield f"{passage.title or ''}\n{passage.text}"


def load(kind: str, folder: Path, device: str | None) -> Retriever:
    if kind == "bm25":
        return BM25.load(folder)
    if kind == "tfidf":
        from skimqa.search.tfidf import TfIdf

        return TfIdf.load(folder)
    if kind == "phrases":
        from skimqa.search.phrases.index import Phrases

        return Phrases.load(folder, device)

    from skimqa.search.dense import Dense, Hybrid
    from skimqa.search.pairs import Pairs

    if kind == "pairs":
        return Pairs.load(folder, device)
    dense = Dense.load(folder, device)
    return dense if kind == "dense" else Hybrid(BM25.load(folder), dense)


def _as_pair(item: Record | Mapping[str, Any], number: int) -> Record:
    try:
        return as_record(item, str(number), need_text=False)
    except ValueError as error:
        raise ValueError(f"Pair {number}: {error}") from None
