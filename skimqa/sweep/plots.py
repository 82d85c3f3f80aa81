"""Accuracy against cost, with the Pareto frontier."""

from collections import defaultdict
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from skimqa.sweep.rows import Row

METRIC_NAMES = {"f1": "F1", "exact_match": "EM"}
COSTS = {
    "flops": ("saving", "Fewer FLOPs than full reading"),
    "time": ("speed_up", "Speed-up over full reading in fp32"),
}
_LINEAR_WITHIN = 5  # points; beyond them the scale is logarithmic, to make room for baselines


def frontier(rows: list[Row], metric: str, gain: str) -> list[Row]:
    """The rows that no other beats in both, from the cheapest to the most accurate."""
    best: list[Row] = []
    for row in sorted(rows, key=lambda row: (-row[gain], -row[metric])):
        if not best or row[metric] > best[-1][metric]:
            best.append(row)
    return best


def draw(axes: Any, rows: list[Row], metric: str = "f1", cost: str = "flops") -> None:
    """Draws on matplotlib `axes`. Bars are paired 95% intervals."""
    (gain, words), change = COSTS[cost], f"{metric}_change"
    rows, curves = [row for row in rows if gain in row], defaultdict(list)
    for row in sorted(rows, key=lambda row: row[gain]):
        curves[row["curve"]].append(row)
    for (name, own), marker in zip(sorted(curves.items()), cycle("osD^vP*"), strict=False):
        x, y = ([row[key] for row in own] for key in (gain, change))
        if name == "random":
            axes.plot(x, y, "x", color="0.45", markersize=4, label="random, at equal cost")
            continue
        bars = np.abs(np.array([row[f"{change}_interval"] for row in own]).T - y)
        axes.errorbar(x, y, bars, marker=marker, markersize=4, elinewidth=0.6, label=name)
    best = frontier(rows, metric, gain)
    x, y = ([row[key] for row in best] for key in (gain, change))
    axes.step(x, y, where="post", color="0.88", linewidth=5, zorder=0, label="Pareto frontier")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set(major_formatter="{x:g}×", minor_formatter=NullFormatter())
    axes.set_yscale("symlog", linthresh=_LINEAR_WITHIN)
    low, high = axes.get_ylim()
    marks = [sign * size for size in (0, 2, 5, 10, 20, 50) for sign in (-1, 1)]
    axes.set_yticks(sorted({mark for mark in marks if low <= mark <= high}))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(linewidth=0.3)
    axes.set_xlabel(words)
    axes.set_ylabel(f"{METRIC_NAMES[metric]} change")


def save_plots(rows: list[Row], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for cost in [cost for cost, (gain, _) in COSTS.items() if any(gain in row for row in rows)]:
        for metric, name in METRIC_NAMES.items():
            figure = Figure((6, 4))
            draw(axes := figure.subplots(), rows, metric, cost)
            count = rows[0]["labelled"] or rows[0]["questions"]
            axes.set_title(f"{count} questions; full reading has {rows[0][metric]:.1f} {name}")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
            for suffix in ("png", "pdf"):
                figure.savefig(folder / f"{metric}-{cost}.{suffix}", dpi=150, bbox_inches="tight")
