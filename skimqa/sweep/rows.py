"""The rows of `results.jsonl`, from the predictions and times that the stages have written."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from skimqa.data import Record
from skimqa.measure import Breakdown
from skimqa.measure.log import read_lines
from skimqa.metrics import paired_interval, score_answers
from skimqa.sweep.stages import REFERENCE, Entry, Stage

Row = dict[str, Any]
METRICS = ("exact_match", "f1")
_COSTS = ("flops", "layers")


@dataclass
class _Run:
    """One setting under one fitting seed."""

    seed: int | None
    timing: Row | None
    answers: list[str] = field(default_factory=list)
    costs: Counter[str] = field(default_factory=Counter)
    breakdown: Breakdown | None = None


def rows_of(
    stages: list[tuple[Stage, list[Entry]]], records: list[Record], padded_window: int
) -> list[Row]:
    """For the first questions, `records`. `padded_window` is a full window's backbone FLOPs."""
    runs: dict[str, list[_Run]] = defaultdict(list)
    about: dict[str, Row] = {}
    for stage, entries in stages:
        for name, run in _runs(stage, len(records)).items():
            runs[name].append(run)
        for entry in entries:
            about[entry.name] = _about(entry)
            if entry.rivalled:
                rival = {"method": "random", "curve": "random", "matches": entry.name}
                about[entry.rival] = _about(entry) | rival

    reference = runs[REFERENCE.name][0]
    full = reference.answers
    scored = [index for index, record in enumerate(records) if record.answers is not None]
    golds = [records[index].answers for index in scored] or [(a,) if a else () for a in full]
    scores = {name: _scores(own, scored, golds) for name, own in runs.items()}
    rows = {}
    for name, row in about.items():
        own = runs[name]
        row = {"name": name, **row, "questions": len(records), "labelled": len(scored)}
        for metric in METRICS:
            row[metric] = float(scores[name][metric].mean())
            row |= _paired(f"{metric}_change", scores[name][metric], scores[REFERENCE.name][metric])
        same = [list(map(str.__eq__, run.answers, full)) for run in own]
        row["agreement"] = 100 * float(np.mean(same))
        row |= _costs(own, reference, padded_window)
        rows[name] = row | _seeds(own, scores[name], row["full_flops"]) | _times(own)
        if method := row.get("matches"):
            rows[method] |= _paired("f1_over_random", scores[method]["f1"], scores[name]["f1"])
    return list(rows.values())


def _about(entry: Entry) -> Row:
    described = {name: getattr(entry, name) for name in ("method", "dials", "passages", "fit")}
    return described | {"precision": entry.setting.precision, "curve": entry.curve}


def _runs(stage: Stage, questions: int) -> dict[str, _Run]:
    timings = json.loads(stage.times.read_bytes())["timings"] if stage.times.exists() else {}
    runs: dict[str, _Run] = {}
    for line in read_lines(stage.predictions):
        if (name := line["setting"]) not in runs:
            runs[name] = _Run(stage.seed, timings.get(name))
        if len((run := runs[name]).answers) < questions:
            run.answers.append(line["answer"])
            run.costs.update({key: line[key] for key in _COSTS})
            breakdown = Breakdown(**line["breakdown"])
            run.breakdown = run.breakdown + breakdown if run.breakdown else breakdown
    return runs


def _scores(runs: list[_Run], scored: list[int], golds: list[Any]) -> dict[str, np.ndarray]:
    """Each metric as (seeds, questions)."""
    each = [score_answers([r.answers[i] for i in scored] or r.answers, golds) for r in runs]
    return {metric: np.stack([getattr(own, metric) for own in each]) for metric in METRICS}


def _paired(key: str, own: np.ndarray, other: np.ndarray) -> Row:
    mean, *interval = paired_interval(own.mean(0), other.mean(0))
    return {key: mean, f"{key}_interval": interval}


def _costs(runs: list[_Run], reference: _Run, padded_window: int) -> Row:
    """Against what the reference really spent, which for a T5 depends on what it wrote."""
    assert reference.breakdown is not None
    row: Row = {key: round(np.mean([run.costs[key] for run in runs])) for key in _COSTS}
    row |= {f"full_{key}": reference.costs[key] for key in _COSTS}
    parts = [asdict(run.breakdown) for run in runs if run.breakdown]
    means = {k: np.mean([p[k] for p in parts], 0).round().astype(int).tolist() for k in parts[0]}
    padded = row["full_layers"] // len(means["layers"]) * padded_window
    padded += reference.breakdown.decoder
    savings = {"saving": row["full_flops"], "padded_saving": padded}
    return row | {k: v / max(1, row["flops"]) for k, v in savings.items()} | {"breakdown": means}


def _seeds(runs: list[_Run], scores: dict[str, np.ndarray], full_flops: int) -> Row:
    by_seed = {metric: scores[metric].mean(1) for metric in METRICS}
    by_seed["saving"] = np.array([full_flops / max(1, run.costs["flops"]) for run in runs])
    row: Row = {"seeds": [run.seed for run in runs if run.seed is not None]}
    for key, values in by_seed.items() if len(runs) > 1 else ():
        row |= {f"{key}_by_seed": values.tolist(), f"{key}_spread": float(values.std(ddof=1))}
    return row


def _times(runs: list[_Run]) -> Row:
    timings = [run.timing for run in runs if run.timing]
    keys = ("speed_up", "questions_per_second", "median_ms", "p95_ms", "peak_bytes")
    if not timings:
        return {}
    means: Row = {key: float(np.mean([own[key] for own in timings])) for key in keys}
    return means | {"timed_on": timings[0]["timed_on"]}
