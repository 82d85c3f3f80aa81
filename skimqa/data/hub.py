"""Data sets of the `datasets` library: on the Hub, or in a folder."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from skimqa.data.extras import optional
from skimqa.data.items import DATA_SUFFIXES
from skimqa.data.textfile import suffix_of

_WITH_SPLIT = re.compile(r"(.{2,}?)(?::([\w.-]+))?:([\w.-]+)")  # Two letters rule out a drive.
_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SAVED_MARKS = ("state.json", "dataset_dict.json")


def dataset_rows(source: str | os.PathLike[str]) -> Iterator[object]:
    """The rows of `folder` or `name[:config]:split`, where `source` is no file.

    Only a string with a split that names no local folder reaches the Hub, so a mistyped path is
    neither waited for nor sent anywhere.
    """
    given = os.fspath(source)
    parts = None if os.path.isdir(given) else _WITH_SPLIT.fullmatch(given)
    name, config, split = parts.groups() if parts else (given, None, None)
    if os.path.isdir(name):
        saved = any(os.path.isfile(os.path.join(name, mark)) for mark in _SAVED_MARKS)
        if not (saved or split):
            message = "A folder, and not one saved by `datasets`: name a file, or FOLDER:SPLIT"
            raise IsADirectoryError(errno.EISDIR, message, given)
        return _rows(name, config, split, saved)
    on_hub = isinstance(source, str) and _could_be_on_hub(name) and _is_no_file_name(given)
    if not (on_hub and split):
        message = os.strerror(errno.ENOENT)
        if on_hub and not suffix_of(name):
            message += f" (a Hub data set needs a split, as in {name}:validation)"
        raise FileNotFoundError(errno.ENOENT, message, given)
    return _rows(name, config, split, saved=False)


def one_split(splits: Mapping[str, Any], split: str | None = None) -> Any:
    """The named split of a `DatasetDict`, or its only one."""
    names = [split] if split else list(splits)
    if len(names) != 1 or names[0] not in splits:
        raise ValueError(f"choose one of the splits: {', '.join(map(str, splits))}")
    return splits[names[0]]


def _could_be_on_hub(name: str) -> bool:
    local = os.path.isdir(os.path.dirname(name))
    return bool(_HUB_NAME.fullmatch(name)) and _is_no_file_name(name) and not local


def _is_no_file_name(name: str) -> bool:
    return suffix_of(name) not in (*DATA_SUFFIXES, ".txt")


def _rows(name: str, config: str | None, split: str | None, saved: bool) -> Iterator[object]:
    datasets = optional("datasets", "datasets", f"Reading the data set {name}")
    try:
        if not saved:
            # An absolute path, or a folder named `json` would be taken for that loader.
            path = os.path.abspath(name) if os.path.isdir(name) else name
            yield from datasets.load_dataset(path, config, split=split, streaming=True)
            return
        rows = datasets.load_from_disk(os.path.abspath(name))
        if config or (split and not isinstance(rows, Mapping)):
            raise ValueError("a saved folder has no configs, and a saved Dataset has no splits")
        yield from one_split(rows, split) if isinstance(rows, Mapping) else rows
    except Exception as error:  # The HTTP client, Arrow and `datasets` each have their own kinds.
        cause = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, ValueError):
            raise ValueError(cause) from error
        raise OSError(f"{name}: cannot read this data set: {cause}") from error
