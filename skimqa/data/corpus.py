"""Passages that know where they came from, and the files that list them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from skimqa.data import fields
from skimqa.data.documents import Document
from skimqa.data.items import DATA_SUFFIXES, converted, file_items
from skimqa.data.jsonfile import placed_items
from skimqa.data.pdf import PAGE_BREAK
from skimqa.data.records import Passage
from skimqa.data.tables import SHEET_SUFFIXES, has_column
from skimqa.data.textfile import suffix_of
from skimqa.data.validation import as_passage


@dataclass(frozen=True, slots=True)
class Source:
    """Where an answer stands.

    Documents give `start` and `end`, with `line` for text or `page` for PDF. Listed passages
    give `id`.
    """

    file: str | None
    line: int | None = None
    start: int | None = None
    end: int | None = None
    id: str | None = None
    title: str | None = None
    page: int | None = None

    def __str__(self) -> str:
        if self.start is None:
            return f"passage {self.id}: {self.title}" if self.title else f"passage {self.id}"
        if self.page:
            return f"{self.file}, page {self.page}"
        return f"{self.file}:{self.line}" if self.line else str(self.file)


@dataclass(frozen=True, slots=True)
class CorpusPassage(Passage):
    """A listed passage with its `id`, or a piece of a document with the place of its start."""

    id: str | None = None
    file: str | None = None
    line: int | None = None
    start: int | None = None
    page: int | None = None

    @classmethod
    def whole(cls, document: Document) -> Self:
        line, page = (1 if document.kind == kind else None for kind in ("text", "pdf"))
        return cls(document.text, file=document.name, line=line, start=0, page=page)

    def source(self, start: int, end: int) -> Source:
        """Locate `text[start:end]`."""
        if self.start is None:
            return Source(self.file, id=self.id, title=self.title)
        line = self.line and self.line + self.text.count("\n", 0, start)
        page = self.page and self.page + self.text.count(PAGE_BREAK, 0, start)
        offsets = self.start + start, self.start + end
        return Source(self.file, line, *offsets, self.id, self.title, page)


def as_corpus_passage(item: object, default_id: str, file: str | None = None) -> CorpusPassage:
    """Validate a listed passage. A score that it carries belongs to another search."""
    given_id = ""
    if isinstance(item, Mapping):
        given_id = "" if item.get("id") is None else fields.label(item["id"], "id")
        item = {**item, "score": None}
    passage = as_passage(item, "passage")
    return CorpusPassage(passage.text, passage.title, id=given_id or default_id, file=file)


def is_passage_file(path: str | os.PathLike[str]) -> bool:
    """A spreadsheet with no `text` column is a document like any other."""
    if suffix_of(path) not in DATA_SUFFIXES or os.path.isdir(path):
        return False
    return suffix_of(path) not in SHEET_SUFFIXES or has_column(os.fspath(path), "text")


def read_passages(path: str | os.PathLike[str]) -> Iterator[CorpusPassage]:
    """Yield the passages that a JSON file or a table lists. Faults are as in `read_records`."""
    name = os.fspath(path)
    items = file_items(name, "text", ["title"], placed_items)
    return converted(name, items, partial(as_corpus_passage, file=name), "passages")
