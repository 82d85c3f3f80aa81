"""Lets settings share work: a layer is computed once for each input that it is given.

Every setting still runs the reader's own code, so its answers and its ledger are its true ones.
"""

import copy
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from skimqa.engine import Pack, Runner
from skimqa.engine.towers import share_out
from skimqa.reader import Ranker, Reader
from skimqa.reader.dial import Setting
from skimqa.reader.kinds import GENERATIVE
from skimqa.reader.reading import Reading

_MOST_BYTES = 2 << 30  # later outputs are not kept


class Shared:
    """What has been computed for a few questions."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.size = reader, 0
        self.outputs: dict[Hashable, tuple[torch.Tensor, ...]] = {}
        self._rankers: dict[Ranker, Ranker] = {}

    def reading(self, setting: Setting) -> Reading:
        if (ranking := setting.multi_passage) and ranking.ranker:
            ranking = replace(ranking, ranker=self._ranker(ranking.ranker))
            setting = replace(setting, multi_passage=ranking)
        reading = self.reader.reading(setting)
        return replace(reading, runner=_Remembering(reading.runner, self._weights(setting), self))

    def decoding(self, setting: Setting) -> Hashable:
        """Equal for settings that can decode in one batch, which saves a T5 most of the time."""
        return self._weights(setting) if self.reader.kind is GENERATIVE else id(setting)

    def _weights(self, setting: Setting) -> Hashable:
        return setting.precision, self.reader.dial.adapter(setting)

    def _ranker(self, ranker: Ranker) -> Ranker:
        if ranker not in self._rankers:
            twin: Any = copy.copy(ranker)
            score = cache(lambda question, *texts: ranker.score(question, list(texts)))
            twin.score = lambda question, texts: score(question, *texts)
            self._rankers[ranker] = twin
        return self._rankers[ranker]


class _Remembering:
    def __init__(self, runner: Runner, weights: Hashable, shared: Shared) -> None:
        self.runner, self.weights, self.shared = runner, weights, shared
        self.pack_tokens = 4 * runner.pack_tokens  # so that what is new still fills a pack

    def __getattr__(self, name: str) -> Any:
        return getattr(self.runner, name)

    def layer(self, pack: Pack, with_attention: bool) -> None:
        # An input is known by the sums of its rows too, since a policy may have changed them.
        sums = np.split(pack.hidden.sum(1, dtype=torch.float32).cpu().numpy(), pack.bounds[1:-1])
        step, shared = (self.weights, pack.height, with_attention), self.shared
        keys = {
            tower: (step, tower.ids.tobytes(), tower.positions.tobytes(), own.tobytes())
            for tower, own in zip(pack.towers, sums, strict=True)
        }
        inputs = dict(zip(pack.towers, pack.hidden.split(pack.lengths), strict=True))
        found = {tower: shared.outputs[key] for tower, key in keys.items() if key in shared.outputs}
        for group in share_out([t for t in pack.towers if t not in found], self.runner.pack_tokens):
            new = Pack(group, torch.cat([inputs[tower] for tower in group]))
            self.runner.layer(new, with_attention)
            tensors = (new.hidden, *(new.queries_keys or ()))
            rows = zip(*(tensor.split(new.lengths) for tensor in tensors), strict=True)
            found.update(zip(group, rows, strict=True))
            if shared.size < _MOST_BYTES:
                shared.outputs.update((keys[tower], found[tower]) for tower in group)
                shared.size += sum(tensor.nbytes for tensor in tensors)
        columns = zip(*(found[tower] for tower in pack.towers), strict=True)
        pack.hidden, *attention = map(torch.cat, columns)
        if attention:
            pack.queries_keys = attention[0], attention[1]
