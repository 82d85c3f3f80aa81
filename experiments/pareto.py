"""Draws the README's figure from a finished sweep: F1 against FLOPs and against time.

python experiments/pareto.py runs/paragraphs docs/images/pareto.png
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

from skimqa.measure.log import read_lines
from skimqa.sweep.plots import COSTS, draw

if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    rows, figure = list(read_lines(folder / "results.jsonl")), Figure((9, 3.4), layout="tight")
    for axes, cost in zip(figure.subplots(1, 2), COSTS, strict=True):
        draw(axes, rows, "f1", cost)
    figure.axes[0].legend(fontsize=8)
    figure.suptitle(
        f"{rows[0]['model']}: {rows[0]['f1']:.1f} F1 on {rows[0]['questions']} questions"
    )
    figure.savefig(out, dpi=100)
