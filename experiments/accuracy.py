"""Checks of accuracy alone, against the stock fp32 model.

python experiments/accuracy.py DATA_FOLDER no-answer | no-shared-words | languages | paragraphs
    [--model NAME]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import bm25s
import Stemmer
from common import f1_change, print_table, sample, stock_answers, texts

from skimqa import DEFAULT_MODEL, Reader
from skimqa.data import Passage
from skimqa.search import Index


def compare(model, name, records, parts, allow_no_answer=False):
    """`parts` names each group of records to report, by a test that its members pass."""
    results = Reader.from_pretrained(model).ask_many(records, allow_no_answer=allow_no_answer)
    stock = [answers[0][0] for answers in stock_answers(records, name, model, allow_no_answer)]
    rows = []
    for part, belongs in parts.items():
        chosen = [row for row in zip(records, results, stock, strict=True) if belongs(row[0])]
        own, read, full = map(list, zip(*chosen, strict=True))
        saving = sum(r.cost.full_flops for r in read) / sum(r.cost.flops for r in read)
        row = {"Part": part, "Questions": len(own), "Fewer FLOPs": f"{saving:.2f}×"}
        rows.append(row | f1_change(own, texts(read), full))
    print_table(f"{model}, {name}", rows)


def no_answer(data, model):
    parts = {
        "all": bool,
        "answerable": lambda r: r.answers,
        "unanswerable": lambda r: not r.answers,
    }
    compare(model, "eval/squad2-dev", sample(data, "eval/squad2-dev", 400), parts, True)


def paragraphs(data, model):
    for name in ("eval/squad-dev", "eval/reddit"):
        compare(model, name, sample(data, name, 150), {"all": bool})


def languages(data, model):
    """Against the same precision reading in full, with and without the check of the language."""
    reader = Reader.from_pretrained(model)
    whole, rows = Reader(reader.model, reader.tokenizer, skim=False), []
    unguarded = replace(reader.setting(), point=None)
    for language in ("de", "zh", "ar"):
        records = sample(data, f"eval/xquad-{language}", 30)
        full = texts(whole.ask_many(records))
        for label, setting in {"default": reader.setting(), "always skimming": unguarded}.items():
            own = texts(list(reader.results(records, setting)))
            same = sum(map(str.__eq__, own, full)) / len(records)
            rows.append({"Language": language, "Reading": label, "Same answer": f"{same:.0%}"})
    print_table(f"{model}, XQuAD", rows)


def no_shared_words(data, model):
    """Questions with no content word in their paragraph, which hides among 9 BM25 hits."""

    def stems(some):
        options = {"stemmer": Stemmer.Stemmer("english"), "stopwords": "en_plus"}
        return map(set, bm25s.tokenize(some, return_ids=False, show_progress=False, **options))

    records = sample(data, "eval/squad-dev")
    pairs = zip(
        stems([r.question for r in records]), stems([r.context for r in records]), strict=True
    )
    blind = [r for r, (asked, told) in zip(records, pairs, strict=True) if asked.isdisjoint(told)]
    index, made = Index.build([data / "corpus/wiki-paragraphs.jsonl.gz"]), []
    for number, record in enumerate(blind[:100]):
        others = [
            hit.text for hit in index.search(record.question, 10) if hit.text != record.context
        ]
        others = others[:9]
        others.insert(number % 10, record.context)
        made.append(replace(record, context=None, passages=tuple(map(Passage, others))))
    compare(model, "no-shared-words", made, {"all": bool})


if __name__ == "__main__":
    every = (no_answer, no_shared_words, languages, paragraphs)
    checks = {check.__name__.replace("_", "-"): check for check in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    given = parser.parse_args()
    checks[given.check](given.data, given.model)
