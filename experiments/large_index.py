"""A BM25 index of a million synthetic passages: memory to build it, time to open and search it.

python experiments/large_index.py

An index that an earlier run left is only opened.
"""

import json
import resource
import time
from pathlib import Path

import numpy as np

from skimqa.search import Index

PASSAGES, WORDS, VOCABULARY = 1_000_000, 100, 500_000
FOLDER = Path("runs/large-index")  # not from `common`, whose torch would count as memory


def texts(count: int, length: int):
    """Word frequencies follow Zipf's law."""
    words, chance = (
        np.array([f"w{n:x}" for n in range(VOCABULARY)], object),
        np.random.default_rng(0),
    )
    for _ in range(count):
        yield " ".join(words[(VOCABULARY ** chance.random(length)).astype(int)])


if __name__ == "__main__":
    if not FOLDER.exists():
        Index.from_passages(texts(PASSAGES, WORDS), show_progress_bar=True).save_pretrained(FOLDER)
    questions, began = list(texts(100, 8)), time.perf_counter()
    index = Index.from_pretrained(FOLDER)
    opening = time.perf_counter() - began
    index.search_many(questions)
    searching = time.perf_counter() - began - opening
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps({"open, s": opening, "search, ms": 10 * searching, "peak, GB": peak}))
