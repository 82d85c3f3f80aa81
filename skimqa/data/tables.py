"""The rows of CSV, TSV and Parquet files, each with its place for error messages."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from skimqa.data import limits
from skimqa.data.cells import cell_value
from skimqa.data.extras import optional
from skimqa.data.layouts import key_of
from skimqa.data.textfile import Lines, naming, opened

SHEET_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 20  # lines
_PARQUET_BATCH = 64  # rows


def has_column(path: str, name: str) -> bool:
    """Whether the first line names it: further down, the word could be data."""
    with naming(path), opened(path) as file:
        return _header(Lines(file, limits.RECORD), name, 1) is not None


def sheet_rows(path: str, columns: Collection[str], needed: str) -> Iterator[tuple[str, Any]]:
    """Yield the filled cells of these `columns`. The header is the first row to name `needed`."""
    with opened(path) as file:
        lines = Lines(file, limits.RECORD)
        if not (found := _header(lines, needed, _HEADER_WITHIN)):
            raise ValueError(f"none of the first {_HEADER_WITHIN} lines names a {needed} column")
        header, dialect = found
        keys = [key_of(name) for name in header]
        if twice := [key for key in columns if keys.count(key) > 1]:
            raise ValueError(f"line {lines.number}: two columns are named {twice[0]}")
        place = f"line {lines.number + 1}"
        try:
            for cells in csv.reader(lines, strict=True, **dialect):
                filled = [(i, cell) for i, cell in enumerate(cells) if cell.strip()]
                if filled and cells != header:  # Concatenated files repeat their header.
                    with naming(place):
                        row = _row(filled, keys, columns, dialect["delimiter"])
                    yield place, row
                place = f"line {lines.number + 1}"
        except csv.Error as error:
            raise ValueError(f"{place}: a quoted cell is malformed or cut off: {error}") from None


def _header(lines: Lines, needed: str, within: int) -> tuple[list[str], dict[str, Any]] | None:
    """The header's cells and its dialect. Titles and Excel's `sep=` line may stand above it."""
    # The module's one limit is shared by the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD))
    for line in islice(filter(str.strip, lines), within):
        for delimiter in _DELIMITERS:
            spaced = f"{delimiter} " in line  # as people type it
            dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": spaced}
            header = next(csv.reader([line], **dialect))
            if needed in map(key_of, header):
                return header, dialect
    return None


def _row(
    filled: list[tuple[int, str]], keys: list[str], columns: Collection[str], delimiter: str
) -> dict[str, Any]:
    last, _ = filled[-1]
    if last >= len(keys) or not any(keys[last:]):
        raise ValueError(
            f"cell {last + 1} has no header; put a cell that holds {delimiter!r} in double quotes"
        )
    return {keys[i]: cell_value(cell, keys[i]) for i, cell in filled if keys[i] in columns}


def parquet_rows(path: str, columns: Collection[str]) -> Iterator[tuple[str, Any]]:
    arrow, parquet = (optional(m, "parquet", "Parquet") for m in ("pyarrow", "pyarrow.parquet"))
    number = 0
    with opened(path) as file:
        try:
            # Arrow's own threads would need the interpreter to read, and hang it when it exits.
            table = parquet.ParquetFile(file, pre_buffer=False)
            wanted = [name for name in table.schema_arrow.names if key_of(name) in columns]
            batches = table.iter_batches(_PARQUET_BATCH, columns=wanted or None, use_threads=False)
            for number, row in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
                yield f"row {number}", row
        except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
            where = f"after row {number}: " if number else ""
            cause = " ".join(str(error).split())
            raise ValueError(f"{where}not readable as Parquet: {cause}") from None
