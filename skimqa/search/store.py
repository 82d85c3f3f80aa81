"""An index's passages, by number. Every kind of index keeps them in the same way."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skimqa.data import CorpusPassage
from skimqa.search.folder import damaged

_STEM, _KEYS = "passages", [field.name for field in fields(CorpusPassage)]
LINES = f"{_STEM}.jsonl"
_ERRORS = "surrogateescape"  # A file's name need not be valid UTF-8.


class PassageStore(Sequence[CorpusPassage]):
    """JSON lines, and a table of each line's start, end and CRC-32, so one can be read alone."""

    def __init__(self, lines: NDArray[np.uint8], table: NDArray[np.int64], name: str = "") -> None:
        self.lines, self.table, self.name = lines, table, name

    @classmethod
    def build(cls, passages: Iterable[CorpusPassage]) -> Self:
        lines, table = bytearray(), []
        for passage in passages:
            given = {key: value for key in _KEYS if (value := getattr(passage, key)) is not None}
            line = f"{json.dumps(given, ensure_ascii=False)}\n".encode(errors=_ERRORS)
            table.append((len(lines), len(lines) + len(line), zlib.crc32(line)))
            lines += line
        return cls(np.frombuffer(lines, np.uint8), np.array(table, np.int64))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, number: int) -> CorpusPassage:  # type: ignore[override]
        start, end, checksum = self.table[number]
        line = self.lines[start:end].tobytes()
        if zlib.crc32(line) != checksum:
            raise damaged(self.name, f"line {number + 1} of {LINES} has changed")
        return CorpusPassage(**json.loads(line.decode(errors=_ERRORS)))

    def save(self, folder: Path, stem: str = _STEM) -> None:
        (folder / f"{stem}.jsonl").write_bytes(self.lines.data)
        np.save(folder / f"{stem}.npy", self.table, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path, stem: str = _STEM) -> Self:
        table = np.load(folder / f"{stem}.npy", mmap_mode="r", allow_pickle=False)
        return cls(np.memmap(folder / f"{stem}.jsonl", np.uint8, "r"), table, str(folder.parent))
