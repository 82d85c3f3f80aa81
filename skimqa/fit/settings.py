"""What can be chosen about a fit."""

import msgspec

from skimqa.blockskim import HeadSettings
from skimqa.blockskim.heads import head_class
from skimqa.engine import Shape
from skimqa.engine.checks import check_count

# Where heads stand, as shares of the reader's depth, and how far a block's worth reaches there.
# Early layers still need the words around an answer; late ones have already absorbed them.
_REACH_AT_DEPTH = {2 / 12: 10.0, 4 / 12: 8.0, 6 / 12: 6.0, 7 / 12: 4.0, 9 / 12: 1.5}
# A tuned reader finds the answer sooner, and needs less around it. The second number is how
# strictly a head applies the threshold.
_TUNED = {1: (4, 0.5), 2: (4, 1), 3: (4, 1.4), 4: (4, 1.5), 6: (3, 1.5), 8: (2, 1.6), 10: (0, 3)}
_TUNED_AT_DEPTH = {layer / 12: pair for layer, pair in _TUNED.items()}


class FitSettings(msgspec.Struct, frozen=True, kw_only=True):
    head: str = "hidden"  # or "attention", or the name of your own `BlockScorer`
    block_size: int | None = None  # 8 for hidden-state heads, the paper's 32 for attention heads
    layers: list[int] | None = None  # skim after these numbers of layers
    tune: bool = False  # distil the full reader into an adapter, with blocks being dropped
    joint: bool = False  # fine-tune the reader with its heads, as the paper does
    epochs: int | None = None  # 2 if joint, else as many as suit the amount of data
    held_out: int = 2000  # questions kept for calibration; never more than 30% of them
    thresholds: tuple[float, ...] = (0.004, 0.007, 0.011, 0.017, 0.026, 0.045, 0.09, 0.2)
    passages: bool = True  # also learn to choose among passages and windows
    seed: int = 0

    def __post_init__(self) -> None:
        head_class(self.head)
        if self.tune and self.joint:
            raise ValueError("Choose either tune or joint: both train the reader, in two ways.")
        check_count("held_out", self.held_out, 1)
        if self.block_size is not None:
            check_count("block_size", self.block_size, 4 if self.head == "attention" else 1)
        if self.epochs is not None:
            check_count("epochs", self.epochs, 1)
        if not all(0 < threshold <= 1 for threshold in self.thresholds):
            raise ValueError(f"thresholds must be above 0 and at most 1, not {self.thresholds}.")

    def heads_for(self, shape: Shape) -> HeadSettings:
        places = [*(_TUNED_AT_DEPTH if self.tune else _REACH_AT_DEPTH)]
        usual = {round(share * shape.depth) for share in places} - {0, shape.depth}
        layers = sorted(set(self.layers or usual))
        if not layers or layers[0] < 1 or layers[-1] >= shape.depth:
            raise ValueError(
                f"Heads stand between layers: with {shape.depth} layers, each must be from 1 to "
                f"{shape.depth - 1}, not {layers}."
            )
        shares = [layer / shape.depth for layer in layers]
        nearest = [min(places, key=lambda place: abs(place - share)) for share in shares]
        if self.head == "attention":  # as published
            reach, strictness = [0.0] * len(layers), [1.0] * len(layers)
        elif self.tune:
            reach, strictness = ([float(_TUNED_AT_DEPTH[p][i]) for p in nearest] for i in (0, 1))
        else:  # an early drop does more harm than a late one
            reach, strictness = [_REACH_AT_DEPTH[p] for p in nearest], [2 * s for s in shares]
        size = self.block_size or (32 if self.head == "attention" else 8)
        until = layers[-1] if self.tune and shares[-1] > 0.8 else None
        return HeadSettings(
            self.head,
            size,
            layers,
            reach,
            strictness,
            shape.width,
            shape.heads,
            until,
            shape.pre_norm,
        )
