"""JSON values from a file, with errors that name the line."""

import re
from collections.abc import Iterator

import msgspec

from skimqa.data import limits
from skimqa.data.textfile import Lines, opened, suffix_of

_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *_LINES_SUFFIXES)


def json_values(path: str) -> Iterator[tuple[int, object]]:
    """Yield each value with its first line: many for JSON lines, one for a JSON document."""
    with opened(path) as file:
        by_line = suffix_of(path) in _LINES_SUFFIXES
        lines, first = Lines(file, limits.RECORD if by_line else limits.JSON_DOCUMENT), True
        for text in lines:
            if not text or text.isspace():
                continue
            if first and not text.lstrip().startswith(("{", "[", '"')):
                raise ValueError(
                    f"line {lines.number}: not JSON, and the file's name does not end in .csv, "
                    ".tsv or .parquet"
                )
            try:
                try:
                    value = msgspec.json.decode(text)
                except msgspec.DecodeError as error:
                    if not (first and "truncated" in str(error)):
                        raise
                    # The first line opens a value without closing it: an indented document.
                    text += lines.rest()
                    value = msgspec.json.decode(text)
            except msgspec.DecodeError as error:
                raise ValueError(_locate(error, text, lines.number)) from None
            except RecursionError:
                raise ValueError(f"line {lines.number}: JSON is nested too deeply") from None
            first, lines.most = False, limits.RECORD
            yield lines.number, value


def placed_items(value: object, line: int) -> Iterator[tuple[str, object]]:
    """Yield an array's items, or else the value, each with its place for error messages."""
    if isinstance(value, list):
        prefix = f"line {line}, " if line > 1 else ""
        for number, item in enumerate(value, 1):
            yield f"{prefix}record {number}", item
    else:
        yield f"line {line}", value


def _locate(error: msgspec.DecodeError, text: str, first_line: int) -> str:
    """Turn msgspec's byte offset into a line and column, which an editor can go to."""
    message = str(error)
    if "truncated" in message:
        last_line = first_line + text.rstrip().count("\n")
        return f"line {last_line}: JSON is malformed: it ends in the middle of a value"
    found = re.search(r" \(byte (\d+)\)$", message)
    if found is None:
        return f"line {first_line}: JSON is malformed: {message}"
    before = text.encode()[: int(found[1])].decode(errors="ignore")
    line, column = first_line + before.count("\n"), len(before) - before.rfind("\n")
    origin = f", in the value that starts on line {first_line}" if line > first_line else ""
    near = text[len(before) : len(before) + 20].strip()
    return f"line {line}, column {column}: {message[: found.start()]} at {near!r}{origin}"
