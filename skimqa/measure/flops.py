"""Where the FLOPs go, by the engine's ledger and by fvcore.

A FLOP is half a multiply-accumulate in a matrix product or a convolution.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skimqa.data import Record
from skimqa.engine import Encoder, Pack, Runner, Shape, StockRunner, Tower
from skimqa.reader import Reader, Result
from skimqa.reader.jobs import Job
from skimqa.reader.reader import as_records
from skimqa.reader.reading import Reading


@dataclass(frozen=True)
class Breakdown:
    embedding: int  # a projection, in the families that have one
    layers: list[int]
    heads: int  # whatever decides what is read: policies, has-answer heads, the prior, a ranker
    decoder: int  # for an extractive reader, the span head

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
    def of(cls, towers: Iterable[Tower], shape: Shape, total: int) -> "Breakdown":
        """Splits the ledger's `total` for these towers."""
        embedding, layers, decoder = 0, [0] * shape.depth, 0
        for tower in towers:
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


def itemised(reading: Reading, job: Job, allow_no_answer: bool = False) -> tuple[Result, Breakdown]:
    """The result of a job that has been read, with its cost by the ledger."""
    first = job.windows
    result = reading.result(job, 1, allow_no_answer)
    towers = {*first, *job.windows}  # too few answers make it read again
    return result, Breakdown.of(towers, reading.runner.shape, result.cost.flops)


def audit_flops(
    reader: Reader, items: Iterable[Mapping[str, Any] | Record], max_loss: float | None = None
) -> Audit:
    """Reads `items` as `reader` would, but on the model's own modules, and counts both ways."""
    from skimqa.measure.tracing import traced_flops

    if reader.encoder.device.type != reader.device.type:
        raise ValueError(f"Move the model to {reader.device} first: its own modules are counted.")
    reading = reader.reading(reader.setting(max_loss))
    stock = reading.runner if reader.runner == "stock" else _stock_twin(reader, reading)
    layers = [str(index) for index in range(stock.shape.depth)]
    ledgers: list[Breakdown] = []

    def read(job: Job, within: Any) -> None:
        watched = replace(reading, runner=_Apart(stock, within))
        watched.read([job])
        ledgers.append(itemised(watched, job)[1])

    counted = nothing = Breakdown.nothing(len(layers))
    for job in reader.jobs.each(as_records(items)):
        with reader.inference():
            parts = traced_flops(partial(read, job), ["embedding", *layers, "decoder"])
        known = Breakdown(parts["embedding"], [parts[n] for n in layers], 0, parts["decoder"])
        counted += replace(known, heads=parts[""] - known.total)
    return Audit(sum(ledgers, nothing), counted)


def _stock_twin(reader: Reader, reading: Reading) -> Runner:
    """The packed runner's work in modules that can be traced: an adapter is merged into a copy."""
    if not (adapter := reader.dial.adapter(reading.setting)):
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

    def embed(self, towers: list[Tower]) -> Any:
        return self.within["embedding"](partial(self.runner.embed, towers))

    def layer(self, pack: Pack, with_attention: bool) -> None:
        self.within[str(pack.height)](partial(self.runner.layer, pack, with_attention))

    def finish(self, pack: Pack) -> Any:
        return self.within["decoder"](partial(self.runner.finish, pack))
