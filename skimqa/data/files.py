"""Questions from files and data sets."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from skimqa.data.hub import dataset_rows, one_split
from skimqa.data.items import Placed, converted, file_items, numbered
from skimqa.data.layouts import questions_in
from skimqa.data.records import Record
from skimqa.data.validation import ANSWER_KEYS, TEXT_KEYS, as_record


def read_records(
    source: str | os.PathLike[str] | Iterable[Any],
    need_text: bool = True,
    *,
    keep_text: bool = True,
) -> Iterator[Record]:
    """Yield the questions of a file, a `datasets` folder, a Hub `name:split` or a `Dataset`.

    docs/formats.md lists the layouts. A missing file is reported at once, and other faults when
    iteration reaches them: an OSError, or a ValueError that names the file, the place and the
    field. `keep_text=False` drops contexts and passages unchecked, for a caller that finds its own.
    """

    def convert(item: Any, number: str) -> Record:
        if not keep_text and isinstance(item, Record):
            item = replace(item, context=None, passages=None)
        elif not keep_text and isinstance(item, dict):
            item = {**item, **dict.fromkeys(TEXT_KEYS)}
        return as_record(item, number, need_text=need_text and keep_text)

    columns = (*TEXT_KEYS, *ANSWER_KEYS) if keep_text else ANSWER_KEYS
    return converted(*question_items(source, columns), convert, "questions")


def question_items(
    source: str | os.PathLike[str] | Iterable[Any], columns: Collection[str]
) -> tuple[str, Placed]:
    """The source's name, and its questions unchecked. A table is cut down to these `columns`."""
    if not isinstance(source, str | os.PathLike):
        rows = one_split(source) if isinstance(source, Mapping) else source
        return type(source).__name__, numbered(rows)
    name = os.fspath(source)
    if os.path.exists(name) and not os.path.isdir(name):  # A pipe is a file here.
        return name, file_items(name, "question", columns, questions_in)
    return name, numbered(dataset_rows(source))
