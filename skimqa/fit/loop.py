"""The one training loop: on accelerate, seeded by step, and resumable."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import broadcast
from torch import nn

from skimqa.fit.workspace import Workspace
from skimqa.reader.skimmer import write_atomically

CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Schedule:
    steps: int  # the same in every process
    batch: int
    rate: float
    decay: float
    seed: int


def train[Item](
    name: str,
    module: nn.Module,
    items: Sequence[Item],
    loss_of: Callable[[list[Item]], torch.Tensor],
    schedule: Schedule,
    space: Workspace,
) -> None:
    """Minimise `loss_of(batch)` over this process's `items` with AdamW. Leaves eval mode on."""
    accelerator, path = space.accelerator, space.folder / f"{name}.safetensors"
    weights = list(module.train().requires_grad_(True).parameters())
    optimizer = torch.optim.AdamW(weights, weight_decay=schedule.decay, fused=True)
    first = _restore(path, module, optimizer) if path.exists() else 0
    order = _order(len(items), schedule)
    saved_at = time.monotonic()
    with space.progress(name, schedule.steps, "step") as bar, torch.random.fork_rng():
        bar.update(first)
        for step in range(first, schedule.steps):
            torch.manual_seed(schedule.seed << 32 | step)
            warm_up, cool_down = (step + 1) / (schedule.steps / 20), 1 - step / schedule.steps
            optimizer.param_groups[0]["lr"] = schedule.rate * min(warm_up, cool_down)
            with torch.enable_grad():
                accelerator.backward(loss_of([items[index] for index in order[step]]))
            # The losses call parts of `module`, not its forward, so DDP's wrapper would not do.
            for weight in weights:
                if weight.grad is not None and accelerator.num_processes > 1:
                    weight.grad = accelerator.reduce(weight.grad, "mean")
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            bar.update()
            due = step + 1 == schedule.steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS
            if due and accelerator.is_main_process:
                _save(path, module, optimizer, step + 1)
                saved_at = time.monotonic()
    broadcast(list(module.buffers()))  # batch-norm statistics differ between processes
    module.eval()


def _order(count: int, schedule: Schedule) -> Any:
    """(steps, batch) indices: one shuffled epoch after another."""
    batch, random = min(count, schedule.batch), np.random.default_rng(schedule.seed)
    usable = count // batch * batch  # no batch holds an item twice
    epochs = [
        random.permutation(count)[:usable] for _ in range(schedule.steps * batch // usable + 1)
    ]
    return np.concatenate(epochs).reshape(-1, batch)


def _save(path: Path, module: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    tensors = {f"module/{name}": tensor for name, tensor in module.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    tensors["loop/step"] = torch.tensor(step)
    write_atomically(path, safetensors.torch.save({k: v.contiguous() for k, v in tensors.items()}))


def _restore(path: Path, module: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    groups: dict[str, dict[str, torch.Tensor]] = {}
    for key, tensor in safetensors.torch.load(path.read_bytes()).items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = tensor
    module.load_state_dict(groups.pop("module"))
    step = int(groups.pop("loop")["step"])
    state = {int(index): moments for index, moments in groups.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return step
