"""The methods that a sweep knows by name. Each has one dial, and changes a `Setting`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec

from skimqa import DEFAULT_MAX_LOSS
from skimqa.adaptive import Cascade, FixedDepth, Greedy, Learned, Scheduler, TopK, TowerBuilder
from skimqa.ape import Gated
from skimqa.blockskim import BlockSkim
from skimqa.engine import Policy
from skimqa.engine.naming import own_classes, source_digest
from skimqa.reader import MultiPassage, Ranker, Reader, Skimmer
from skimqa.reader.dial import Setting
from skimqa.sweep.config import SweepConfig, check_names


@dataclass
class Bench:
    """What methods are built from."""

    reader: Reader
    config: SweepConfig

    @property
    def skimmer(self) -> Skimmer:
        if self.reader.skimmer is None:
            raise ValueError("block-skim needs a skimmer: pass --skim or --fit-data.")
        return self.reader.skimmer

    @cached_property
    def ranker(self) -> Ranker:
        if not self.config.ranker:
            raise ValueError("The method ranker needs a cross-encoder: pass --ranker.")
        return Ranker.from_pretrained(self.config.ranker, str(self.reader.device))

    def layers(self, *towers: float) -> list[int]:
        return [max(1, round(count * self.reader.encoder.shape.depth)) for count in towers]

    def budgets(self) -> list[int]:
        return self.config.budgets or self.layers(1.5, 2, 3, 5)

    def thresholds(self) -> list[float]:
        points = self.skimmer.description.calibration.points
        return self.config.thresholds or [point.threshold for point in points if point.threshold]


class Method(NamedTuple):
    dial: str
    values: Callable[[Bench], Sequence[Any]]  # when the user gives none; None leaves the dial out
    apply: Callable[[Bench, Setting, Any], Setting]
    code: str = ""  # a digest, for a user's own class


def _default(bench: Bench, setting: Setting, max_loss: float) -> Setting:
    chosen = replace(bench.reader.setting(max_loss), least_flops=0)  # alike on every device
    return replace(chosen, precision=setting.precision) if bench.config.precisions else chosen


def _block_skim(bench: Bench, setting: Setting, threshold: float) -> Setting:
    return replace(setting, policy=BlockSkim(bench.skimmer.heads, threshold))


def _ranked(bench: Bench, setting: Setting, keep: int) -> Setting:
    ranking = MultiPassage(window_words=None, ranker=bench.ranker, keep=keep)
    return replace(setting, multi_passage=ranking)


def _built(kind: Any, dial: str, _: Bench, setting: Setting, value: Any) -> Setting:
    keywords = {} if value is None else {dial: value}
    try:
        inspect.signature(kind).bind(**keywords)
    except TypeError as error:
        name = kind.__name__
        raise ValueError(f"{name}: {error}. {name}=1,2 sweeps its first parameter.") from None
    slot = "policy" if issubclass(kind, Policy) else "scheduler"
    return replace(setting, **{slot: kind(**keywords)})


def _of(kind: type, values: Callable[[Bench], Sequence[Any]] | None = None) -> Method:
    """A policy or scheduler class, whose first parameter is its dial."""
    dial = next(iter(inspect.signature(kind).parameters), "")

    def by_name(bench: Bench) -> Sequence[Any]:
        lists: dict[str, Any] = {"budget": bench.budgets(), "threshold": bench.config.thresholds}
        return lists.get(dial) or [None]

    return Method(dial, values or by_name, partial(_built, kind, dial))


_BUILT_IN = {
    "full": Method("", lambda _: [None], lambda _bench, setting, _value: setting),
    "default": Method("max_loss", lambda _: [DEFAULT_MAX_LOSS], _default),
    "block-skim": Method("threshold", Bench.thresholds, _block_skim),
    "cascade": _of(Cascade, lambda _: [0, 1, 2, 3, 5]),
    "greedy": _of(Greedy),
    "learned": _of(Learned),
    "gated": _of(Gated),
    "tower-builder": _of(TowerBuilder, lambda _: [0.8, 0.95, 0.99]),
    "fixed-depth": _of(FixedDepth, lambda bench: bench.layers(1 / 2, 2 / 3, 5 / 6)),
    "top-k": _of(TopK, lambda _: [1, 2, 3, 5]),
    "ranker": Method("keep", lambda _: [1, 2, 3, 5], _ranked),
}


def parse(words: str) -> dict[str, Method]:
    """The methods that `NAME[=VALUE,…][+NAME…]` combines."""
    own = own_classes(Policy) | own_classes(Scheduler)
    parts = {}
    for part in words.split("+"):
        name, given, listed = (piece.strip() for piece in part.partition("="))
        check_names([name], [*_BUILT_IN, *own], "method")
        method = _BUILT_IN.get(name) or _of(own[name])._replace(code=source_digest(own[name]))
        if given:
            try:
                values = msgspec.convert(listed.split(","), list[int | float], strict=False)
            except msgspec.ValidationError:
                raise ValueError(f"{part}: expected numbers, as in {name}=1,2.") from None
            if not method.dial:
                raise ValueError(f"{part}: {name} takes no value.")
            method = method._replace(values=partial(lambda own, _: own, values))
        parts[name] = method
    return parts
