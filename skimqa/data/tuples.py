"""The tuples of a knowledge graph, from a file."""

import csv
import os
from collections.abc import Iterator
from typing import Any

from skimqa.data import fields, limits
from skimqa.data.items import Placed, converted, file_items
from skimqa.data.jsonfile import JSON_SUFFIXES, placed_items
from skimqa.data.tables import has_column, sheet_rows
from skimqa.data.textfile import Lines, opened, suffix_of

Fact = tuple[str, str, str]  # relation, head, tail
_KEYS = ("relation", "head", "tail", "weight")


def read_tuples(source: str | os.PathLike[str]) -> Iterator[Fact]:
    """Yield the tuples whose weight, if they have one, is above 0: the others are false."""
    path = os.fspath(source)
    if suffix_of(path) in (*JSON_SUFFIXES, ".parquet"):
        items = file_items(path, "relation", _KEYS, placed_items)
    else:
        items = sheet_rows(path, _KEYS, "relation") if has_column(path, "relation") else _rows(path)
    return filter(None, converted(path, items, _fact, "tuples"))


def _rows(path: str) -> Placed:
    with opened(path) as file:
        lines = Lines(file, limits.RECORD)
        for line in filter(lambda line: line.strip(",; \t\r\n"), lines):
            delimiter = "\t" if "\t" in line else max(",;", key=line.count)
            try:
                cells = next(csv.reader([line], delimiter=delimiter))
            except csv.Error as error:
                raise ValueError(f"line {lines.number}: {error}") from None
            yield f"line {lines.number}", {k: v for k, v in zip(_KEYS, cells, strict=False) if v}


def _fact(item: Any, _number: str) -> Fact | None:
    item = fields.mapping(item, "a tuple")
    relation, head, tail = (fields.label(item.get(key), key).strip() for key in _KEYS[:3])
    holds = item.get("weight") is None or fields.finite(item["weight"], "weight") > 0
    return (relation, head, tail) if holds else None
