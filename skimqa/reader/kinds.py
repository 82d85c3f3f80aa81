"""The parts of a `Reader` that depend on how its model gives an answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from skimqa.ape.model import T5
from skimqa.ape.runner import fusion_runner
from skimqa.engine import Encoder, PackedRunner, Runner
from skimqa.engine.adapter import Adapter
from skimqa.engine.families import view_of
from skimqa.engine.families.encoder import unwrapped
from skimqa.engine.packed import ActivationStats
from skimqa.reader.dial import Dial
from skimqa.reader.fusion import FusionJobs, FusionReading
from skimqa.reader.fusion_dial import FusionDial
from skimqa.reader.jobs import JobMaker
from skimqa.reader.reading import Reading


class Kind(NamedTuple):
    view: Callable[[Any], Encoder]
    jobs: type[JobMaker]
    dial: type[Dial]
    reading: type[Reading]
    packed: Callable[[Encoder, str, torch.device, ActivationStats | None, Adapter | None], Runner]
    runners: tuple[str, ...]


def _packed(
    view: Encoder,
    precision: str,
    device: torch.device,
    stats: ActivationStats | None,
    adapter: Adapter | None,
) -> Runner:
    return PackedRunner(adapter.merged(view) if adapter else view, precision, device, stats)


EXTRACTIVE = Kind(view_of, JobMaker, Dial, Reading, _packed, ("packed", "stock"))
GENERATIVE = Kind(T5, FusionJobs, FusionDial, FusionReading, fusion_runner, ("packed",))


def kind_of(model: Any) -> Kind:
    own = unwrapped(model)
    return (
        GENERATIVE
        if own.config.model_type == "t5" and not hasattr(own, "qa_outputs")
        else EXTRACTIVE
    )
