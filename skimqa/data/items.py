"""What question files and passage files share: the choice of format, and errors that say where."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from skimqa.data.jsonfile import JSON_SUFFIXES, json_values
from skimqa.data.layouts import ID_KEYS, with_plain_keys
from skimqa.data.tables import SHEET_SUFFIXES, parquet_rows, sheet_rows
from skimqa.data.textfile import naming, suffix_of

Placed = Iterator[tuple[str, Any]]

DATA_SUFFIXES = (*JSON_SUFFIXES, *SHEET_SUFFIXES, ".parquet")


def file_items(
    path: str, needed: str, others: Collection[str], split: Callable[[object, int], Placed]
) -> Placed:
    """A table's rows, cut down to the columns named, or what `split` finds in each JSON value."""
    columns, suffix = (needed, *others, *ID_KEYS), suffix_of(path)
    if suffix in SHEET_SUFFIXES:
        return sheet_rows(path, columns, needed)
    if suffix == ".parquet":
        return parquet_rows(path, columns)
    return (item for line, value in json_values(path) for item in split(value, line))


def numbered(rows: Iterable[object]) -> Placed:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def converted[Item](
    name: str, items: Placed, convert: Callable[[Any, str], Item], plural: str
) -> Iterator[Item]:
    """Yield `convert(item, its number)` for each item."""
    number = 0
    with naming(name):
        for number, (place, item) in enumerate(items, 1):
            with naming(place):
                result = convert(with_plain_keys(item), str(number))
            yield result
        if number == 0:
            raise ValueError(f"no {plural} in it")
