"""Low-rank updates to a model's matrices (LoRA; Hu et al., 2022), kept apart from the model.

peft would rewrite the user's model in place, and that has to stay as it is.
"""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from skimqa.engine.families import Encoder


class LowRank(nn.Module):
    def __init__(self, down: torch.Tensor, up: torch.Tensor) -> None:
        super().__init__()
        self.down, self.up = nn.Parameter(down), nn.Parameter(up)  # (rank, inputs), (outputs, rank)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """(…, inputs) to (…, outputs): what the update adds to the matrix's product."""
        return x @ self.down.T.to(x) @ self.up.T.to(x)


class Adapter:
    """Its `updates` are keyed by the paths of the model's linear modules, with "-" for "."."""

    def __init__(self, updates: Mapping[str, LowRank]) -> None:
        self.updates = nn.ModuleDict(updates)

    @classmethod
    def fresh(cls, model: nn.Module, linears: list[nn.Linear], rank: int) -> "Adapter":
        """One that changes nothing yet, for these modules of `model`."""
        updates = {}
        for path, module in model.named_modules():
            if module in linears:
                outputs, inputs = module.weight.shape
                down = torch.randn(rank, inputs) * (3 * inputs) ** -0.5
                updates[path.replace(".", "-")] = LowRank(down, torch.zeros(outputs, rank))
        return cls(updates)

    @classmethod
    def from_state(cls, state: Mapping[str, torch.Tensor]) -> "Adapter":
        def factors(key: str) -> LowRank:
            update = LowRank(*(state[f"{key}.{name}"].float() for name in ("down", "up")))
            return update.requires_grad_(False)

        return cls({key: factors(key) for key in sorted({name.split(".")[0] for name in state})})

    def state(self) -> dict[str, torch.Tensor]:
        """In half precision, which is finer than the updates need."""
        return {name: factor.half() for name, factor in self.updates.state_dict().items()}

    def of(self, model: nn.Module) -> dict[Any, Any]:
        """Each of the model's linear modules that has an update, with its `LowRank`."""
        return {model.get_submodule(k.replace("-", ".")): v for k, v in self.updates.items()}

    def merged(self, encoder: Encoder) -> Encoder:
        """A view whose matrices include the updates, for a runner to copy its weights from."""
        merged = {own: Merged(own, update) for own, update in self.of(encoder.model).items()}
        view = copy.copy(encoder)
        view.parts = [type(parts)(*(merged.get(m, m) for m in parts)) for parts in encoder.parts]
        return view

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        """Within the block, this thread's calls to the model's modules include the updates."""
        thread = threading.get_ident()

        def add(update: LowRank, _module: Any, inputs: Any, output: torch.Tensor) -> Any:
            return output + update(inputs[0]) if threading.get_ident() == thread else None

        with ExitStack() as hooks:
            for linear, update in self.of(model).items():
                hook = linear.register_forward_hook(partial(add, update), prepend=True)
                hooks.enter_context(hook)
            yield


class Merged:
    """The sum is made when it is asked for, so that only one matrix is held twice at a time."""

    def __init__(self, linear: nn.Linear, update: LowRank) -> None:
        self.linear, self.update, self.bias = linear, update, linear.bias

    @property
    def weight(self) -> torch.Tensor:
        weight = self.linear.weight.detach().float()
        return torch.addmm(weight, self.update.up.to(weight), self.update.down.to(weight))
