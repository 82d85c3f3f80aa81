"""skimqa on many passages and long documents, beside the fastest peer and the trivial rivals.

python experiments/benchmark_passages.py DATA_FOLDER [--device cuda]
"""

import argparse
import logging
from functools import partial
from pathlib import Path

import numpy as np
import peers
from common import (
    f1_change,
    f1_scores,
    one_at_a_time,
    print_table,
    sample,
    stock_answers,
    texts,
)
from rivals import Rivals

from skimqa import DEFAULT_MODEL, Reader
from skimqa.measure import RandomTowers, interleaved
from skimqa.metrics import exact_match

# Questions that are timed, and questions that the stock model reads: one takes it up to 15 seconds.
SETS = {
    "eval/squad-open-20": (120, 120),
    "eval/squad-articles": (60, 20),
    "eval/covid-qa": (60, 20),
    "eval/nq-20": (100, 200),
    "eval/hotpot-dev": (100, 200),
}
TURN, PEER = 60, "peer, reading all"
# Time in reading everything follows its FLOPs, so those systems take a share of every turn and are
# scaled up. The rivals' time hardly varies with the question, and they take half of each turn.
READ_ALL_STEP, RIVAL_STEP = 15, 2


def every(step, system):
    return lambda records: system(records[::step])


def fresh(reader, records):
    """Every text is new to the reader, as in a document's first question."""
    results = []
    for record in records:
        reader.jobs.text.forget()
        results += reader.ask_many([record])
    return results


def fresh_batch(reader, records):
    reader.jobs.text.forget()
    return reader.ask_many(records)


def calibration_error(records, answers):
    """The mean gap between score and F1, over five equal groups by score."""
    scores = np.array([own[0][1] for own in answers])
    gaps = 100 * scores - f1_scores(records, [own[0][0] for own in answers])
    return np.mean([abs(gaps[group].mean()) for group in np.array_split(scores.argsort(), 5)])


def recall(records, answers):
    pairs = zip(records, answers, strict=True)
    return 100 * np.mean([max(exact_match(a, r.answers) for a, _ in own) for r, own in pairs])


def measure(reader, rivals, name, records, stock):
    """Returns skimqa's answers."""
    stock = stock[: len(records)]
    best = [answers[0][0] for answers in stock]
    wrap = partial(Reader, reader.model, reader.tokenizer, device=reader.device)
    warm = wrap()
    results = warm.ask_many(records)
    own, work = texts(results), np.array([result.cost.full_flops for result in results])
    saving = sum(work) / sum(result.cost.flops for result in results)
    random_windows = wrap(skim=False, scheduler=RandomTowers(min(1, 1 / saving)))
    chance = f1_change(records, texts(random_windows.ask_many(records)), best)
    systems = {
        "skimqa, `ask_many`": (1, partial(fresh_batch, reader), own),
        "skimqa, `ask`, new text": (1, partial(fresh, reader), own),
        "skimqa, no skimming": (READ_ALL_STEP, wrap(skim=False).ask_many, None),
        PEER: (READ_ALL_STEP, rivals.peer, None),
    }
    if records[0].context:
        systems["skimqa, `ask`, later questions"] = (1, partial(one_at_a_time, warm), own)
    for label, rival in rivals.matching(records, f1_scores(records, own).mean()).items():
        systems[label] = (RIVAL_STEP, *rival)
    turns = {label: every(step, system) for label, (step, system, _) in systems.items()}
    timed, seconds = interleaved(turns, records, TURN, True), {}
    for label, (step, _, _) in systems.items():
        share = work[::step].sum() / work.sum() if step == READ_ALL_STEP else 1 / step
        seconds[label] = timed[label].seconds / share
    rows = [
        {
            "System": label,
            "ms a question": f"{1000 * seconds[label] / len(records):.0f}",
            "Speed": f"{seconds[PEER] / seconds[label]:.1f}×",
            **(f1_change(records, answers, best) if answers else {"F1": "", "Change": ""}),
        }
        for label, (_, _, answers) in systems.items()
    ]
    print_table(f"{name}: {len(records)} questions, {saving:.1f}× fewer FLOPs", rows)
    print(f"Random windows for the same FLOPs: {chance}")

    records = records[: len(stock)]
    top = [[(a.text, a.score) for a in r.answers] for r in warm.ask_many(records, top_k=5)]
    for label, answers in {"skimqa": top, "stock": stock}.items():
        print(
            f"{label}: top-5 recall {recall(records, answers):.1f}, "
            f"score calibration error {calibration_error(records, answers):.1f}"
        )
    return own


def main(data: Path, model: str, device: str, names: list[str]) -> None:
    reader = Reader.from_pretrained(model, device=device)
    samples = peers.calibration_windows(reader, data)
    engine, forward = next(iter(peers.fastest_first(reader.model, samples, device).items()))
    print(reader, f"beside {engine}")
    peer = peers.Peer(reader, forward)
    rivals, pooled = Rivals(peer, samples, device), ([], [], [])
    for name in names:
        timed, judged = (sample(data, name, count) for count in SETS[name])
        stock = stock_answers(judged, name, model)
        own = measure(reader, rivals, name, timed, stock)[: len(judged)]
        own += texts(reader.ask_many(judged[len(own) :]))
        columns = judged, own, [answers[0][0] for answers in stock]
        print(f"On the stock model's {len(judged)} questions: {f1_change(*columns)}")
        for column, values in zip(pooled, columns, strict=True):
            column += values
    print_table("Pooled", [{"Questions": len(pooled[0]), **f1_change(*pooled)}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", default="cpu", choices=peers.BATCHES)
    parser.add_argument("--sets", dest="names", nargs="+", default=list(SETS), choices=SETS)
    logging.getLogger("bm25s").setLevel(logging.WARNING)
    main(**vars(parser.parse_args()))
