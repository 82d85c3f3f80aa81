"""Users' own classes, known by name once the user has imported them. Nothing is loaded here."""

import hashlib
import inspect
import secrets
from pathlib import Path
from typing import Any


def own_classes(base: type[Any]) -> dict[str, Any]:
    """The subclasses defined outside skimqa. A class that was defined again replaces the old."""
    found = {}
    for kind in base.__subclasses__():
        if kind.__module__.partition(".")[0] != "skimqa":
            found[kind.__name__] = kind
        found |= own_classes(kind)
    return found


def source_digest(kind: type) -> str:
    """Changes with the class's file. With no file, as in a notebook, it is never the same twice."""
    try:
        return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()[:16]
    except (OSError, TypeError):
        return secrets.token_hex(8)
