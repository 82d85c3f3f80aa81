"""Tells text like a skimmer's calibration data from text in another language."""

from collections.abc import Iterable
from functools import cached_property

import msgspec
import numpy as np

from skimqa.engine.towers import Indices, Mask

_COMMON_TOKENS, _MOST_SAMPLED = 64, 4096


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
        return bool(common.mean() >= self.least_share)
