"""Where the FLOPs go, by the engine's ledger and by fvcore.

A FLOP is half a multiply-accumulate in a matrix product or a convolution.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from skimqa.ape.runner import FusionRunner
from skimqa.ape.weights import Weights
from skimqa.data import Record
from skimqa.engine import Encoder, Pack, Runner, Shape, StockRunner, Tower
from skimqa.engine.adapter import Adapter
from skimqa.engine.operations import Operations
from skimqa.reader import Reader, Result
from skimqa.reader.jobs import Job
from skimqa.reader.kinds import GENERATIVE
from skimqa.reader.reader import as_records
from skimqa.reader.reading import Reading


@dataclass(frozen=True)
class Breakdown:
    embedding: int  # a projection, in the families that have one
    layers: list[int]
    heads: int  # whatever decides what is read: policies, has-answer heads, the prior, a ranker
    decoder: int  # the span head, or T5's decoder

    @property
    def backbone(self) -> int:
        return self.embedding + sum(self.layers)

    @property
    def total(self) -> int:
        return self.backbone + self.heads + self.decoder

    def __add__(self, other: "Breakdown") -> "Breakdown":
        return Breakdown(
            self.embedding + other.embedding,
            np.add(self.layers, other.layers).tolist(),
            self.heads + other.heads,
            self.decoder + other.decoder,
        )

    @classmethod
    def nothing(cls, depth: int) -> "Breakdown":
        return cls(0, [0] * depth, 0, 0)

    @classmethod
    def of(cls, towers: Iterable[Tower], shape: Shape, total: int, other: int) -> "Breakdown":
        """Splits the ledger's `total`. `other` was spent before the towers; the rest, after."""
        embedding, layers, decoder = 0, [0] * shape.depth, total - other
        for tower in towers:
            decoder -= tower.flops
            embedding += shape.embedding_flops(len(tower.ids)) if tower.height else 0
            for index, positions in enumerate(tower.history):
                layers[index] += shape.layer_flops(len(positions))
            if tower.height == shape.depth:
                decoder += shape.span_head_flops(len(tower.positions))
        return cls(embedding, layers, total - embedding - sum(layers) - decoder, decoder)


class Audit(NamedTuple):
    ledger: Breakdown
    counted: Breakdown  # by fvcore


def count_flops(function: Callable[..., object], *args: Any, **kwargs: Any) -> int:
    """The FLOPs that torch runs in `function(*args, **kwargs)`, for any module or function."""
    from skimqa.measure.tracing import traced_flops

    return traced_flops(lambda _: function(*args, **kwargs))[""]


def itemised(
    reading: Reading, jobs: list[Job], allow_no_answer: bool = False
) -> list[tuple[Result, Breakdown]]:
    """The results of jobs that have been read, with their costs by the ledger."""
    firsts, shape = [job.windows for job in jobs], reading.runner.shape  # it may read again
    results = reading.results(jobs, 1, allow_no_answer)
    return [
        (result, Breakdown.of({*first, *job.windows}, shape, result.cost.flops, job.other_flops))
        for job, first, result in zip(jobs, firsts, results, strict=True)
    ]


def audit_flops(
    reader: Reader, items: Iterable[Mapping[str, Any] | Record], max_loss: float | None = None
) -> Audit:
    """Reads `items` as `reader` would, but in plain torch, and counts both ways."""
    from skimqa.measure.tracing import traced_flops

    if reader.encoder.device.type != reader.device.type:
        raise ValueError(f"Move the model to {reader.device} first: its own modules are counted.")
    layers = [str(index) for index in range(reader.encoder.shape.depth)]
    ledgers: list[Breakdown] = []

    def read(reading: Reading, job: Job, within: Any) -> None:
        watched = replace(reading, runner=_Apart(reading.runner, within))
        watched.read([job])
        ledgers.append(itemised(watched, [job])[0][1])

    counted = nothing = Breakdown.nothing(len(layers))
    jobs = list(reader.jobs.each(as_records(items)))
    groups = reader.dial.suited(reader.setting(max_loss), jobs, allow_no_answer=False)
    readings = ((_traceable(reader, reader.reading(setting)), some) for setting, some in groups)
    for work in (partial(read, reading, job) for reading, some in readings for job in some):
        with reader.inference():
            parts = traced_flops(work, ["embedding", *layers, "decoder"])
        known = Breakdown(parts["embedding"], [parts[n] for n in layers], 0, parts["decoder"])
        counted += replace(known, heads=parts[""] - known.total)
    return Audit(sum(ledgers, nothing), counted)


def _traceable(reader: Reader, reading: Reading) -> Reading:
    if reader.runner == "stock":
        return reading
    return replace(reading, runner=_plain_twin(reader, reader.dial.adapter(reading.setting)))


@torch.no_grad()
def _plain_twin(reader: Reader, adapter: Adapter | None) -> Runner:
    """The packed runner's work without its kernels. An adapter is merged into a copy."""
    if reader.kind is GENERATIVE:
        weights = Weights(reader.encoder.model, Operations(torch.float32, reader.device), adapter)
        return FusionRunner(weights, 2 * reader.encoder.max_tokens)
    if not adapter:
        return StockRunner(reader.encoder)
    model = copy.deepcopy(reader.encoder.model)
    for linear, update in adapter.of(model).items():
        linear.weight.data += (update.up @ update.down).detach().to(linear.weight)
    return StockRunner(Encoder(model))


class _Apart:
    """A runner that names each stage to the counter, and takes towers singly: so, unpadded."""

    pack_tokens = 1

    def __init__(self, runner: Runner, within: Mapping[str, Callable[..., Any]]) -> None:
        self.runner, self.shape, self.within = runner, runner.shape, within
        if isinstance(runner, FusionRunner):
            self.decoder = copy.copy(runner.decoder)
            for step in ("states", "logits"):
                setattr(self.decoder, step, partial(self._decode, getattr(runner.decoder, step)))

    def embed(self, towers: list[Tower]) -> Any:
        return self.within["embedding"](partial(self.runner.embed, towers))

    def layer(self, pack: Pack, with_attention: bool) -> None:
        self.within[str(pack.height)](partial(self.runner.layer, pack, with_attention))

    def finish(self, pack: Pack) -> Any:
        return self._decode(self.runner.finish, pack)

    def _decode(self, step: Callable[..., Any], *arguments: Any) -> Any:
        return self.within["decoder"](partial(step, *arguments))
