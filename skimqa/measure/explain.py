"""A page that shows how deep each piece of text was read."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from skimqa.data import CorpusPassage, Passage, as_record
from skimqa.engine.towers import Indices
from skimqa.reader import Answer, Reader, Result
from skimqa.reader.jobs import Job, texts_of
from skimqa.reader.windows import Window

# A browser hides control characters and obeys the marks that reorder text. Each gets a stand-in.
_VISIBLE = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n\r\f"}
_VISIBLE |= dict.fromkeys([*range(0x7F, 0xA0), *range(0x202A, 0x202F)], 0xFFFD)
_VISIBLE |= dict.fromkeys([*range(0x2066, 0x206A), *range(0xD800, 0xE000)], 0xFFFD)
_VISIBLE[ord("\f")] = ord("\n")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("skimqa.measure", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value.translate(_VISIBLE) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Piece(NamedTuple):
    text: str
    depth: int  # the layers that read it, in the window that took it furthest
    is_answer: bool


@dataclass(frozen=True)
class Explanation:
    """`pieces[i]` joins up to passage i, or to the context. A notebook shows it as the page."""

    result: Result
    pieces: list[list[Piece]] = field(repr=False)
    _view: dict[str, Any] = field(repr=False)

    @property
    def html(self) -> str:
        """A whole page, with no scripts and nothing to fetch."""
        return self._render(standalone=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.html.encode())

    def _repr_html_(self) -> str:
        return self._render(standalone=False)

    def _render(self, standalone: bool) -> str:
        template = _TEMPLATES.get_template("explain.html")
        shown = {"answers": self.result.answers, "cost": self.result.cost, "pieces": self.pieces}
        return template.render(self._view | shown, standalone=standalone)


def explain(
    reader: Reader,
    question: str,
    context: str | None = None,
    *,
    passages: Sequence[str | Mapping[str, Any] | Passage] | None = None,
    top_k: int = 1,
    allow_no_answer: bool = False,
    max_loss: float | None = None,
) -> Explanation:
    """Answer exactly as `reader.ask` does, and record what was read."""
    record = as_record({"question": question, "context": context, "passages": passages})
    setting = reader.setting(max_loss)
    ((job, result),) = reader.finished([record], setting, top_k, allow_no_answer)
    depths, best = _token_depths(job), result.answers[0] if result.answers else None
    pieces = [_pieces(job, i, depths.get(i), best) for i in range(len(texts_of(record)))]
    # Validation keeps only text, title and score. The caller's own passages know their files.
    given = passages if isinstance(passages, Sequence) else record.passages or ()
    places = [
        own if isinstance(own, CorpusPassage) else plain
        for own, plain in zip(given, record.passages or (), strict=True)
    ]
    windows = sorted(job.windows, key=lambda window: (window.passage, window.first))
    view = {
        "question": question,
        "model": reader.model.config.name_or_path,
        "precision": setting.precision,
        "depth": reader.reading(setting).runner.shape.depth,
        "labels": [_label(place, 0) for place in places],
        "places": [_place(answer, places) for answer in result.answers],
        "tokens": Counter(depth for each in depths.values() for depth in each.tolist()),
        "towers": [(window, _steps(window), _holds(window, best)) for window in windows],
        "read_again": result.cost.layers > sum(window.height for window in windows),
    }
    return Explanation(result, pieces, view)


def _context_depths(window: Window) -> Indices:
    return window.depths()[window.context.start : window.context.stop]


def _token_depths(job: Job) -> dict[int, Indices]:
    """For each passage, (tokens,) the most layers that any window gave each."""
    depths = {i: np.zeros(len(source.ids), np.int64) for i, source in job.sources.items()}
    for window in job.windows:
        own = depths[window.passage][window.first : window.first + len(window.context)]
        np.maximum(own, _context_depths(window), out=own)
    return depths


def _runs(values: Indices) -> list[tuple[int, int]]:
    return list(pairwise([0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]))


def _pieces(job: Job, passage: int, depths: Indices | None, best: Answer | None) -> list[Piece]:
    text = texts_of(job.record)[passage]
    if depths is None:
        return [Piece(text, 0, False)]
    # A character goes with the first token that ends after it, so a space goes with the next word.
    ends = job.sources[passage].offsets[:-1, 1]
    each = depths[np.searchsorted(ends, np.arange(len(text)), "right")]
    marked = np.zeros(len(text), bool)
    if best and best.passage == passage:
        marked[best.start : best.end] = True
    runs = _runs(2 * each + marked)
    return [Piece(text[start:end], int(each[start]), bool(marked[start])) for start, end in runs]


def _steps(window: Window) -> list[tuple[int, int]]:
    """The tower's outline: the depth and the end of each run of context tokens."""
    depths = _context_depths(window)
    return [(int(depths[start]), end) for start, end in _runs(depths)]


def _holds(window: Window, best: Answer | None) -> bool:
    if not (best and best.text and best.passage == window.passage and window.output is not None):
        return False
    return window.span_of(best.start or 0, best.end or 0) is not None


def _label(passage: Passage, start: int) -> str:
    if isinstance(passage, CorpusPassage):
        return str(passage.source(start, start))
    return passage.title or ""


def _place(answer: Answer, passages: list[Passage]) -> str:
    if not (answer.text and passages) or answer.passage is None:
        return ""
    return _label(passages[answer.passage], answer.start or 0) or f"passage {answer.passage}"
