"""The trivial ways to read less, on the fastest peer: the top k, and a cross-encoder's top k.

They get what skimqa gets: titles, its short windows for documents, and BM25 order where no
retriever has scored the text. They keep all that they can between questions about one text.
"""

from functools import lru_cache, partial

import bm25s
import peers
import Stemmer
from common import f1_scores

from skimqa import Ranker
from skimqa.reader.spans import best_answers
from skimqa.reader.text import TextEncoder
from skimqa.reader.windows import WindowCutter

RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
KS, MOST_RANKED = (1, 2, 3, 5), 20
RANKER_COST = 1 / 6  # of the reader's time for a window; it only orders the settings

_words = partial(bm25s.tokenize, stemmer=Stemmer.Stemmer("english"), show_progress=False)


@lru_cache(maxsize=256)
def _bm25(texts: tuple[str, ...]) -> bm25s.BM25:
    index = bm25s.BM25()
    index.index(_words(list(texts)), show_progress=False)
    return index


class Rivals:
    def __init__(self, peer: peers.Peer, samples: list, device: str) -> None:
        ranker = Ranker.from_pretrained(RANKER)
        self.peer, self.text = peer, TextEncoder(ranker.tokenizer)
        self.cutter = WindowCutter(self.text.backend, 512, 512, 0)
        questions = [peer.jobs.text.backend.decode(w.ids[: w.context.start]) for w in samples]
        pairs = self._pairs(questions, [window.text for window in samples])
        self.rank = next(iter(peers.fastest_first(ranker.model, pairs, device).values()))

    def matching(self, records: list, f1: float) -> dict:
        """Of each rival, the cheapest setting that reaches `f1`, or else its most accurate."""
        ordered = self._ordered(records)
        scores = self._scores(records, [windows[:MOST_RANKED] for windows in ordered])
        settings = [(0, k) for k in KS] + [
            (n, k) for n in (5, 10, MOST_RANKED) for k in KS if k != n
        ]
        chosen = {
            s: [_select(*pair, *s) for pair in zip(ordered, scores, strict=True)] for s in settings
        }
        needed = {w for lists in chosen.values() for pairs in lists for w, _ in pairs}
        peers.run_sorted(self.peer.forward, list(needed))
        answers = {setting: list(map(_answer, lists)) for setting, lists in chosen.items()}
        reached = {s: min(f1, f1_scores(records, own).mean()) for s, own in answers.items()}
        found = {}
        for family in (settings[: len(KS)], settings[len(KS) :]):
            ranked, k = min(family, key=lambda s: (-reached[s], s[1] + RANKER_COST * s[0]))
            label = f"peer, top {k}" if ranked == 0 else f"peer, rank {ranked}, read {k}"
            found[label] = partial(self.run, ranked, k), answers[ranked, k]
        return found

    def run(self, ranked: int, k: int, records: list) -> list[str]:
        ordered = self._ordered(records)
        scores = self._scores(records, [windows[:ranked] for windows in ordered])
        chosen = [_select(*pair, ranked, k) for pair in zip(ordered, scores, strict=True)]
        peers.run_sorted(self.peer.forward, [window for pairs in chosen for window, _ in pairs])
        return list(map(_answer, chosen))

    def _ordered(self, records: list) -> list[list]:
        ordered = []
        for job in self.peer.jobs.each(list(records)):
            windows, passages = self.peer.jobs.windows(job, short=True), job.record.passages
            for window in windows:
                title = passages[window.passage].title if passages else None
                window.titled = f"{title}. {window.text}" if title else window.text
            if not passages or passages[0].score is None:
                index = _bm25(tuple(window.titled for window in windows))
                query = _words([job.record.question], return_ids=False)
                best_first = index.retrieve(query, k=len(windows), show_progress=False)[0][0]
                windows = [windows[i] for i in best_first]
            ordered.append(windows)
        return ordered

    def _pairs(self, questions: list[str], texts: list[str]) -> list:
        tokens, pairs = self.text.encode(texts), []
        for question, text in zip(self.text.encode_short(questions), texts, strict=True):
            source = tokens[text]
            extent = range(min(len(source.ids), self.cutter.room(len(question))))
            pairs.append(self.cutter.window(question, source, 0, extent))
        return pairs

    def _scores(self, records: list, ordered: list[list]) -> list[list[float]]:
        questions = [
            r.question for r, windows in zip(records, ordered, strict=True) for _ in windows
        ]
        pairs = self._pairs(questions, [w.titled for windows in ordered for w in windows])
        peers.run_sorted(self.rank, pairs)
        scores = (float(pair.output[0]) for pair in pairs)
        return [[next(scores) for _ in windows] for windows in ordered]


def _select(windows: list, scores: list[float], ranked: int, k: int) -> list[tuple]:
    """The k windows to read, each with what it adds to its spans' logits."""
    if ranked == 0:
        return [(window, 0.0) for window in windows[:k]]
    return sorted(zip(windows[:ranked], scores, strict=False), key=lambda pair: -pair[1])[:k]


def _answer(pairs: list[tuple]) -> str:
    for window, score in pairs:
        window.relevance = score
    return best_answers([window for window, _ in pairs], 1, 30, False)[0].text
