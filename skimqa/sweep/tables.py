"""A sweep's rows as Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Callable

from tabulate import tabulate  # type: ignore[import-untyped, unused-ignore]

from skimqa.sweep.rows import Row


def _spread(key: str, form: str) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        spread = row.get(f"{key}_spread")
        return f"{row[key]:{form}}" + ("" if spread is None else f" ± {spread:{form}}")

    return cell


def _interval(key: str) -> Callable[[Row], str]:
    return lambda row: "{:+.1f} ({:+.1f}, {:+.1f})".format(row[key], *row[f"{key}_interval"])


# A heading, the key without which a row's cell is empty, and the cell
_COLUMNS: list[tuple[str, str, Callable[[Row], str]]] = [
    ("Setting", "name", lambda row: row["name"]),
    ("Fewer FLOPs", "saving", _spread("saving", ".2f")),
    ("Against padded", "padded_saving", _spread("padded_saving", ".2f")),
    ("EM", "exact_match", _spread("exact_match", ".1f")),
    ("F1", "f1", _spread("f1", ".1f")),
    ("F1 change", "f1_change", _interval("f1_change")),
    ("F1 over random", "f1_over_random", _interval("f1_over_random")),
    ("Speed-up", "speed_up", _spread("speed_up", ".2f")),
    ("Median ms", "median_ms", _spread("median_ms", ".1f")),
    ("p95 ms", "p95_ms", _spread("p95_ms", ".1f")),
]


def table(rows: list[Row], style: str = "pipe") -> str:
    """Random dropping shows as a column of the setting that it matches."""
    shown = [row for row in rows if "matches" not in row]
    cells = {
        heading: [cell(row) if key in row else "" for row in shown]
        for heading, key, cell in _COLUMNS
        if any(key in row for row in shown)
    }
    return f"{tabulate(cells, 'keys', style, disable_numparse=True)}\n"


def csv_table(rows: list[Row]) -> str:
    """Every plain value, unrounded, with an interval as two columns."""
    flat = []
    for row in rows:
        own = {key: value for key, value in row.items() if not isinstance(value, dict | list)}
        own |= {f"dial_{name}": value for name, value in row["dials"].items()}
        for key in filter(lambda key: key.endswith("_interval"), row):
            own |= zip((f"{key}_low", f"{key}_high"), row[key], strict=True)
        flat.append(own)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for own in flat for key in own)))
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue()
