"""SkylineBuilder's schedulers and their baselines, under a budget that counts finishing layers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from skimqa.adaptive.model import AdaptiveModel
from skimqa.adaptive.priority import Priority
from skimqa.adaptive.skyline import Scheduler, Skyline
from skimqa.engine.checks import check_count
from skimqa.engine.towers import Floats, Indices


@dataclass(kw_only=True)
class Budgeted(Scheduler):
    """Grows what `choose` asks for while the budget lasts; then the tallest towers answer.

    Those are completed first (LastLayer), or with `any_layer` answer from where they stand.
    """

    budget: int | None = None
    outputs: int = 1  # how many of the tallest towers answer, beside any that are complete
    any_layer: bool = False

    def choose(self, skyline: Skyline, model: AdaptiveModel | None) -> Indices:
        """The open towers to grow next, best first. None of them ends the search."""
        raise NotImplementedError

    def check(self, depth: int) -> None:
        check_count("outputs", self.outputs, 1)
        if self.budget is not None:
            check_count("budget", self.budget, 1)
            if not self.any_layer and self.budget < self.outputs * depth:
                raise ValueError(
                    f"A budget of {self.budget} layers cannot complete {self.outputs} of this "
                    f"reader's {depth}-layer towers. Raise it, or pass any_layer=True."
                )

    def plan(self, skyline: Skyline, model: AdaptiveModel | None) -> Iterator[Indices]:
        while len(chosen := self._affordable(skyline, self.choose(skyline, model))):
            yield chosen
        finalists = skyline.tallest(0 if self.any_layer else self.outputs)
        while len(finalists := finalists[skyline.open[finalists]]):
            yield finalists

    def needs_model(self, depth: int) -> bool:
        return self.any_layer or super().needs_model(depth)

    def early_answers(self, skyline: Skyline) -> Indices:
        towers = skyline.tallest(self.outputs if self.any_layer else 0)
        return towers[(skyline.heights[towers] > 0) & (skyline.heights[towers] < skyline.depth)]

    def _affordable(self, skyline: Skyline, wanted: Indices) -> Indices:
        if self.budget is None:
            return wanted
        heights, chosen = skyline.heights.copy(), []
        finalists = 0 if self.any_layer else self.outputs
        for tower in wanted:
            heights[tower] += 1
            finishing = (skyline.depth - np.sort(heights)[::-1][:finalists]).sum()
            if heights.sum() + finishing <= self.budget:
                chosen.append(tower)
            else:
                heights[tower] -= 1
        return np.array(chosen, np.int64)


@dataclass
class TopK(Budgeted):
    """Reads the first `k` towers completely, and no others."""

    k: int

    def check(self, depth: int) -> None:
        check_count("k", self.k, 1)
        super().check(depth)

    def choose(self, skyline: Skyline, model: AdaptiveModel | None) -> Indices:
        count = self.k if self.budget is None else min(self.k, self.budget // skyline.depth or 1)
        return np.flatnonzero(skyline.open[:count])

    def judged_heights(self, depth: int) -> frozenset[int]:
        return frozenset()


@dataclass
class FixedDepth(Budgeted):
    """Reads every tower to one height, where all of them answer."""

    layers: int

    def __post_init__(self) -> None:
        self.any_layer, self.outputs = True, np.iinfo(np.int32).max

    def check(self, depth: int) -> None:
        check_count("layers", self.layers, 1)
        super().check(depth)

    def choose(self, skyline: Skyline, model: AdaptiveModel | None) -> Indices:
        return np.flatnonzero(skyline.open & (skyline.heights < self.layers))

    def judged_heights(self, depth: int) -> frozenset[int]:
        return frozenset()


@dataclass
class TowerBuilder(Budgeted):
    """Each tower grows on its own until the answer is absent with probability `confidence`."""

    confidence: float

    def check(self, depth: int) -> None:
        check_confidence(self.confidence)
        super().check(depth)

    def choose(self, skyline: Skyline, model: AdaptiveModel | None) -> Indices:
        hopeful = (skyline.heights == 0) | still_hopeful(skyline.evidence, self.confidence)
        towers = np.flatnonzero(skyline.open & hopeful)
        return towers[np.argsort(-skyline.evidence[towers], kind="stable")]


class Greedy(Budgeted):
    """Always grows the `per_round` towers most likely to hold the answer."""

    def __init__(
        self, budget: int, *, outputs: int = 1, any_layer: bool = False, per_round: int = 1
    ) -> None:
        super().__init__(budget=budget, outputs=outputs, any_layer=any_layer)
        check_count("per_round", per_round, 1)
        self.per_round = per_round

    def priorities(self, skyline: Skyline, model: AdaptiveModel | None) -> Floats:
        unstarted = 0.5 / np.arange(1, len(skyline.heights) + 1, dtype=np.float32)
        return np.where(skyline.heights > 0, probability(skyline.evidence), unstarted)

    def choose(self, skyline: Skyline, model: AdaptiveModel | None) -> Indices:
        order = np.argsort(-self.priorities(skyline, model), kind="stable")
        return order[skyline.open[order]][: self.per_round]


class Learned(Greedy):
    """Greedy, with priorities that REINFORCE has learnt from height, rank and probability."""

    def priority(self, model: AdaptiveModel) -> Priority:
        return model.priority

    def priorities(self, skyline: Skyline, model: AdaptiveModel | None) -> Floats:
        assert model is not None
        priority = self.priority(model)
        device = priority.weight.device
        state = (skyline.heights, np.arange(len(skyline.heights)), probability(skyline.evidence))
        with torch.no_grad():
            values = priority(*(torch.from_numpy(column).to(device) for column in state))
        return np.asarray(values.cpu())


def probability(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def still_hopeful(evidence: Floats, confidence: float) -> np.ndarray:
    return np.asarray(probability(-evidence) < confidence) | (confidence == 1)


def check_confidence(confidence: float) -> None:
    if not 0 < confidence <= 1:
        raise ValueError(f"confidence must be above 0 and at most 1, not {confidence!r}.")
