"""Applies a policy inside the model's own forward pass."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from skimqa.engine.families import Encoder
from skimqa.engine.policy import Policy, after_layer
from skimqa.engine.stock import hidden_of, watching_attention
from skimqa.engine.towers import Indices, Pack, Tower

DROPPED_LOGIT = -1e4  # far below any real logit, and finite in fp16

_hooked_models: WeakSet[Any] = WeakSet()


@dataclass
class Trace:
    """What the hooks did. Costs add up over the block; `towers` are the last call's rows."""

    flops: int = 0
    full_flops: int = 0
    towers: list[Tower] = field(default_factory=list)


@contextmanager
def skimming(model: Any, policy: Policy) -> Iterator[Trace]:
    """Skim in every call that this thread makes to `model` within the block."""
    encoder = Encoder(model)
    if encoder.model in _hooked_models:
        raise ValueError("This model is already inside a skimming block.")
    hooks, thread = _Hooks(encoder, policy), threading.get_ident()

    def ours(hook: Callable[..., Any]) -> Callable[..., Any]:
        return lambda _module, *rest: hook(*rest) if threading.get_ident() == thread else None

    with ExitStack() as stack:
        _hooked_models.add(encoder.model)
        stack.callback(_hooked_models.discard, encoder.model)
        hold = stack.enter_context
        hold(
            encoder.model.base_model.register_forward_pre_hook(ours(hooks.start), with_kwargs=True)
        )
        for layer in dict.fromkeys(encoder.layers):  # ALBERT calls one layer again and again
            hold(layer.register_forward_pre_hook(ours(hooks.before), with_kwargs=True))
        ends = [encoder.convolution or encoder.layers[0], *encoder.layers[1:]]
        for end in dict.fromkeys(ends):
            hold(end.register_forward_hook(ours(hooks.after)))
        if encoder.convolution:
            hold(encoder.convolution.register_forward_pre_hook(ours(hooks.before_convolution)))
        hold(hooks.watch)
        hold(encoder.span_head.register_forward_hook(ours(hooks.bar_dropped)))
        yield hooks.trace


class _Hooks:
    """Layers see only the live tokens, padded afresh; the last one's output is spread out again."""

    def __init__(self, encoder: Encoder, policy: Policy) -> None:
        self.encoder, self.policy, self.trace = encoder, policy, Trace()
        self.signature = inspect.signature(encoder.model.base_model.forward)
        self.watch = ExitStack()  # holds the hooks on the attention of the layer that is running
        self.seen: list[torch.Tensor] = []

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        model = self.encoder.model
        if model.training and model.is_gradient_checkpointing:
            raise ValueError("skimming() cannot be combined with gradient checkpointing.")
        inputs = self.signature.bind(*args, **kwargs).arguments
        ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
        if ids is None or (mask is not None and mask.shape != ids.shape):
            raise ValueError("skimming() needs input_ids, and an attention_mask of the same shape.")
        rows = ids.cpu().numpy().astype(np.int64)
        real = np.ones(rows.shape, bool) if mask is None else mask.cpu().numpy() != 0
        self.batch_shape, self.calls = rows.shape, 0
        self.trace.towers = [_tower(row[used]) for row, used in zip(rows, real, strict=True)]
        # Where each tower's tokens stand in the flattened batch.
        self.places = {
            tower: row * rows.shape[1] + np.flatnonzero(real[row])
            for row, tower in enumerate(self.trace.towers)
        }

    def _live_places(self, towers: list[Tower], device: torch.device) -> torch.Tensor:
        places = [self.places[tower][tower.positions] for tower in towers]
        return torch.from_numpy(np.concatenate([np.empty(0, np.int64), *places])).to(device)

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        hidden, encoder, index = args[0], self.encoder, self.calls
        if index == 0:
            towers = self.trace.towers
            self.pack = Pack(towers, hidden.flatten(0, 1)[self._live_places(towers, hidden.device)])
            self.pack.charge(map(encoder.shape.embedding_flops, self.pack.lengths))
        pack = self.pack
        if not pack.towers:  # the model's loop cannot be stopped, nor take an empty batch
            nothing = np.zeros(1, np.int64)
            pack = Pack([Tower(nothing, nothing, range(0))], hidden[0, :1])
        elif self.policy.wants_attention(index + 1):
            watching = watching_attention(encoder.parts[index], encoder.shape.heads)
            self.seen = self.watch.enter_context(watching)
        mask, keywords = encoder.layer_arguments(index, pack)
        others = {name: value for name, value in kwargs.items() if name != "attention_mask"}
        return (pack.padded(pack.hidden), mask, *args[2:]), others | keywords

    def before_convolution(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.pack.padded(self.pack.hidden), args[1], self.pack.slots.long()

    def after(self, _args: Any, output: Any) -> Any:
        pack, shape, seen = self.pack, self.encoder.shape, self.seen
        self.calls, self.seen = self.calls + 1, []
        self.watch.close()
        if pack.towers:
            pack.hidden = pack.unpadded(hidden_of(output))
            pack.queries_keys = (pack.unpadded(seen[0]), pack.unpadded(seen[1])) if seen else None
            self.pack = pack = after_layer(pack, self.policy, shape)
        if self.calls < shape.depth:
            return output
        pack.charge(map(shape.span_head_flops, pack.lengths))
        self.trace.flops += sum(tower.flops for tower in self.trace.towers)
        self.trace.full_flops += sum(shape.full_flops(len(t.ids)) for t in self.trace.towers)
        spread = pack.hidden.new_zeros(*self.batch_shape, shape.width)
        places = self._live_places(pack.towers, spread.device)
        spread = spread.flatten(0, 1).index_copy(0, places, pack.hidden).view_as(spread)
        return (spread, *output[1:]) if isinstance(output, tuple) else spread

    def bar_dropped(self, _args: Any, logits: torch.Tensor) -> torch.Tensor:
        live = torch.zeros(logits.shape[:2].numel(), 1, dtype=torch.bool, device=logits.device)
        live[self._live_places(self.pack.towers, logits.device)] = True
        return logits.masked_fill(~live.view(*logits.shape[:2], 1), DROPPED_LOGIT)


def _tower(ids: Indices) -> Tower:
    """Every supported family writes: start, question, separators, context, separator."""
    separators = np.flatnonzero(ids == ids[-1:])
    if len(separators) < 2:
        raise ValueError(
            "skimming() needs rows made by tokenizer(question, context), "
            "and an attention_mask if they are padded."
        )
    start = int(separators[0])
    while start < len(ids) - 1 and ids[start] == ids[-1]:
        start += 1
    return Tower(ids, np.zeros_like(ids), range(start, len(ids) - 1))
