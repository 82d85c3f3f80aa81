"""What a reader returns."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Answer:
    """`source[start:end] == text`, where `source` is the context or passage number `passage`.

    "No answer" has empty text. `score` is in 0…1; a span's is never above what it would get alone.
    Text that a T5 wrote and that no passage holds has None for `start`, `end` and `passage`.
    """

    text: str
    score: float
    start: int | None
    end: int | None
    passage: int | None

    def place(self) -> tuple[int, int, int]:
        """`start`, `end` and `passage`, for callers that need an answer to have them."""
        if self.start is None or self.end is None or self.passage is None:
            raise ValueError(f"The answer {self.text!r} stands in no passage.")
        return self.start, self.end, self.passage


@dataclass(frozen=True, slots=True)
class Cost:
    """The work done, and the work of reading the same input completely and unpadded."""

    flops: int
    full_flops: int
    layers: int  # layer passes, summed over windows
    full_layers: int

    @property
    def saving(self) -> float:
        return self.full_flops / self.flops if self.flops else 1.0


@dataclass(frozen=True, slots=True)
class Result:
    answers: list[Answer]  # best first; empty only if there was no text to read
    cost: Cost
