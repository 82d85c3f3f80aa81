"""Operating points: what each setting did on held-out questions. Losses are in F1 points."""

import msgspec

from skimqa.reader.familiarity import Familiarity


class PassagePoint(msgspec.Struct, frozen=True):
    """One margin of the cascade, for questions with several passages or windows."""

    margin: float
    saving: float  # full FLOPs over FLOPs spent, with about a dozen passages
    loss: float  # against reading them all in full; negative where relevance gains
    interval: tuple[float, float]  # 95%
    bound: float  # what stopping may add to the threshold's loss; see `passage_points`


class OperatingPoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """One threshold of Block-Skim, on single windows."""

    threshold: float  # 0 drops nothing, and shows what rounding alone loses
    saving: float
    loss: float
    interval: tuple[float, float]
    bound: float  # `loss` plus a margin for the size of the sample
    disagreement: float  # 100 - F1 against the full fp32 reader's own answers
    gold_loss: float | None = None  # measured on gold answers; without them `loss` is an estimate
    many: PassagePoint | None = None  # in a selected point: the margin that goes with it


class Calibration(msgspec.Struct, frozen=True):
    precision: str  # in which the points were measured
    questions: int
    points: list[OperatingPoint]
    passage_questions: int = 0
    passage_points: list[PassagePoint] = []
    familiarity: Familiarity | None = None  # the kind of text on which they were measured

    def point_within(self, max_loss: float, skim: bool = True) -> OperatingPoint | None:
        """From the most cautious setting on, the last before one that may lose over `max_loss`."""
        point = many = None
        for other in sorted(self.points, key=lambda p: p.threshold):
            if max_loss == 0 or other.bound > max_loss or (other.threshold and not skim):
                break
            point = other
        if point is None or not skim:
            return point
        for step in sorted(self.passage_points, key=lambda p: -p.margin):
            if point.loss + step.bound > max_loss:
                break
            many = step
        return msgspec.structs.replace(point, many=many)
