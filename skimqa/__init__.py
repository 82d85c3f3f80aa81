"""Makes Hugging Face question-answering readers faster by dropping irrelevant text mid-forward."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skimqa.choice import ChoiceReader
    from skimqa.engine import Pack, Policy
    from skimqa.integrations import pipeline
    from skimqa.reader import Answer, Cost, MultiPassage, Ranker, Reader, Result, Skimmer, skimming

__version__ = "0.2.0"
__all__ = [
    "Answer",
    "ChoiceReader",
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
_HOMES = {
    "ChoiceReader": "choice",
    "Pack": "engine",
    "Policy": "engine",
    "pipeline": "integrations",
}


def __getattr__(name: str) -> Any:
    # Late, so that `skimqa --help` and the data readers do not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'skimqa' has no attribute {name!r}")
    return getattr(import_module(f"skimqa.{_HOMES.get(name, 'reader')}"), name)
