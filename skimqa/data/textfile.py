"""The bytes and the lines of a plain or gzipped file."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from skimqa.data.fields import SURROGATE

_BLOCK = 1 << 20
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"


def suffix_of(path: str | os.PathLike[str]) -> str:
    """`.json` for `dev.JSON.gz`."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where a ValueError arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        start = file.peek(4)
        if start.startswith(_ZIP):
            raise ValueError("a zip archive or an Office file; save it as UTF-8 text or CSV")
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if start[:2] == _GZIP else file
        except EOFError:
            raise ValueError("the gzip data is cut off") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"bad gzip data: {error}") from None


def read_at_most(file: IO[bytes], most: int) -> bytes:
    data = io.BytesIO()
    while block := file.read(_BLOCK):
        if data.tell() + len(block) > most:
            raise ValueError(f"over the limit of {most:,} bytes; split the file")
        data.write(block)
    return data.getvalue()


def decoded(data: bytes) -> str:
    """The text, with any line end as `\\n`."""
    text = _text_stream(io.BytesIO(data), newline=None).read()
    return checked(text)


class Lines:
    """A file's lines, with their ends, each of at most `most` characters."""

    def __init__(self, file: IO[bytes], most: int) -> None:
        self._stream = _text_stream(file, newline="")
        self.most, self.number = most, 0

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        try:
            line = self._stream.readline(self.most + 1)
        except EOFError:
            raise ValueError(f"line {self.number + 1}: the gzip data is cut off") from None
        if not line:
            raise StopIteration
        self.number += 1
        if len(line) > self.most:
            raise ValueError(f"line {self.number}: over the limit of {self.most:,} characters")
        return checked(line, self.number)

    def rest(self) -> str:
        """All that follows, as part of the value that the current line starts."""
        blocks, length = [], 0
        while block := self._stream.read(_BLOCK):
            blocks.append(block)
            length += len(block)
            if length > self.most:
                raise ValueError(
                    f"line {self.number}: the value that starts here is cut off, or over the "
                    f"limit of {self.most:,} characters"
                )
        return checked("".join(blocks), self.number + 1)


def _text_stream(file: IO[bytes], newline: str | None) -> io.TextIOWrapper:
    # Bad bytes become surrogates, so that they are reported at their own line, not a buffer early.
    return io.TextIOWrapper(file, "utf-8", "surrogateescape", newline)


def checked(text: str, first_line: int = 1) -> str:
    if not text.isascii() and (found := SURROGATE.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise ValueError(f"line {line}: not UTF-8 text; save it as plain UTF-8")
    if "\0" in text:
        line = first_line + text.count("\n", 0, text.index("\0"))
        raise ValueError(f"line {line}: binary data (a NUL); save it as plain UTF-8 text")
    return text.removeprefix("\ufeff")  # on any line, since files get concatenated
