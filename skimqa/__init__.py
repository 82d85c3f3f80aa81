"""Makes Hugging Face question-answering readers faster by dropping irrelevant text mid-forward."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skimqa.engine import Pack, Policy
    from skimqa.integrations import pipeline
    from skimqa.reader import Answer, Cost, MultiPassage, Ranker, Reader, Result, Skimmer, skimming

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Cost",
    "MultiPassage",
    "Pack",
    "Policy",
    "Ranker",
    "Reader",
    "Result",
    "Skimmer",
    "pipeline",
    "skimming",
]

DEFAULT_MODEL = "deepset/roberta-base-squad2"
DEFAULT_MAX_LOSS = 1.0


def __getattr__(name: str) -> Any:
    # Late, so that `skimqa --help` and the data readers do not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'skimqa' has no attribute {name!r}")
    home = {"Pack": "engine", "Policy": "engine", "pipeline": "integrations"}.get(name, "reader")
    return getattr(import_module(f"skimqa.{home}"), name)
