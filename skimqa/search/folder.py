"""A saved index: a manifest that names one subfolder of files.

A save fills a new subfolder and then renames the manifest into place. That one step is atomic,
which swapping two folders is not, and nothing but our own subfolders ever has to be deleted.
"""

import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock

FORMAT_VERSION = 2  # Version 1 is the same, but that no passage has a page.
MANIFEST = "skimqa-index.json"
_LOCK = "skimqa-index.lock"
_PARTS = r"^skimqa-[0-9a-f]{16}\Z"


class _Version(msgspec.Struct):
    format_version: int


class _File(msgspec.Struct):
    size: int
    crc32: int


class Manifest(_Version):
    kind: str
    parts: Annotated[str, msgspec.Meta(pattern=_PARTS)]
    files: dict[str, _File]


def damaged(folder: str | Path, fault: str) -> ValueError:
    return ValueError(f"The index in {folder} is damaged: {fault}. Build it again.")


def check_target(folder: Path, overwrite: bool) -> None:
    """Raise unless an index may be saved in this folder."""
    if (folder / MANIFEST).is_file():
        if not overwrite:
            raise FileExistsError(
                f"{folder} already holds an index. Choose another folder, or pass --overwrite "
                "(overwrite=True in Python)."
            )
    elif folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise FileExistsError(f"{folder} exists and is not an index. Choose a new or empty folder.")


def save(folder: Path, kind: str, write: Callable[[Path], None], overwrite: bool) -> None:
    """Have `write` fill a subfolder, and make that the index."""
    check_target(folder, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):  # Or one save could delete another's subfolder as stale.
        check_target(folder, overwrite)
        _replace_parts(folder, kind, write)


def _replace_parts(folder: Path, kind: str, write: Callable[[Path], None]) -> None:
    stale = list(filter(_is_parts, folder.iterdir()))
    parts = folder / f"skimqa-{secrets.token_hex(8)}"
    parts.mkdir()
    try:
        write(parts)
        files = {p.name: _File(p.stat().st_size, _crc32(p)) for p in sorted(parts.iterdir())}
        manifest = msgspec.json.encode(Manifest(FORMAT_VERSION, kind, parts.name, files))
        (parts / MANIFEST).write_bytes(msgspec.json.format(manifest))
        for path in (*parts.iterdir(), parts, folder):
            _sync(path)  # Or a power cut could keep the rename and lose the data.
    except BaseException:
        shutil.rmtree(parts, ignore_errors=True)
        raise
    os.replace(parts / MANIFEST, folder / MANIFEST)
    _sync(folder)
    for old in stale:  # Windows cannot delete a mapped file; the next save tries again.
        shutil.rmtree(old, ignore_errors=True)


def manifest_of(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"No index in {folder}. `skimqa index` builds one.")
    text = (folder / MANIFEST).read_bytes()
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if not 1 <= version <= FORMAT_VERSION:
            raise ValueError(
                f"The index in {folder} has format_version {version}, and this skimqa reads "
                f"1 to {FORMAT_VERSION}. Upgrade skimqa, or build the index again."
            )
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(folder, f"{MANIFEST}: {error}") from None


def verified(folder: Path, size_only: Collection[str]) -> Manifest:
    """Read the manifest and check the files against it, without reading those in `size_only`."""
    manifest = manifest_of(folder)
    for name, file in manifest.files.items():
        path = folder / manifest.parts / name
        if not path.is_file():
            raise damaged(folder, f"{name} is missing")
        if path.stat().st_size != file.size or (
            name not in size_only and _crc32(path) != file.crc32
        ):
            raise damaged(folder, f"{name} has changed")
    return manifest


def _is_parts(path: Path) -> bool:
    return re.match(_PARTS, path.name) is not None


def _is_ours(path: Path) -> bool:
    return path.name == _LOCK or _is_parts(path)


def _sync(path: Path) -> None:
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Windows and some network drives cannot sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
