"""Optional packages, imported when they are first needed."""

from importlib import import_module
from types import ModuleType


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package} ({error}). Install skimqa with its `{extra}` extra, "
            f"or run `pip install {package}`."
        ) from error
