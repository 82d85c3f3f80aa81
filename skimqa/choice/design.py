"""The choices that make one multiple-choice reader differ from another."""

from typing import Literal

import msgspec


class Design(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    encoding: Literal["blind", "nA1P", "nAnP", "1AnP"] = "blind"
    pooling: Literal["first", "max", "mean", "attentive", "layerwise"] = "max"
    gate: bool = True  # pooled candidates attend to each other before they are scored
    apart: float = 0.5  # blind only: the share of layers that read each text on its own
    interaction: bool = False  # a knowledge graph and the top layers exchange states

    def __post_init__(self) -> None:
        if not 0 <= self.apart <= 1:
            raise ValueError(f"apart is a share of the layers, from 0 to 1, not {self.apart}.")


STOCK = Design(encoding="1AnP", pooling="first", gate=False)
