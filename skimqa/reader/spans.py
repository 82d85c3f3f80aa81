"""Start and end logits to distinct answers."""

import heapq
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from skimqa.engine.hooks import DROPPED_LOGIT
from skimqa.engine.towers import Floats, Indices
from skimqa.reader.result import Answer
from skimqa.reader.windows import Window

# A softmax over the spans that were read would flatter an answer whose rivals were dropped, so the
# score is a fixed curve of the span's own logit. The curve suits SQuAD readers in general.
_EVEN_ODDS_LOGIT, _LOGIT_SCALE = 4.0, 5.0
_OUTER_PUNCTUATION = " .,;:!?\"'()"

# Like `best_answers`: windows, top_k, the most tokens in an answer, and whether it may abstain.
Decoder = Callable[[list[Window], int, int, bool], list[Answer]]


class Span(NamedTuple):
    logit: float  # start logit + end logit
    window: Window
    first: int  # tower positions, both inclusive
    last: int


def score_of(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh((logit - _EVEN_ODDS_LOGIT) / _LOGIT_SCALE / 2)


def _span_logits(window: Window, longest: int) -> tuple[Floats, Indices]:
    """(starts, longest) the logit of the span from each live context token, and their positions."""
    assert window.output is not None
    low, high = np.searchsorted(window.positions, (window.context.start, window.context.stop))
    logits, positions = window.output.numpy()[low:high], window.positions[low:high]
    longest = min(longest, len(window.context))
    ends = np.full(window.context.stop + longest, -np.inf, np.float32)
    ends[positions] = logits[:, 1]
    return logits[:, :1] + ends[positions[:, None] + np.arange(longest)], positions


def spans(window: Window, longest: int) -> Iterator[Span]:
    """A complete window's spans of at most `longest` tokens, best first."""
    logits, starts = _span_logits(window, longest)
    if not logits.size:
        return

    def span(index: int) -> Span:
        row, extra = divmod(index, logits.shape[1])
        return Span(float(logits[row, extra]), window, int(starts[row]), int(starts[row]) + extra)

    best = span(int(logits.argmax()))
    del logits  # a long document has thousands of these generators waiting here
    yield best
    logits, _ = _span_logits(window, longest)
    order = np.argsort(-logits, axis=None, kind="stable")
    yield from map(span, map(int, order[1 : np.isfinite(logits).sum()]))


def spans_apart(window: Window, longest: int) -> Iterator[Span]:
    """Like `spans`, without those that share a token with a better one."""
    logits, starts = _span_logits(window, longest)
    ends = starts[:, None] + np.arange(logits.shape[1])
    while (logit := float(logits.max(initial=-np.inf))) > -np.inf:
        row, extra = divmod(int(logits.argmax()), logits.shape[1])
        span = Span(logit, window, int(starts[row]), int(ends[row, extra]))
        yield span
        logits[(starts[:, None] <= span.last) & (ends >= span.first)] = -np.inf


def best_logit(window: Window, longest: int) -> float:
    """The reader's logit for a complete window's best span."""
    return float(_span_logits(window, longest)[0].max(initial=DROPPED_LOGIT))


def null_logit(window: Window) -> float:
    """The reader's logit for "no answer", which it puts on the first token."""
    assert window.output is not None
    return float(window.output[0].sum()) if window.positions[0] == 0 else -DROPPED_LOGIT


def best_answers(windows: list[Window], top_k: int, longest: int, allow_null: bool) -> list[Answer]:
    """The best distinct answers in the complete windows. Ties go to the earlier window.

    Relevance orders the answers. It leaves the first one's score alone, which predicts its F1
    better that way, and can only lower the others'.
    """
    complete = [window for window in windows if window.output is not None]
    answers: dict[str, Answer] = {}
    relevance, logit = 0.0, math.inf  # of the first answer's window; of the latest answer
    each = (spans(window, longest) for window in complete)
    for span in heapq.merge(*each, key=lambda span: -span.logit - span.window.relevance):
        start, end = span.window.characters(span.first, span.last)
        text = span.window.source.text[start:end]
        same = " ".join(text.casefold().split()).strip(_OUTER_PUNCTUATION) or text
        if text and same not in answers:
            relevance = relevance if answers else span.window.relevance
            logit = min(logit, span.logit + min(0.0, span.window.relevance - relevance))
            answers[same] = Answer(text, score_of(logit), start, end, span.window.passage)
            if len(answers) == top_k:
                break
    found = list(answers.values())
    if allow_null and complete:
        # One window that holds an answer outweighs any number that do not.
        found.append(Answer("", score_of(min(map(null_logit, complete))), 0, 0, 0))
        found.sort(key=lambda answer: -answer.score)
    return found[:top_k]
