"""Lays a question and its candidates out as towers.

1AnP   a tower for each candidate:  <s> question </s> aᵢ </s>
nAnP   a tower for each candidate:  <s> question </s> a₁ </s> … aₙ </s> aᵢ </s>
nA1P   one tower:                   <s> question </s> a₁ </s> … aₙ </s>
blind  as nA1P, but every candidate starts at a₁'s position, so that they have no order
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

import numpy as np

from skimqa.data.choices import ChoiceRecord
from skimqa.engine import Tower
from skimqa.engine.towers import Indices
from skimqa.reader.text import Template, TextEncoder

MOST_TOKENS = 4096  # of a question's candidates together
_LEAST_QUESTION = 64  # tokens that a question keeps, however long its candidates are


@dataclass(eq=False)
class ChoiceTower(Tower):
    """Its `context` is the question's own tokens."""

    scored: list[range]  # the tokens of the candidates that this tower scores
    cuts: list[int]  # where each candidate starts

    def pieces(self) -> list[Tower]:
        """The question and each candidate as towers of their own, at their positions here."""
        made = []
        for start, stop in pairwise([0, *self.cuts, len(self.ids)]):
            made.append(Tower(self.ids[start:stop], self.types[start:stop], range(0)))
            made[-1].positions = self.positions[start:stop]
        return made


@dataclass(eq=False)
class Question:
    record: ChoiceRecord
    towers: list[ChoiceTower]
    pairs: list[int]  # the lengths of the towers that 1AnP would read
    head_flops: int = 0  # the work beyond that of its towers

    @property
    def tokens(self) -> int:
        return sum(len(tower.ids) for tower in self.towers)


class Encoding:
    def __init__(self, kind: str, text: TextEncoder, max_tokens: int) -> None:
        self.kind, self.text, self.max_tokens = kind, text, max_tokens
        self.template = Template.of(text.backend, text.typed)

    def __call__(self, records: Sequence[ChoiceRecord]) -> list[Question]:
        ids = iter(self.text.encode_short([t for r in records for t in (r.question, *r.choices)]))
        return [self._question(r, next(ids), list(islice(ids, len(r.choices)))) for r in records]

    def _question(self, record: ChoiceRecord, asked: Indices, choices: list[Indices]) -> Question:
        for text, ids in zip((record.question, *record.choices), (asked, *choices), strict=True):
            if not len(ids):
                raise _refusal(record, f"{text[:20]!r} is blank to this model's tokenizer")
        closed = [np.concatenate([ids, self.template.closing]) for ids in choices]
        asked = self._fitted(record, asked, [len(ids) for ids in closed])
        if self.kind in ("nA1P", "blind"):
            towers = [self._tower(asked, closed, scored=len(closed))]
        else:
            before = closed if self.kind == "nAnP" else []
            towers = [self._tower(asked, [*before, ids], scored=1) for ids in closed]
        return Question(record, towers, [towers[0].cuts[0] + len(ids) for ids in closed])

    def _fitted(self, record: ChoiceRecord, asked: Indices, lengths: list[int]) -> Indices:
        """The question, less as much of its beginning as the candidates need."""
        total, longest = sum(lengths), max(lengths)
        if total > MOST_TOKENS:
            raise _refusal(record, f"its choices have {total:,} tokens, over {MOST_TOKENS:,}")
        needed = {"nA1P": total, "nAnP": total + longest}.get(self.kind, longest)
        room = self.max_tokens - needed - len(self.template.opening) - len(self.template.between)
        if room >= len(asked):
            return asked
        if room < min(_LEAST_QUESTION, self.max_tokens // 4):
            raise _refusal(
                record,
                f"its choices take {needed:,} of the {self.max_tokens:,} tokens that this model "
                f"reads in the {self.kind} encoding, which leaves too few for the question",
            )
        warnings.warn(
            f"A question does not fit in {self.max_tokens} tokens with its choices, so its "
            "beginning is not read.",
            stacklevel=1,
        )
        return asked[-room:]

    def _tower(self, asked: Indices, closed: list[Indices], scored: int) -> ChoiceTower:
        opening, closing = len(self.template.opening), len(self.template.closing)
        joined = np.concatenate(closed)
        ids, types, place = self.template.pair(asked, joined[: len(joined) - closing])
        *cuts, _ = bounds = [*accumulate(map(len, closed), initial=place.start)]
        spans = [range(start, stop - closing) for start, stop in pairwise(bounds)]
        tower = ChoiceTower(ids, types, range(opening, opening + len(asked)), spans[-scored:], cuts)
        if self.kind == "blind":
            tower.positions[cuts[0] :] -= np.repeat(np.subtract(cuts, cuts[0]), np.diff(bounds))
        return tower


def _refusal(record: ChoiceRecord, reason: str) -> ValueError:
    return ValueError(f"The question {record.id or record.question[:40]!r} is refused: {reason}.")
