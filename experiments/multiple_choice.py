"""EEE-QA's table at a small scale: `python experiments/multiple_choice.py DATA [STAGE…]`.

DATA holds fit/{csqa,obqa}-train, eval/csqa-dev, eval/obqa-test and corpus/conceptnet-100k.tsv.gz.
The stages are `train`, which resumes where it stopped, `report` and `time`.
"""

import json
import random
import sys
import time
from pathlib import Path

import numpy as np
from common import RUNS, print_table

from skimqa.choice import ChoiceReader, ChoiceSettings, fit
from skimqa.choice.training import shuffled
from skimqa.data.choices import read_choices
from skimqa.measure import interleaved
from skimqa.metrics import paired_interval

MODEL, OUT = "sentence-transformers/all-MiniLM-L6-v2", RUNS / "choice"
SETS = {"obqa": "obqa-test", "csqa": "csqa-dev"}
TRAINING = {"epochs": 1, "frozen_layers": 3, "rate": 4e-4}
TRAINED_ON, SHUFFLED, TIMED = 4957, 500, 256  # questions; the first is all of OpenBookQA's

# On both data sets, and the first is the baseline
ENCODINGS = {
    "1AnP max": {"encoding": "1AnP", "gate": False},
    "blind max gate": {},
    "nA1P max gate": {"encoding": "nA1P"},
}
# On OpenBookQA alone
ABLATIONS = {
    **{
        f"nA1P {pooling}": {"encoding": "nA1P", "pooling": pooling, "gate": False}
        for pooling in ("max", "first", "mean", "attentive", "layerwise")
    },
    "nA1P max gate KG": {"encoding": "nA1P", "graph": True},
    "nA1P max gate KG Int": {"encoding": "nA1P", "graph": True, "interaction": True},
    "nAnP max": {"encoding": "nAnP", "gate": False},
}


def questions(data, name):
    records = list(read_choices(next(data.glob(f"{name}.json*"))))
    random.Random(0).shuffle(records)
    return records


def folder(name, variant):
    return OUT / name / variant.replace(" ", "-")


def changed_by_shuffling(reader, records, chosen):
    """For each record, whether another order of its candidates gets another text chosen."""
    chance, others = random.Random(0), []
    for record in records:
        order = places = list(range(len(record.choices)))
        while order == places:
            order = chance.sample(places, len(places))
        others.append(shuffled(record, order))
    return [a.text != b.text for a, b in zip(reader.choose_many(others), chosen, strict=False)]


def train(data):
    runs = [(name, *variant) for variant in ENCODINGS.items() for name in SETS]
    for name, variant, design in runs + [("obqa", *variant) for variant in ABLATIONS.items()]:
        out = folder(name, variant)
        if (out / "result.json").exists():
            continue
        if design.get("graph"):
            design = design | {"graph": str(data / "corpus/conceptnet-100k.tsv.gz")}
        began, lessons = time.process_time(), questions(data, f"fit/{name}-train")[:TRAINED_ON]
        fit(MODEL, lessons, out, ChoiceSettings(**TRAINING | design))
        result = {"training_cpu_seconds": time.process_time() - began}
        reader, records = ChoiceReader.from_pretrained(out), questions(data, f"eval/{SETS[name]}")
        chosen = reader.choose_many(records)
        result["right"] = [c.index == r.label for c, r in zip(chosen, records, strict=True)]
        result["flops"] = sum(choice.cost.flops for choice in chosen)
        result["changed"] = changed_by_shuffling(reader, records[:SHUFFLED], chosen)
        (out / "result.json").write_text(json.dumps(result))
        print(name, variant, f"{np.mean(result['right']):.1%}", time.process_time(), flush=True)


def interval(own, other=None, form=".1f"):
    ends = paired_interval(own, np.zeros(len(own)) if other is None else other)
    return "{:{f}} ({:{f}}, {:{f}})".format(*np.multiply(ends, 100), f=form)


def report(_data):
    for name in SETS:
        paths = {
            variant: folder(name, variant) / "result.json" for variant in ENCODINGS | ABLATIONS
        }
        results = {variant: json.loads(p.read_text()) for variant, p in paths.items() if p.exists()}
        base = results["1AnP max"]
        rows = [
            {
                "Variant": variant,
                "Accuracy": interval(own["right"]),
                "Against 1AnP max": interval(own["right"], base["right"], "+.1f"),
                "FLOPs": f"{own['flops'] / base['flops']:.2f}",
                "Changed by shuffling": interval(own["changed"]),
                "Training CPU seconds": f"{own['training_cpu_seconds']:.0f}",
            }
            for variant, own in results.items()
        ]
        print_table(name, rows)


def timing(data):
    for name, held_out in SETS.items():
        records = questions(data, f"eval/{held_out}")[:TIMED]
        readers = {v: ChoiceReader.from_pretrained(folder(name, v)) for v in ENCODINGS}
        systems = {variant: reader.choose_many for variant, reader in readers.items()}
        turns = {v: t.turns[1:] for v, t in interleaved(systems, records * 4, TIMED).items()}
        seconds = {variant: np.median(own) for variant, own in turns.items()}  # the first warms up
        rows = [
            {
                "Variant": variant,
                "Seconds for 1,000": f"{1000 * own / TIMED:.2f}",
                "Share of 1AnP's time": f"{own / seconds['1AnP max']:.2f}",
            }
            for variant, own in seconds.items()
        ]
        print_table(f"{name}, {readers['1AnP max'].precision}", rows)


if __name__ == "__main__":
    stages = {"train": train, "report": report, "time": timing}
    for stage in sys.argv[2:] or stages:
        stages[stage](Path(sys.argv[1]))
