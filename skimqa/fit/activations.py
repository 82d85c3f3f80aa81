"""Measures what each matrix of a reader takes in, for int8's per-channel scales."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from skimqa.data import Record
from skimqa.engine import Engine, StockRunner
from skimqa.engine.packed import ActivationStats, stats_key
from skimqa.reader import Reader

QUESTIONS = 48


class Moments:
    """Running sums of each input channel, by the key of its matrix."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}

    def note(self, key: str, inputs: torch.Tensor) -> None:
        x = inputs.double()  # (tokens, channels)
        sums = torch.stack([x.sum(0), x.square().sum(0), torch.full_like(x[0], len(x))])
        self.sums[key] = self.sums.get(key, 0) + sums

    def stats(self) -> ActivationStats:
        stats = {}
        for key, (total, squares, count) in self.sums.items():
            mean = total / count
            spread = (squares / count - mean.square()).clamp(min=0).sqrt()
            stats[key] = torch.stack([mean, spread]).float().cpu()
        return stats


def measure_activations(reader: Reader, records: list[Record]) -> ActivationStats:
    moments = Moments()

    def note(index: int, part: str, _module: Any, inputs: tuple[torch.Tensor]) -> None:
        if window.height == index:  # ALBERT calls one module at every height
            moments.note(stats_key(index, part), inputs[0][0])  # a lone window has no padding

    engine = Engine(StockRunner(reader.encoder))
    with ExitStack() as hooks, torch.no_grad():
        for index, parts in enumerate(reader.encoder.parts):
            for part in ("query", "mix", "up", "down"):
                hook = partial(note, index, part)
                hooks.enter_context(getattr(parts, part).register_forward_pre_hook(hook))
        for job in reader.jobs.each(records[:QUESTIONS]):
            window = reader.jobs.windows(job)[0]
            engine.read([window])
    return moments.stats()
