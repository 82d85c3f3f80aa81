"""The call forms of other libraries, on skimqa's reader. `haystack` needs its extra."""

from skimqa.integrations.call_form import Pipeline, pipeline

__all__ = ["Pipeline", "pipeline"]
