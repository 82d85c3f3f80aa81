"""Random dropping at another method's cost: what any learned method has to beat."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from skimqa.adaptive import AdaptiveModel, Scheduler, Skyline
from skimqa.blockskim import BlockSkim
from skimqa.engine import Pack, Policy, Tower
from skimqa.engine.towers import Indices, Mask


class RandomBlocks(Policy):
    """Keeps as many tokens at each layer as another policy kept in the `towers` that it read.

    Which blocks stay depends on the window and `seed` alone. A window that is not among `towers`
    keeps their average share. Name that policy as `like`, for its block size and its adapter.
    """

    def __init__(self, towers: Iterable[Tower], like: Policy | None = None, seed: int = 0) -> None:
        self.block_size = like.heads.settings.block_size if isinstance(like, BlockSkim) else 8
        self.adapter, self.seed = like.adapter if like else None, seed
        towers = list(towers)
        if not towers:
            raise ValueError("RandomBlocks needs the towers that another policy has read.")
        depth = max(tower.height for tower in towers)
        self.known = {tower.ids.tobytes(): _shares(tower, depth) for tower in towers}
        self.usual: NDArray[np.float64] = np.stack(list(self.known.values())).mean(0)

    def keep(self, pack: Pack) -> Mask:
        return np.concatenate([self._stays(tower)[tower.positions] for tower in pack.towers])

    def _stays(self, tower: Tower) -> Mask:
        key, stays = tower.ids.tobytes(), np.zeros(len(tower.ids), bool)
        context, question = _sides(tower)
        chance = np.random.default_rng([self.seed, zlib.crc32(key)])
        luck = chance.random(len(context))[np.arange(len(context)) // self.block_size]
        shares = self.known.get(key, self.usual)[tower.height]
        orders = context[np.argsort(luck, kind="stable")], question
        for order, share in zip(orders, shares, strict=True):
            stays[order[: round(share * len(order))]] = True
        return stays


def _sides(tower: Tower) -> tuple[Indices, Indices]:
    """The positions of the context, and of all else."""
    context = np.asarray(tower.context)
    return context, np.delete(np.arange(len(tower.ids)), context)


def _shares(tower: Tower, depth: int) -> NDArray[np.float64]:
    """(depth + 1, 2) how much of each side is still there at each height."""
    read = tower.depths() > np.arange(depth + 1)[:, None]
    return np.stack([read[:, side].mean(1) for side in _sides(tower)], 1)


@dataclass
class RandomTowers(Scheduler):
    """Reads a random `share` of a question's towers completely: on average, and at least one."""

    share: float
    seed: int = 0
    _chance: np.random.Generator = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.share <= 1:
            raise ValueError(f"share must be from 0 to 1, not {self.share!r}.")
        self._chance = np.random.default_rng(self.seed)

    def judged_heights(self, depth: int) -> frozenset[int]:
        return frozenset()

    def plan(self, skyline: Skyline, model: AdaptiveModel | None) -> Iterator[Indices]:
        towers = self._chance.permutation(len(skyline.heights))
        chosen = towers[: max(1, int(self.share * len(towers) + self._chance.random()))]
        while len(chosen := chosen[skyline.open[chosen]]):
            yield chosen
