"""Views of users' models. No other package knows where a family keeps its parts."""

from skimqa.engine.families.encoder import Encoder, cannot_skim
from skimqa.engine.families.layouts import LayerParts
from skimqa.engine.families.opaque import Opaque, OpaqueRunner, view_of

__all__ = ["Encoder", "LayerParts", "Opaque", "OpaqueRunner", "cannot_skim", "view_of"]
