"""Haystack's answers: a sigmoid of each span's logit, pruned by overlap."""

import heapq
from itertools import islice

from scipy.special import expit

from skimqa.reader import Answer
from skimqa.reader.spans import Span, spans, spans_apart
from skimqa.reader.windows import Window


def candidates(
    each: int, calibration: float, windows: list[Window], top_k: int, longest: int, _null: bool
) -> list[Answer]:
    """The best `each` spans of every window, best first. They still overlap."""
    complete = [window for window in windows if window.output is not None]
    found = [span for window in complete for span in islice(spans(window, longest), each)]
    if len(complete) < len(windows):  # those that were read make up for the rest
        apart = (spans_apart(window, longest) for window in complete)
        found += islice(heapq.merge(*apart, key=_lateness), top_k)
    found.sort(key=_lateness)
    answers = []
    for span in found:
        # As in `best_answers`, relevance can only lower the scores after the first.
        logit = span.logit + min(0.0, span.window.relevance - found[0].window.relevance)
        start, end = span.window.characters(span.first, span.last)
        text, score = span.window.source.text[start:end], float(expit(calibration * logit))
        answers += [Answer(text, score, start, end, span.window.passage)] if text else []
    return sorted(dict.fromkeys(answers), key=lambda answer: -answer.score)


def _lateness(span: Span) -> float:
    return -span.logit - span.window.relevance


def pruned(
    answers: list[Answer], sources: list[str], top_k: int, threshold: float | None
) -> list[Answer]:
    """Without those that share more than `threshold` of the shorter one with a better answer.

    `sources` names each passage, since one may be given twice.
    """

    def clash(one: Answer, other: Answer) -> bool:
        starts, ends, passages = zip(one.place(), other.place(), strict=True)
        if sources[passages[0]] != sources[passages[1]]:
            return False
        shared = min(ends) - max(starts)
        lengths = len(one.text), len(other.text)
        return shared == max(lengths) or (
            threshold is not None and shared > threshold * min(lengths)
        )

    kept: list[Answer] = []
    for answer in answers:
        if len(kept) < top_k and not any(clash(answer, better) for better in kept):
            kept.append(answer)
    return kept
