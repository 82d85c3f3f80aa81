"""The default scheduler: best first, until no unfinished tower is likely to change the answer.

Each tower has a belief: the log-odds, up to a constant, that it is the one to answer from. It
starts as the prior, takes in a has-answer head at each checkpoint, and ends with the reader's own
logits. One regression fits all heights, so beliefs are comparable. That makes opening, halting and
stopping the same decision, with one dial.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skimqa.adaptive.model import AdaptiveModel
from skimqa.adaptive.skyline import Scheduler, Skyline
from skimqa.engine.towers import Floats, Indices

_SLACK = 0.5  # towers this close to the leader grow beside it, which fills packs
_MOST_GROWING, _MOST_WAITING = 32, 256  # these bound the memory of a very long input
_MANY_TOWERS, _LOGIT_UNIT = 20, 5.0
# The most span logits that a unit of the prior and of doubt may outweigh. Fitting finds more, since
# its distractors are off the subject. Where all passages are on it, that much overrules the reader.
_MOST_RELEVANCE = (1.0, 0.5)


def checkpoints(depth: int) -> list[int]:
    """The heights at which towers are compared. Block-Skim leaves little to save after the last."""
    return sorted({round(sixths * depth / 6) for sixths in range(5)} - {depth} | {depth})


def belief_features(prior: Floats, evidence: Floats, span: Floats, null: Floats) -> Floats:
    """(…, BELIEF_FEATURES). A head that is sure of an answer adds nothing; doubt takes away."""
    doubt = -np.logaddexp(0, -evidence)
    return np.stack([prior, doubt, span / _LOGIT_UNIT, null / _LOGIT_UNIT, np.ones_like(prior)], -1)


@dataclass
class Cascade(Scheduler):
    """Reads on while a tower's belief per unit of cost is within `margin` of the best answer's.

    Every window that is read can raise a false alarm, so among many, full reading is easier to
    match. There the margin narrows with the log of their number, by `haste` at most.
    """

    margin: float
    haste: float = 1.0
    uses_prior = True
    fewest_towers = 2  # one tower leaves nothing to choose, and there is no budget to keep

    def judged_heights(self, depth: int) -> frozenset[int]:
        return frozenset({*checkpoints(depth), depth - 1} - {0, depth})

    def plan(self, skyline: Skyline, model: AdaptiveModel | None) -> Iterator[Indices]:
        assert model is not None
        weights, stops = model.beliefs.cpu().numpy(), np.array(checkpoints(skyline.depth))
        cheapness = -np.log(model.remaining.cpu().numpy())
        narrowing = np.log(len(skyline.prior) / _MANY_TOWERS).clip(0, self.haste)
        margin, heights = self.margin - narrowing + np.log(skyline.wanted), skyline.heights
        beliefs = np.zeros_like(skyline.prior)
        changed, best = np.arange(len(beliefs)), -np.inf
        while True:
            state = (skyline.prior, skyline.evidence, skyline.span, skyline.null)
            features = belief_features(*(column[changed] for column in state))
            beliefs[changed] = (features * weights[heights[changed]]).sum(1)
            complete = heights[changed] == skyline.depth
            best = float(beliefs[changed].max(initial=best, where=complete))
            priorities = beliefs + cheapness[heights]
            skyline.open &= priorities > best - margin  # `best` only rises, so this is for good
            waiting = np.flatnonzero(skyline.open & (heights > 0))
            skyline.open[_best(waiting, priorities)[_MOST_WAITING:]] = False
            if not skyline.open.any():
                return
            leading = skyline.open & (priorities >= priorities[skyline.open].max() - _SLACK)
            changed = _best(np.flatnonzero(leading), priorities)[:_MOST_GROWING]
            goals = stops[np.searchsorted(stops, heights[changed], side="right")]
            while len(short := changed[(heights[changed] < goals) & skyline.open[changed]]):
                yield short

    def relevance(self, skyline: Skyline, model: AdaptiveModel | None) -> Floats:
        """The prior and the last head, in the units of span logits."""
        assert model is not None
        weights = model.beliefs[-1].cpu().numpy()
        features = belief_features(skyline.prior, skyline.evidence, skyline.span, skyline.null)
        fitted = weights[:2] * (_LOGIT_UNIT / weights[2])
        return np.asarray(features[:, :2] @ np.minimum(fitted, _MOST_RELEVANCE, dtype=np.float32))


def _best(towers: Indices, priorities: Floats) -> Indices:
    return towers[np.argsort(-priorities[towers], kind="stable")]
