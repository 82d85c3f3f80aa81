"""SkylineBuilder's comparison: the layers a passage that each scheduler needs to keep its EM.

python experiments/schedulers.py DATA_FOLDER

As in the paper, no blocks are dropped. Each passage is read once, and schedulers are replayed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import print_table, sample

from skimqa import Reader
from skimqa.adaptive import Cascade, FixedDepth, Greedy, Learned, TopK, TowerBuilder
from skimqa.engine import Policy
from skimqa.fit.trials import record_trials
from skimqa.metrics import exact_match

BUDGETS = (12, 16, 20, 24, 30, 36, 42, 48, 60, 80, 120)
CONFIDENCES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995)
LADDERS = {
    "Top-k": [TopK(k) for k in range(1, 21)],
    "Fixed depth": [FixedDepth(layers) for layers in range(1, 13)],
    "TowerBuilder": [TowerBuilder(confidence) for confidence in CONFIDENCES],
    "Greedy": [Greedy(budget) for budget in BUDGETS],
    "Greedy, AnyLayer": [Greedy(budget, any_layer=True) for budget in (8, 10, *BUDGETS)],
    "Learned": [Learned(budget) for budget in BUDGETS],
    "Cascade": [Cascade(margin) for margin in (-6, -3, -2, -1, 0, 1, 2, 3, 4)],
}


def main(data: Path, name: str, count: int) -> None:
    reader, records = Reader.from_pretrained(), sample(data, name, count)
    trials = record_trials(reader, replace(reader.setting(), policy=Policy()), records)
    towers = sum(len(trial.climbs) for trial in trials)

    def measure(scheduler):
        outcomes = [trial.outcome(scheduler, reader.skimmer.adaptive) for trial in trials]
        em = np.mean(
            [exact_match(o.answer, r.answers) for o, r in zip(outcomes, records, strict=True)]
        )
        return sum(outcome.layers for outcome in outcomes) / towers, em

    (depth, full), rows = measure(TopK(10**6)), []
    for label, ladder in LADDERS.items():
        curve, row = list(map(measure, ladder)), {"Scheduler": label}
        for share in (0.95, 0.99):
            layers = min((cost for cost, em in curve if em >= share * full), default=None)
            row[f"{share:.0%} of full EM"] = (
                f"{layers:.2f} ({depth / layers:.1f}×)" if layers else "never"
            )
        rows.append(row)
    print_table(f"{name}: {len(records)} questions; full reading has {100 * full:.1f} EM", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", dest="name", default="eval/squad-open-20")
    parser.add_argument("--count", type=int, default=50)
    main(**vars(parser.parse_args()))
