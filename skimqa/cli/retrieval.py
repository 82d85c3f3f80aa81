"""The text that commands read: whole documents, or what `--index` retrieves."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from skimqa.cli.options import ReaderOptions
from skimqa.cli.terminal import note
from skimqa.data import CorpusPassage, Passage, Record, limits, read_documents, read_records
from skimqa.data.choices import read_either

if TYPE_CHECKING:
    from skimqa import Answer
    from skimqa.search import Index
    from skimqa.search.systems import System

_PASSAGES = 20
Search = Callable[[list[str]], list[list[CorpusPassage]]]
Files = Annotated[
    list[str] | None, Argument(help="Text, HTML or PDF files, or folders. None, or -, is stdin.")
]


@dataclass
class SearchOptions(ReaderOptions):
    index: Annotated[Path | None, Option(help="A folder made by `skimqa index`.")] = None
    passages: Annotated[
        int | None, Option(min=1, help="How many to retrieve from --index.  [default: 20]")
    ] = None

    @cached_property
    def opened(self) -> "Index | None":
        if self.index is None:
            if self.passages:
                raise ValueError("--passages says how many to retrieve, so it needs --index.")
            return None
        from skimqa.search import Index
        from skimqa.search.folder import manifest_of

        if manifest_of(self.index).kind not in ("bm25", "tfidf"):  # it loads a model
            self.prepare()
        return Index.from_pretrained(self.index, self.device)

    def search(self) -> Search | None:
        return (
            partial(self.opened.search_many, k=self.passages or _PASSAGES) if self.opened else None
        )

    def system(self, allow_no_answer: bool) -> "System | None":
        """For the kinds of index that give answers themselves."""
        index = self.opened
        if index is None or index.kind not in ("phrases", "pairs"):
            return None
        if allow_no_answer:
            raise ValueError(f"An index of {index.kind} cannot abstain: drop --allow-no-answer.")
        from skimqa.search.systems import NearestQuestion, PhraseSearch

        if index.kind == "phrases":
            return PhraseSearch(index)
        return NearestQuestion(index, self.reader(), self.passages or _PASSAGES)

    def records(self, data: str) -> Iterator[Record]:
        """With an index, DATA's own text is ignored. Without one, DATA may be multiple choice."""
        return read_records(data, keep_text=False) if self.opened else read_either(data)


def passages_for(
    question: str, files: list[str] | None, options: SearchOptions
) -> list[CorpusPassage]:
    if not question.strip():
        raise ValueError("The question is blank.")
    if files and options.index:
        raise ValueError("Give either files or --index, not both.")
    search = options.search()
    if search is None:
        return _whole_documents(files)
    (passages,) = search([question])
    if passages and not passages[0].score:
        note("no passage shares a search term with the question; reading the first ones")
    return passages


def _whole_documents(files: list[str] | None) -> list[CorpusPassage]:
    if not files and sys.stdin.isatty():
        raise ValueError("Nothing to read: name a file, a folder or an --index, or pipe text in.")
    passages, length = [], 0
    for document in read_documents(files or ["-"]):
        passages.append(CorpusPassage.whole(document))
        length += len(document.text)
        if length > limits.UNINDEXED:
            raise ValueError(
                f"The text is over the limit of {limits.UNINDEXED:,} characters for one question. "
                "Build an index with `skimqa index`, and pass --index."
            )
    if not any(passage.text.strip() for passage in passages):
        raise ValueError(f"Nothing to read: {passages[0].file} is blank.")
    return passages


def with_retrieved(records: list[Record], search: Search) -> list[Record]:
    found = search([record.question for record in records])
    return [replace(r, passages=tuple(own)) for r, own in zip(records, found, strict=True)]


def source_of(answer: "Answer", passages: Sequence[Passage]) -> dict[str, Any] | None:
    """The `source` field of JSON output."""
    if not answer.text or answer.start is None or answer.end is None or answer.passage is None:
        return None  # A written answer need not stand in any passage.
    passage = passages[answer.passage]
    if not isinstance(passage, CorpusPassage):
        return None
    return asdict(passage.source(answer.start, answer.end))
