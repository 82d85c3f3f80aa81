"""Systems by name, such as `bm25` or `dense+pq+fid`. Parts that they share are built once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from skimqa.data import Record
from skimqa.reader import Reader
from skimqa.search import systems
from skimqa.search.bm25 import BM25
from skimqa.search.dense import Dense, Hybrid
from skimqa.search.index import Index, store_of
from skimqa.search.kinds import Recipe
from skimqa.search.labelling import promising
from skimqa.search.phrases.index import SEARCHES
from skimqa.search.store import PassageStore
from skimqa.search.vectors import COMPRESSIONS

_READINGS = ("full", "fid", "unread")
_FILTERED_SHARE = 0.75
# Each kind, and the groups of words that may follow it: at most one of each group
GRAMMAR: dict[str, list[Sequence[str]]] = {
    **{kind: [_READINGS, ["filtered"]] for kind in ("bm25", "tfidf")},
    **{kind: [_READINGS, ["filtered"], COMPRESSIONS] for kind in ("dense", "hybrid")},
    "phrases": [SEARCHES],
    "pairs": [_READINGS],
    "closed-book": [],
}


def parsed(name: str) -> tuple[str, list[str | None]]:
    """The kind, and the word chosen from each of its groups."""
    kind, *words = name.split("+")
    if kind not in GRAMMAR:
        raise ValueError(f"A system starts with one of {', '.join(GRAMMAR)}; got {name!r}.")
    chosen = [next((word for word in words if word in group), None) for group in GRAMMAR[kind]]
    if sorted(filter(None, chosen)) != sorted(words):
        valid = "; ".join(" or ".join(group) for group in GRAMMAR[kind]) or "nothing"
        raise ValueError(f"{name!r} is no system. After {kind}, and joined by +, come: {valid}.")
    return kind, chosen


@dataclass
class Catalogue:
    """The readers are loaded only if a system needs them. `reader(skim)` is extractive."""

    store: PassageStore
    reader: Callable[[bool], Reader]
    t5: Callable[[bool], Reader]
    pairs: Sequence[Record] = ()
    passages: int = 20
    options: dict[str, Any] = field(default_factory=dict)  # of `Recipe`

    def __post_init__(self) -> None:
        self.reader, self.t5, self.index = cache(self.reader), cache(self.t5), cache(self._index)

    def check(self, name: str) -> None:
        kind, words = parsed(name)
        if (kind == "pairs" or "filtered" in words) and not self.pairs:
            raise ValueError(f"{name} needs --pairs: questions with answers, other than DATA's.")

    def system(self, name: str) -> systems.System:
        kind, words = parsed(name)
        if kind == "closed-book":
            return systems.ClosedBook(self.t5(False))
        if kind == "phrases":
            return systems.PhraseSearch(self.index(kind, False, None), words[0] or SEARCHES[0])
        reading, filtered, compression = [*words, None, None][:3]
        index, reader = self.index(kind, bool(filtered), compression), None
        if reading != "unread":
            reader = self.t5(True) if reading == "fid" else self.reader(reading != "full")
        chosen = systems.NearestQuestion if kind == "pairs" else systems.RetrieveAndRead
        return chosen(index, reader, self.passages)

    def _index(self, kind: str, filtered: bool, compression: str | None) -> Index:
        if kind == "hybrid" or compression:
            flat = self.index("dense", filtered, None)
            dense, bm25 = flat.retriever, self.index("bm25", filtered, None).retriever
            assert isinstance(dense, Dense) and isinstance(bm25, BM25)
            dense = dense.compressed(compression) if compression else dense
            return Index(flat.store, dense if kind == "dense" else Hybrid(bm25, dense))
        store = self.store
        if filtered:
            store = store_of(
                promising(self.index("bm25", False, None), self.pairs, _FILTERED_SHARE)
            )
        options: dict[str, Any] = self.options | {"pairs": self.pairs if kind == "pairs" else None}
        if kind not in ("dense", "pairs"):
            options.pop("encoder", None)
        return Index(store, Recipe(kind, **options).build(store))
