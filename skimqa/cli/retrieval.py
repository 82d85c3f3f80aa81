"""The text that commands read: whole documents, or what `--index` retrieves."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from skimqa.cli.options import ReaderOptions
from skimqa.cli.terminal import note, wants_progress
from skimqa.data import CorpusPassage, Passage, Record, limits, read_documents

if TYPE_CHECKING:
    from skimqa import Answer

Search = Callable[[str], list[CorpusPassage]]
Files = Annotated[
    list[str] | None, Argument(help="Text, HTML or PDF files, or folders. None, or -, is stdin.")
]


@dataclass
class SearchOptions(ReaderOptions):
    index: Annotated[Path | None, Option(help="A folder made by `skimqa index`.")] = None
    passages: Annotated[
        int | None, Option(min=1, help="How many to retrieve from --index.  [default: 20]")
    ] = None

    def search(self) -> Search | None:
        if self.index is None:
            if self.passages:
                raise ValueError("--passages says how many to retrieve, so it needs --index.")
            return None
        from skimqa.search import Index

        search = Index.from_pretrained(self.index).search
        return partial(search, k=self.passages) if self.passages else search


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
    passages = search(question)
    if not passages[0].score:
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
    from tqdm.auto import tqdm

    bar = tqdm(records, "Searching", unit="question", leave=False, disable=not wants_progress())
    return [replace(record, passages=tuple(search(record.question))) for record in bar]


def source_of(answer: "Answer", passages: Sequence[Passage]) -> dict[str, Any] | None:
    """The `source` field of JSON output."""
    if not answer.text or answer.start is None or answer.end is None or answer.passage is None:
        return None  # A written answer need not stand in any passage.
    passage = passages[answer.passage]
    if not isinstance(passage, CorpusPassage):
        return None
    return asdict(passage.source(answer.start, answer.end))
