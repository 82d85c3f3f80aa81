"""Tells text like a skimmer's calibration data from text in another language."""

from collections.abc import Iterable
from functools import cached_property

import msgspec
import numpy as np

from skimqa.engine import Pack, Policy
from skimqa.engine.towers import Indices, Mask

_COMMON_TOKENS, _MOST_SAMPLED = 64, 4096
_BENEFIT_OF_DOUBT = 2  # tokens; a few words say little about their language


class Familiarity(msgspec.Struct, frozen=True, dict=True):
    """A language's commonest tokens make up much the same share of a text on any subject."""

    common_tokens: list[int]
    least_share: float  # half of what is usual

    @classmethod
    def of(cls, texts: list[Indices]) -> "Familiarity":
        spread = np.bincount(np.concatenate([np.unique(ids) for ids in texts]))
        common = np.sort(np.argsort(-spread, kind="stable")[:_COMMON_TOKENS])
        shares = [np.isin(ids, common).mean() for ids in texts]
        # Where the data mixes languages, the rarer ones were calibrated too.
        least = min(np.median(shares) / 2, np.quantile(shares, 0.01))
        return cls(common.tolist(), round(float(least), 3))

    @cached_property
    def _is_common(self) -> Mask:
        """By token id; the last entry stands for all higher ones."""
        return np.bincount(self.common_tokens, minlength=max(self.common_tokens) + 2) > 0

    def knows(self, texts: Iterable[Indices]) -> bool:
        samples = [ids[:: len(ids) // _MOST_SAMPLED + 1] for ids in texts]
        if not samples:
            return True
        common = self._is_common.take(np.concatenate(samples), mode="clip")
        return bool(common.sum() + _BENEFIT_OF_DOUBT >= self.least_share * len(common))


class WhereFamiliar(Policy):
    """`policy` for towers of familiar text. The others keep every token."""

    def __init__(self, policy: Policy, familiarity: Familiarity) -> None:
        self.policy, self.familiarity, self.adapter = policy, familiarity, policy.adapter

    def wants_attention(self, height: int) -> bool:
        return self.policy.wants_attention(height)

    def keep(self, pack: Pack) -> Mask | None:
        if (keep := self.policy.keep(pack)) is None:
            return None
        known = np.array([self.familiarity.knows([t.ids[t.context]]) for t in pack.towers])
        return np.asarray(keep | ~known[pack.owners])
