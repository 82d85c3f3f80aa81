"""Open-domain systems side by side: accuracy, speed and memory."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate  # type: ignore[import-untyped, unused-ignore]

from skimqa.data import Record
from skimqa.measure.timing import interleaved
from skimqa.metrics import contains_answer, score_answers
from skimqa.reader.skimmer import write_atomically
from skimqa.search.systems import Found, RetrieveAndRead, System
from skimqa.sweep.plots import frontier

RESULTS = "results.jsonl"
Row = dict[str, Any]

_TURN = 64
# The figure that each Pareto front trades against EM: its key, its sign if more is better, its axis
_FRONTS = {
    "speed": ("questions_per_second", 1, "Questions a second"),
    "memory": ("total_bytes", -1, "Model and index, in bytes"),
}
_COLUMNS = {
    "EM": ("exact_match", 1),
    "F1": ("f1", 1),
    "Questions/s": ("questions_per_second", 1),
    "Model MB": ("model_bytes", 1e6),
    "Index MB": ("index_bytes", 1e6),
    "Total MB": ("total_bytes", 1e6),
}


def compare(
    systems: Mapping[str, System], records: Sequence[Record], show_progress_bar: bool = False
) -> list[Row]:
    """A row for each system. They take turns, and their time includes searching."""
    check_labelled(records)
    asks = {name: system.ask_many for name, system in systems.items()}
    interleaved(asks, ["Is it warm?"], 1)
    timed = interleaved(asks, [record.question for record in records], _TURN, show_progress_bar)
    rows = [
        {"name": name, **_row(systems[name], records, own.outputs, own.seconds)}
        for name, own in timed.items()
    ]
    for front, (key, sign, _) in _FRONTS.items():
        points = [row | {key: sign * row[key]} for row in rows if "exact_match" in row]
        best = {point["name"] for point in frontier(points, "exact_match", key)}
        for row in rows:
            row["pareto"] += [front] * (row["name"] in best)
    return rows


def check_labelled(records: Sequence[Record]) -> None:
    if not records or any(record.answers is None for record in records):
        raise ValueError("A comparison needs questions, each with its gold answers.")


def _row(system: System, records: Sequence[Record], found: list[Found], seconds: float) -> Row:
    golds = [record.answers or () for record in records]
    row: Row = {"questions": len(records)}
    retrieves = isinstance(system, RetrieveAndRead)
    if not (isinstance(system, RetrieveAndRead) and system.reader is None):
        scores = score_answers([own.answers[0].text if own.answers else "" for own in found], golds)
        row |= {"exact_match": float(scores.exact_match.mean()), "f1": float(scores.f1.mean())}
    if retrieves:
        most = max(len(own.passages) for own in found)
        ranks = np.array(list(map(_first_hit, found, golds)))
        depths = sorted({min(k, most) for k in (1, 5, most)})
        row["recall"] = {str(k): 100 * float(np.mean(ranks < k)) for k in depths}
    return row | {
        "seconds": seconds,
        "questions_per_second": len(records) / seconds,
        "flops": sum(own.cost.flops for own in found),
        "full_flops": sum(own.cost.full_flops for own in found),
        "model_bytes": system.model_bytes,
        "index_bytes": system.index_bytes,
        "total_bytes": system.model_bytes + system.index_bytes,
        "pareto": [],
    }


def _first_hit(found: Found, gold: Sequence[str]) -> float:
    hits = (rank for rank, p in enumerate(found.passages) if contains_answer(p.text, gold))
    return next(hits, np.inf)


def table(rows: list[Row]) -> str:
    def cells(row: Row) -> dict[str, str]:
        plain = {
            heading: f"{row[key] / unit:,.{2 if heading == 'Index MB' else 1}f}"
            for heading, (key, unit) in _COLUMNS.items()
            if key in row
        }
        recall = {f"Recall@{k}": f"{share:.1f}" for k, share in row.get("recall", {}).items()}
        return {"System": row["name"], **plain, **recall, "Pareto": ", ".join(row["pareto"])}

    lines = list(map(cells, rows))
    headings = dict.fromkeys(["System", "EM", "F1", *(key for line in lines for key in line)])
    columns = {heading: [line.get(heading, "") for line in lines] for heading in headings}
    columns["Pareto"] = columns.pop("Pareto")
    return f"{tabulate(columns, 'keys', 'pipe', disable_numparse=True)}\n"


def save(rows: list[Row], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RESULTS, "".join(json.dumps(row) + "\n" for row in rows).encode())
    write_atomically(folder / "table.md", table(rows).encode())
    figure, scored = Figure((11, 5), layout="constrained"), [r for r in rows if "exact_match" in r]
    for axes, (front, (key, _, words)) in zip(figure.subplots(1, 2), _FRONTS.items(), strict=True):
        best = sorted((row[key], row["exact_match"]) for row in scored if front in row["pareto"])
        axes.plot(*np.reshape(best, (-1, 2)).T, color="0.85", linewidth=5, label="Pareto front")
        for number, row in enumerate(scored):
            marker = "osD^v"[number % 5]
            axes.plot(row[key], row["exact_match"], marker, color=f"C{number}", label=row["name"])
        axes.set(xscale="log", xlabel=words, ylabel="EM")
        axes.grid(linewidth=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(folder / "pareto.png", dpi=120)
