"""The old pipeline's scores: a softmax within each window, summed over equal answers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from skimqa.reader import Answer
from skimqa.reader.spans import best_logit, null_logit, spans
from skimqa.reader.text import TextEncoder
from skimqa.reader.windows import Window, exact_span


def likeliest_answers(
    encoder: TextEncoder,
    align: bool,
    windows: list[Window],
    top_k: int,
    longest: int,
    allow_null: bool,
) -> list[Answer]:
    """A `Decoder`, once `encoder` and `align` are given."""
    complete = [window for window in windows if window.output is not None]
    each = [
        _candidates(window, longest, weight, encoder if align else None)
        for window, weight in zip(complete, _weights(complete, longest), strict=True)
    ]
    merged: dict[str, Answer] = {}

    def add(answer: Answer) -> None:
        first = merged.get(answer.text.lower())
        total = replace(first, score=first.score + answer.score) if first else answer
        merged[answer.text.lower()] = total

    usual = 2 * top_k + 10 if align else top_k
    for answer in chain.from_iterable(islice(own, usual) for own in each):
        add(answer)
    while len(merged) < top_k and (more := [a for own in each for a in islice(own, 1)]):
        for answer in more:  # many spans can widen to the same words
            add(answer)
    found = list(merged.values())
    if allow_null and complete:
        null = min(null_logit(window) - _log_total(window) for window in complete)
        found.append(Answer("", math.exp(min(null, 0.0)), 0, 0, 0))
    found.sort(key=lambda answer: -answer.score)
    return [replace(answer, score=min(answer.score, 1.0)) for answer in found[:top_k]]


def _weights(windows: list[Window], longest: int) -> list[float]:
    """1 for all, unless a skimmer chose among the windows: then its favourite counts most."""
    if not any(window.relevance for window in windows):
        return [1.0] * len(windows)
    merits = [best_logit(window, longest) + window.relevance for window in windows]
    return [math.exp(merit - max(merits)) for merit in merits]


def _log_total(window: Window) -> float:
    """The log of both softmaxes' denominators. They cover the context and the first token."""
    assert window.output is not None
    places, context = window.positions, window.context
    rivals = (places == 0) | ((places >= context.start) & (places < context.stop))
    return float(np.logaddexp.reduce(window.output.numpy()[rivals], dtype=np.float64).sum())


def _candidates(
    window: Window, longest: int, weight: float, encoder: TextEncoder | None
) -> Iterator[Answer]:
    """The window's spans, best first; widened to the words of `encoder`, if there is one."""
    text, shift, total = window.source.text, window.extent[0], _log_total(window)
    words: Any = encoder and encoder.backend.encode(window.text, add_special_tokens=False)
    for span in spans(window, longest):
        start, end = window.characters(span.first, span.last)
        if start == end:
            continue
        if words is not None:
            first, last = (words.char_to_word(max(0, at - shift)) for at in (start, end - 1))
            start = start if first is None else min(start, shift + words.word_to_chars(first)[0])
            end = end if last is None else max(end, shift + words.word_to_chars(last)[1])
            start, end = exact_span(text, start, end)
        score = weight * math.exp(span.logit - total)
        yield Answer(text[start:end], score, start, end, window.passage)
