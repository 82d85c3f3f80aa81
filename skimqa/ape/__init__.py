"""Fusion-in-Decoder on T5 (Izacard and Grave, 2021), and its adaptive encoder (Wu et al., 2021)."""

from skimqa.ape.gated import Gated

__all__ = ["Gated"]
