"""A JSON lines file of results that a later run can trust, and carry on.

Beside `FILE` stands its journal, `FILE.run`: a line for the settings, then one for each chunk of
questions, with checksums of the questions and of their lines. The journal is written first, so
whatever a kill leaves in `FILE` is either vouched for or the beginning of the last chunk.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from filelock import FileLock, Timeout

from skimqa.data import Record
from skimqa.measure.provenance import differences, digest
from skimqa.measure.team import ALONE, Team
from skimqa.reader.jobs import texts_of

CHUNK_QUESTIONS, CHUNK_CHARACTERS = 128, 600_000  # a Reader's batch

Work = Callable[[list[Record]], Iterable[Mapping[str, Any]]]


class _Header(msgspec.Struct):
    settings: dict[str, Any]
    about: dict[str, Any]


class _Entry(msgspec.Struct):
    questions: int
    digest: str
    size: int
    crc32: int


class Log(ExitStack):
    """A run carries on only under equal `settings`. `about` is recorded and not compared."""

    def __init__(
        self, path: Path, settings: dict[str, Any], about: dict[str, Any], overwrite: bool = False
    ) -> None:
        super().__init__()
        self.path, self.header, self.overwrite = path, _Header(settings, about), overwrite
        self.journal: BinaryIO | None = None
        self.resumed = 0  # questions that an earlier run answered

    def fill(self, records: Iterable[Record], work: Work, team: Team = ALONE) -> Iterator[int]:
        """Write the lines that `work` gives for each chunk, and yield how many questions are done.

        If a record cannot be read or answered, those before it are written and the error raised.
        """
        records = iter(records)
        faults: list[Exception] = []
        with self:
            done = self.resumed = team.lead(partial(self._open, records))
            yield done
            rest = records if team.leads else islice(records, done, None)
            for chunk, (count, lines, fault) in team.map(
                partial(_until_fault, work), _chunks(rest, faults)
            ):
                team.lead(partial(self._append, chunk[:count], lines))
                yield (done := done + count)
                if fault:
                    raise ValueError(f"record {done + 1} of the data: {fault}")
        if faults:
            raise faults[0]

    def _open(self, records: Iterator[Record]) -> int:
        """Takes from `records` those that have been answered, and gives their number."""
        if self.path.exists() and not self.path.is_file():  # a pipe has no past
            self.file = self.enter_context(self.path.open("wb"))
            return 0
        path = self.path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        journal, lock = Path(f"{path}.run"), Path(f"{path}.run.lock")
        try:
            held = FileLock(lock).acquire(blocking=False)
        except Timeout:
            raise OSError(f"Another run is writing {self.path}.") from None
        self.callback(lock.unlink, missing_ok=True)
        self.push(held)
        done, size, lines = 0, 0, [msgspec.json.encode(self.header) + b"\n"]
        if not self.overwrite and path.exists() and path.stat().st_size:
            done, size, lines = self._vouched(journal, records)
        self.file = self.enter_context(path.open("ab"))
        self.file.truncate(size)
        self.journal = self.enter_context(journal.open("ab"))
        self.journal.truncate(sum(map(len, lines)) if done else 0)
        self.journal.writelines([] if done else lines)
        return done

    def _vouched(self, journal: Path, records: Iterator[Record]) -> tuple[int, int, list[bytes]]:
        """The questions, the bytes and the journal's lines that can be kept."""
        try:
            lines = [line for line in journal.read_bytes().splitlines(True) if line[-1:] == b"\n"]
            header = msgspec.json.decode(lines[0], type=_Header)
            entries = [msgspec.json.decode(line, type=_Entry) for line in lines[1:]]
        except (FileNotFoundError, IndexError, msgspec.DecodeError):
            raise self._refusal(f"exists, with no valid {journal.name} to resume from") from None
        if changed := differences(header.settings, self.header.settings):
            raise self._refusal(f"was made with other settings ({changed})")
        done = size = 0
        with self.path.open("rb") as file:
            for number, entry in enumerate(entries, 1):
                content = file.read(entry.size)
                if len(content) < entry.size:
                    return done, size, lines[:number]
                if zlib.crc32(content) != entry.crc32:
                    raise self._refusal("has been edited")
                if digest(list(islice(records, entry.questions))) != entry.digest:
                    span = f"{done + 1} to {done + entry.questions}"
                    raise self._refusal(f"answers other questions (records {span} differ)")
                done, size = done + entry.questions, size + entry.size
            if file.read(1):
                raise self._refusal("has been edited")
        return done, size, lines

    def _refusal(self, reason: str) -> FileExistsError:
        return FileExistsError(f"{self.path} {reason}. Choose another --out, or pass --overwrite.")

    def _append(self, chunk: list[Record], lines: bytes) -> None:
        if self.journal and chunk:
            entry = _Entry(len(chunk), digest(chunk), len(lines), zlib.crc32(lines))
            self.journal.write(msgspec.json.encode(entry) + b"\n")
            self.journal.flush()
            os.fsync(self.journal.fileno())
        self.file.write(lines)
        self.file.flush()


def read_lines(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        yield from map(json.loads, file)


def _chunks(records: Iterable[Record], faults: list[Exception]) -> Iterator[list[Record]]:
    """The same chunks for any number of processes. A bad record ends them, and joins `faults`."""
    chunk, characters = [], 0
    try:
        for record in records:
            chunk.append(record)
            characters += sum(map(len, texts_of(record)))
            if len(chunk) == CHUNK_QUESTIONS or characters >= CHUNK_CHARACTERS:
                yield chunk
                chunk, characters = [], 0
    except (ValueError, OSError) as error:
        faults.append(error)
    if chunk:
        yield chunk


def _until_fault(work: Work, chunk: list[Record]) -> tuple[int, bytes, str | None]:
    """How many records were answered, their lines, and what is wrong with the next one."""

    def lines(records: list[Record]) -> bytes:
        return "".join(json.dumps(line) + "\n" for line in work(records)).encode()

    try:
        return len(chunk), lines(chunk), None
    except ValueError:
        good = b""
        for count, record in enumerate(chunk):
            try:
                good += lines([record])
            except ValueError as error:
                return count, good, str(error)
        raise  # no one record is at fault
