"""A T5's modules as steps of the engine, in one precision and with an adapter merged in."""

from typing import Any

import torch
import torch.nn.functional as F
from transformers.activations import get_activation

from skimqa.engine.adapter import Adapter, Merged
from skimqa.engine.operations import Operations, Step
from skimqa.engine.packed import ActivationStats


class Weights:
    """Names are paths in the model. `stats` are keyed by the first name of a `linear`."""

    def __init__(
        self,
        model: Any,
        operations: Operations,
        adapter: Adapter | None = None,
        stats: ActivationStats | None = None,
    ) -> None:
        self.model, self.config, self.operations = model, model.config, operations
        self.updates, self.stats = adapter.of(model) if adapter else {}, stats or {}

    def matrix(self, name: str) -> torch.Tensor:
        module = self.model.get_submodule(name)
        update = self.updates.get(module)
        weight: torch.Tensor = (Merged(module, update) if update else module).weight
        return weight.to(self.operations.device, torch.float32)

    def scale(self, name: str) -> float:
        """T5 does not divide attention scores by the root of the head size. The engine does."""
        return float(self.config.d_kv**0.5) if name.endswith("SelfAttention.q") else 1.0

    def linear(self, *names: str) -> Step:
        """One product for modules that share their input."""
        weight = torch.cat([self.matrix(name) * self.scale(name) for name in names])
        bias = weight.new_zeros(len(weight))
        return self.operations.linear(weight, bias, self.stats.get(names[0]))

    def norm(self, name: str) -> Step:
        weight, epsilon = self.matrix(name), self.config.layer_norm_epsilon
        return lambda x: F.rms_norm(x, weight.shape, weight, epsilon)

    def position_bias(self, stack: str, queries: int, keys: int, skipped: int = 0) -> torch.Tensor:
        """(heads, queries, keys), for queries that start at position `skipped`."""
        first = self.model.get_submodule(f"{stack}.block.0.layer.0.SelfAttention")
        bias: torch.Tensor = first.compute_bias(queries, keys, past_seen_tokens=skipped)[0]
        return bias.to(self.operations.device, torch.float32).contiguous()

    def feed_forward(self, layer: str) -> Step:
        """With its norm and its residual."""
        name, gated = f"{layer}.DenseReluDense", self.config.is_gated_act
        widen = self.linear(*([f"{name}.wi_0", f"{name}.wi_1"] if gated else [f"{name}.wi"]))
        norm, narrow = self.norm(f"{layer}.layer_norm"), self.linear(f"{name}.wo")
        # The same function as gelu_new, in one operator
        activate = get_activation(self.config.dense_act_fn.replace("gelu_new", "gelu_pytorch_tanh"))
        values = self.operations.values

        def step(x: torch.Tensor) -> torch.Tensor:
            gate, *linear = values(widen(norm(x))).chunk(2 if gated else 1, 1)
            active = activate(gate.contiguous())
            return x + values(narrow(active * linear[0] if gated else active))

        return step
