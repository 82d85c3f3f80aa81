"""Text, HTML and PDF documents from files, folders and standard input."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from skimqa.data import limits
from skimqa.data.pdf import pdf_text
from skimqa.data.textfile import decoded, naming, opened, read_at_most, suffix_of

_TEXT, _HTML = (".txt", ".md", ".markdown", ".rst"), (".html", ".htm", ".xhtml")
_SUFFIXES = (*_TEXT, *_HTML, ".pdf")


@dataclass(frozen=True, slots=True)
class Document:
    """A file's text, with any line end as `\\n`. `name` is its path, or `<stdin>`.

    A PDF's pages have a form feed between them.
    """

    name: str
    text: str
    kind: Literal["text", "html", "pdf"] = "text"


def read_documents(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
) -> Iterator[Document]:
    """Yield each named file, the documents under each folder, and standard input for "-"."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    for path in paths:
        name = os.fspath(path)
        if name == "-":
            with naming("<stdin>"):
                yield _document("<stdin>", read_at_most(sys.stdin.buffer, limits.DOCUMENT))
        elif os.path.isdir(name):
            yield from _folder(name)
        else:
            yield _file(name)


def _folder(name: str) -> Iterator[Document]:
    document = None
    for path in map(str, _listed(Path(name))):
        try:
            document = _file(path)
        except (ValueError, ImportError) as error:
            if suffix_of(path) in _TEXT:
                raise
            # A scan or a locked PDF cannot be mended by saving it again, and should not stop all.
            warnings.warn(f"skipped {path}: {str(error).removeprefix(f'{path}: ')}", stacklevel=2)
        else:
            yield document
    if document is None:
        raise ValueError(f"{name}: no readable documents ({', '.join(_SUFFIXES)}) in this folder")


def _listed(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():  # A link can lead back to its own parent.
            yield from _listed(path)
        elif suffix_of(path) in _SUFFIXES and path.is_file():
            yield path


def _file(name: str) -> Document:
    with naming(name), opened(name) as file:
        return _document(name, read_at_most(file, limits.DOCUMENT))


def _document(name: str, data: bytes) -> Document:
    if data.startswith(b"%PDF-") or suffix_of(name) == ".pdf":
        return Document(name, pdf_text(data), "pdf")
    if suffix_of(name) in _HTML:
        from skimqa.data.webpage import html_text  # Few runs need lxml.

        return Document(name, html_text(data), "html")
    return Document(name, decoded(data))
