"""Cutting a document into passages."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace

from skimqa.data import CorpusPassage, Document
from skimqa.data.scripts import UNSPACED
from skimqa.search.marks import MARKS

MAX_WORDS = 200

# Two letters of an unspaced script count as a word, and so do 40 characters of any other run.
_WORD = re.compile(rf"(?:[{UNSPACED}][{MARKS}]{{0,4}}){{1,2}}|[^\s{UNSPACED}]{{1,40}}")
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n|\r\r|[\f\u2029]")
_CLOSERS = "[\"')\\]\u2019\u201d\u300d\u300f]*"
SENTENCE_END = re.compile(rf"[.!?\u061f\u0964]{_CLOSERS}(?=\s)|[\u3002\uff01\uff1f]{_CLOSERS}")


def cut(document: Document, max_words: int = MAX_WORDS) -> Iterator[CorpusPassage]:
    """Yield slices of the text that together hold everything but the space between paragraphs."""
    text, previous = document.text, CorpusPassage.whole(document)
    for start, end in _spans(text, max_words, paged=document.kind == "pdf"):
        # Counting on from the previous piece keeps a long document linear.
        between = text[previous.start : start]
        place = replace(previous, text=between).source(len(between), len(between))
        previous = replace(
            previous, text=text[start:end], line=place.line, start=start, page=place.page
        )
        yield previous


def _spans(text: str, max_words: int, paged: bool) -> Iterator[tuple[int, int]]:
    starts = [word.start() for word in _WORD.finditer(text)]
    count, quarter = len(starts), max_words // 4
    # From here on a position is the number of the word that follows it.
    ends = () if paged else _PARAGRAPH_END.finditer(text)  # A page can end in mid-sentence.
    paragraphs = [bisect_left(starts, end.end()) for end in ends]
    paragraphs.append(count)
    sentences = [bisect_left(starts, end.end()) for end in SENTENCE_END.finditer(text)]

    first = 0
    while first < count:
        limit = first + max_words
        stop = following = _last(paragraphs, first + 1, limit)
        if stop is not None and stop < count and stop - first < quarter:
            # A heading stays with the paragraph below it, if that must be cut anyway.
            too_long = paragraphs[bisect_right(paragraphs, stop)] - stop > max_words
            stop = None if too_long else stop
        if stop is None or following is None:
            stop = _last(sentences, limit - 2 * quarter, limit) or limit
            # The overlap keeps an answer near the cut whole, with some words that lead up to it.
            latest = stop - quarter // 2
            following = _last(sentences, stop - quarter, latest) or latest
        start, end = starts[first], starts[stop] if stop < count else len(text)
        yield start, start + len(text[start:end].rstrip())
        first = following


def _last(positions: list[int], low: int, high: int) -> int | None:
    """The last of the sorted positions from `low` to `high`, inclusive."""
    after = bisect_right(positions, high)
    return positions[after - 1] if after and positions[after - 1] >= low else None
