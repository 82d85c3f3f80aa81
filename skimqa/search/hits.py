"""What every kind of index provides."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Hits(NamedTuple):
    """Passages for one question, best first."""

    numbers: NDArray[np.int64]
    scores: Floats


class Retriever(Protocol):
    kind: str

    @property
    def model_bytes(self) -> int: ...

    @property
    def index_bytes(self) -> int: ...

    def search(self, questions: Sequence[str], k: int) -> list[Hits]:
        """`k` is at most the number of passages."""

    def save(self, folder: Path) -> None: ...


def best(scores: Floats, k: int) -> Hits:
    """From a score for every passage. Ties go in corpus order."""
    k = min(k, len(scores))
    contenders = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    numbers = contenders[np.argsort(-scores[contenders], kind="stable")[:k]]
    return Hits(numbers, scores[numbers])


class Lexical:
    """For retrievers that score every passage, with no model."""

    model_bytes = 0

    def scores(self, question: str) -> Floats:
        raise NotImplementedError

    def search(self, questions: Sequence[str], k: int) -> list[Hits]:
        return [best(self.scores(question), k) for question in questions]
