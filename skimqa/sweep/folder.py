"""A sweep's folder: whose it is, and the reports in it."""

import json
import shutil
from pathlib import Path
from typing import Any

from skimqa.measure.provenance import differences
from skimqa.reader.skimmer import write_atomically
from skimqa.sweep.rows import Row
from skimqa.sweep.tables import csv_table, table

MANIFEST = "sweep.json"
_FILES = ("results.jsonl", "table.md", "table.csv", "table.tex")
_FOLDERS = ("predictions", "times", "plots")  # fitted skimmers have a guard of their own


def claim(out: Path, settings: dict[str, Any], about: dict[str, Any], overwrite: bool) -> None:
    """Raise unless `out` is free or holds this very sweep. Only a sweep's own files are removed."""
    ours = [out / name for name in (*_FILES, *_FOLDERS) if (out / name).exists()]
    if (out / MANIFEST).exists():
        if not overwrite:
            check_same(out / MANIFEST, settings, "Choose another --out, or pass --overwrite.")
            return
        for path in ours:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif ours:
        raise FileExistsError(f"{ours[0]} exists and is not from a sweep. Choose another --out.")
    write_json(out / MANIFEST, {"settings": settings, **about})


def check_same(path: Path, settings: dict[str, Any], advice: str) -> None:
    try:
        changed = differences(json.loads(path.read_bytes())["settings"], settings)
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is damaged. {advice}") from None
    if changed:
        raise FileExistsError(f"{path} was made with other settings ({changed}). {advice}")


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, f"{json.dumps(value, indent=1)}\n".encode())


def write_tables(out: Path, rows: list[Row]) -> None:
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    texts = lines, table(rows), csv_table(rows), table(rows, "latex_booktabs")
    for name, text in zip(_FILES, texts, strict=True):
        write_atomically(out / name, text.encode())
