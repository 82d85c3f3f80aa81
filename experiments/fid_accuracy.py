"""The shipped Fusion-in-Decoder: exact match against passages and encoder layers.

python experiments/fid_accuracy.py DATA_FOLDER

Each question is encoded once, and the schedulers are replayed on it. Run it again to resume.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from accelerate import Accelerator
from common import RUNS, print_table, sample
from fid_train import MODEL

from skimqa import Policy, Reader
from skimqa.adaptive import Greedy, TopK
from skimqa.ape import Gated
from skimqa.fit.calibration import outcomes_of
from skimqa.fit.fid_trials import replay_each
from skimqa.fit.trials import Replayed
from skimqa.fit.workspace import Workspace
from skimqa.measure.baselines import RandomTowers
from skimqa.metrics import paired_interval, score_answers

SETS = {"eval/nq-20": 160, "eval/squad-open-20": 160}
DEPTH, BUDGETS = 8, (2, 5, 10)  # budgets are in complete passages
SCHEDULERS = {("top", k): TopK(k) for k in (1, *BUDGETS)} | {
    (name, k): scheduler
    for k in BUDGETS
    for name, scheduler in {"greedy": Greedy(k * DEPTH), "APE": Gated(k * DEPTH)}.items()
}
SCHEDULERS |= {("all", 20): TopK(1000), ("random", 3): RandomTowers(3 / 20)}


def change(scores: np.ndarray, others: np.ndarray) -> str:
    return "{:+.1f} ({:+.1f}, {:+.1f})".format(*paired_interval(scores, others))


def report(name: str, records: list, outcomes: dict) -> None:
    golds = [record.answers for record in records]
    scores = {key: score_answers([o.answer for o in own], golds) for key, own in outcomes.items()}
    em = {key: own.exact_match for key, own in scores.items()}
    flops = {key: sum(o.flops for o in own) for key, own in outcomes.items()}
    rows = [
        {
            "Reading": " ".join(map(str, key)),
            "Fewer FLOPs": f"{flops['all', 20] / flops[key]:.1f}×",
            "F1": f"{scores[key].f1.mean():.1f}",
            "EM": f"{em[key].mean():.1f}",
            "Against top 1": change(em[key], em["top", 1]),
            "Against all 20": change(em[key], em["all", 20]),
        }
        for key in outcomes
        if key[0] not in ("greedy", "APE")
    ]
    print_table(f"{name}: {len(records)} questions", rows)
    rows = [
        {
            "Layers": k * DEPTH,
            **{kind: f"{em[kind, k].mean():.1f}" for kind in ("top", "greedy", "APE")},
            "APE against top": change(em["APE", k], em["top", k]),
            "APE against greedy": change(em["APE", k], em["greedy", k]),
        }
        for k in BUDGETS
    ]
    print_table("EM at equal total layers", rows)


def main(data: Path) -> None:
    default = Reader.from_pretrained(MODEL)
    whole = Reader(default.model, default.tokenizer, skim=Policy(), precision=default.precision)
    print(default)
    folder = RUNS / "fid" / default.skimmer.description.fitted_on["signature"]
    replay = partial(replay_each, whole.reading(whole.setting()), schedulers=[*SCHEDULERS.values()])
    for name, count in SETS.items():
        records = sample(data, name, count)
        space = Workspace(folder / Path(name).name, Accelerator(), show_progress_bar=True)
        with whole.inference():
            replayed = space.map("replays", records, replay, list[Replayed], shard=20)
        outcomes = dict(zip(SCHEDULERS, zip(*replayed, strict=True), strict=True))
        outcomes["default",] = outcomes_of(default, records, space, "default", default.setting())
        report(name, records, outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
