"""Cuts a question's text into overlapping windows, each of which becomes a tower."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from skimqa.engine import Tower
from skimqa.engine.checks import check_count
from skimqa.engine.towers import Indices
from skimqa.reader.text import Template, Tokens

DEFAULT_WINDOW, DEFAULT_STRIDE = 384, 128
# Where windows are chosen among, shorter ones mean less to read around the answer.
_SHORT_TEXT, SHORT_OVERLAP = 160, 48
_GRAPHEME, _LONGEST_GRAPHEME = regex.compile(r"\X"), 32


@dataclass(eq=False)
class Window(Tower):
    """A tower that knows where its context came from."""

    passage: int
    source: Tokens
    first: int  # the index in `source` of the first context token
    relevance: float = 0.0  # added to the logits of its spans when they are ranked

    @property
    def extent(self) -> tuple[int, int]:
        """Its characters in the source."""
        offsets = self.source.offsets
        return int(offsets[self.first, 0]), int(offsets[self.first + len(self.context) - 1, 1])

    @property
    def text(self) -> str:
        return self.source.text[slice(*self.extent)]

    def span_of(self, start: int, end: int) -> tuple[int, int] | None:
        """The first and last tower position of these characters, if they lie wholly within."""
        offsets = self.source.offsets[self.first : self.first + len(self.context)]
        inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
        if not len(inside) or start < offsets[0, 0] or end > offsets[-1, 1]:
            return None
        return self.context[inside[0]], self.context[inside[-1]]

    def characters(self, start: int, end: int) -> tuple[int, int]:
        """The characters from tower position `start` to `end` inclusive; see `exact_span`."""
        shift, offsets = self.first - self.context.start, self.source.offsets
        low, high = int(offsets[start + shift, 0]), int(offsets[end + shift, 1])
        return exact_span(self.source.text, low, high)


def exact_span(text: str, low: int, high: int) -> tuple[int, int]:
    """Less outer white space, and never ending between a letter and its marks or in an emoji."""
    first, last = max(0, low - _LONGEST_GRAPHEME), high + _LONGEST_GRAPHEME
    if low < high and not text[first:last].isascii():
        for start, end in (match.span() for match in _GRAPHEME.finditer(text, first, last)):
            if start < high and end > low:
                low, high = min(low, start), max(high, end)
    span = text[low:high]
    low += len(span) - len(span.lstrip())
    return low, low + len(span.strip())


class WindowCutter:
    """Makes the windows that `tokenizer(question, context, truncation="only_second", …)` does."""

    def __init__(
        self,
        backend: Any,
        model_limit: int,
        max_seq_len: int | None,
        stride: int | None,
        typed: bool = True,
    ) -> None:
        self.template = template = Template.of(backend, typed)
        self.specials = len(template.opening) + len(template.between) + len(template.closing)

        self.may_shorten = max_seq_len is None and stride is None
        self.length = min(DEFAULT_WINDOW, model_limit) if max_seq_len is None else max_seq_len
        check_count("max_seq_len", self.length, self.specials + 2)
        if self.length > model_limit:
            raise ValueError(
                f"max_seq_len is {self.length}, but this model reads at most {model_limit} tokens."
            )
        self.stride = min(DEFAULT_STRIDE, self.length // 3) if stride is None else stride
        check_count("stride", self.stride, 0)
        if self.stride >= self.length - self.specials - 1:
            raise ValueError(
                f"stride is the overlap of windows: with {self.stride}, a window of "
                f"{self.length} tokens cannot advance. Lower stride or raise max_seq_len."
            )

    def room(self, question: int) -> int:
        return self.length - self.specials - question

    def extents(self, question: int, text: int, short: bool = False) -> list[range]:
        """The tokens of the text in each window, given the two lengths in tokens."""
        room = self.room(question)
        if room < 1:
            raise ValueError(
                f"The question is too long: its {question} tokens leave no room for text in a "
                f"window of {self.length}. Shorten it or raise max_seq_len."
            )
        if text <= room:
            return [range(text)] if text else []
        if room <= self.stride:
            raise ValueError(
                f"The question is too long: its {question} tokens leave {room} for text, so "
                f"windows that overlap by {self.stride} cannot advance. Shorten it, lower stride "
                "or raise max_seq_len."
            )
        if short and self.may_shorten and room > _SHORT_TEXT:
            return _sliding(text, _SHORT_TEXT, SHORT_OVERLAP)
        return _sliding(text, room, self.stride)

    def word_extents(self, question: int, source: Tokens, words: int) -> list[range]:
        """Windows of `words` words that overlap by half, cut again if they overflow."""
        starts = [match.start() for match in re.finditer(r"\S+", source.text)]
        edges = [0, *np.searchsorted(source.offsets[:, 1], starts[1:], "right"), len(source.ids)]
        extents = []
        for span in _sliding(len(starts), words, words // 2):
            first, count = edges[span.start], edges[span.stop] - edges[span.start]
            extents += [
                range(first + e.start, first + e.stop) for e in self.extents(question, count)
            ]
        return extents

    def window(self, question: Indices, source: Tokens, passage: int, extent: range) -> Window:
        pair = self.template.pair(question, source.ids[extent.start : extent.stop])
        return Window(*pair, passage, source, extent.start)


def _sliding(length: int, size: int, overlap: int) -> list[range]:
    starts = range(0, max(1, length - overlap), size - overlap)
    return [range(start, min(start + size, length)) for start in starts]
