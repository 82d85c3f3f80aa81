"""Multiple choice in one pass (EEE-QA; Hu et al., 2024)."""

from skimqa.choice.design import Design
from skimqa.choice.reader import Choice, ChoiceReader
from skimqa.choice.training import ChoiceSettings, fit

__all__ = ["Choice", "ChoiceReader", "ChoiceSettings", "Design", "fit"]
