"""Token states from an encoder that has no question-answering head, computed by the engine."""

import torch
from torch import nn

from skimqa.engine import Encoder, Engine, PackedRunner, Runner, Tower
from skimqa.engine.precision import fastest_precision


def state_runner(view: Encoder, device: torch.device) -> Runner:
    """For a headless view, in the fastest precision that needs no calibration."""
    return PackedRunner(view, fastest_precision(device, allow_int8=False), device)


def states_of(runner: Runner, towers: list[Tower]) -> list[torch.Tensor]:
    """(tokens, width) for each tower, which is left unread."""
    copies = [Tower(tower.ids, tower.types, tower.context) for tower in towers]
    Engine(runner).read(copies)
    return [tower.output for tower in copies if tower.output is not None]


def weight_bytes(model: nn.Module) -> int:
    return sum(weight.nbytes for weight in model.parameters())
