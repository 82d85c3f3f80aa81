"""A view of a user's reader, the same for every family."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import nn

from skimqa.engine.cost import Shape
from skimqa.engine.families.layouts import FAMILIES, LayerArguments, LayerParts, family_of
from skimqa.engine.towers import Pack, Tower

_MODE_LOCK = threading.RLock()


class Encoder:
    """A view of a user's extractive reader. It copies nothing and changes nothing.

    A `headless` view takes any model of a known family, and its readings end in hidden states.
    """

    def __init__(self, model: Any, headless: bool = False) -> None:
        self.model = unwrapped(model)
        config, base = self.model.config, self.model.base_model
        family = family_of(config)
        if family is None:
            raise ValueError(cannot_skim(config))
        if not headless:
            check_answers_questions(self.model)
        self.family = family
        self.head: list[Any] = (
            [nn.Identity()] if headless else [_part(self.model, path) for path in family.head]
        )
        self.span_head = self.head[-1]
        self.embeddings, self.layers = base.embeddings, family.layers_of(base)
        self.projection = _part(base, family.projection)
        self.convolution = _part(base, family.convolution)
        self.parts = [LayerParts(*map(layer.get_submodule, family.parts)) for layer in self.layers]
        self.activation: str = getattr(config, family.activation)
        self.first_position: int = config.pad_token_id + 1 if family.counts_from_padding else 0
        self.max_tokens: int = config.max_position_embeddings - self.first_position
        projected = {"projected": self.projection.in_features} if self.projection else {}
        self.shape = Shape(
            depth=len(self.layers),
            width=config.hidden_size,
            heads=config.num_attention_heads,
            inner=self.parts[0].down.in_features,
            pre_norm=family.pre_norm,
            **projected | family.extra_work(base),
        )

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.model.dtype
        return dtype

    @property
    def is_plain(self) -> bool:
        """Whether the packed runner can stand in for the layers.

        Not if a module computes more than its weights say, as adapters and quantisers do.
        """
        modules = [self.span_head, *(module for parts in self.parts for module in parts)]
        plain = nn.Linear, nn.LayerNorm, nn.Identity
        return self.family.packs and all(type(module) in plain for module in modules)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turns dropout off in a model that is being trained. Threads then take turns."""
        with ExitStack() as undo:
            undo.enter_context(_MODE_LOCK)
            training = [module for module in self.model.modules() if module.training]
            for module in training:
                module.training = False
                undo.callback(setattr, module, "training", True)
            if not training:
                undo.close()
            yield

    def check_skimmable(self) -> None:
        if not self.layers:
            raise ValueError(cannot_skim(self.model.config))

    def embedding_inputs(self, towers: list[Tower], device: torch.device) -> dict[str, Any]:
        """Keywords for `embeddings` that treat the towers as one row, (1, tokens)."""
        columns = {
            "input_ids": [tower.ids for tower in towers],
            "position_ids": [tower.positions + self.first_position for tower in towers],
            "token_type_ids": [tower.types for tower in towers],
        }
        return {
            name: torch.from_numpy(np.concatenate(columns[name]))[None].to(device)
            for name in self.family.embedding_inputs
        }

    def layer_arguments(self, index: int, pack: Pack) -> LayerArguments:
        """What a layer needs beside `pack.padded(pack.hidden)`."""
        base, places = self.model.base_model, pack.padded(pack.tensor(pack.positions))
        return self.family.arguments(base, self.layers[index], pack.hidden, pack.slots, places)


def unwrapped(model: Any) -> Any:
    if not hasattr(model, "config"):
        raise TypeError(f"Expected a transformers model, not {type(model).__name__}.")
    return model.get_base_model() if hasattr(model, "get_base_model") else model  # peft


def cannot_skim(config: Any) -> str:
    kind, names = config.model_type, ", ".join(family.name for family in FAMILIES.values())
    which = "with is_decoder=True" if kind in FAMILIES else f"of type {kind!r}"
    return f"A model {which} cannot be skimmed. skimqa skims {names}."


def check_answers_questions(model: Any) -> None:
    named = any("ForQuestionAnswering" in kind.__name__ for kind in type(model).__mro__)
    if not (named or hasattr(model, "qa_outputs")):
        raise ValueError(
            f"{type(model).__name__} has no question-answering head. "
            "Load the model with AutoModelForQuestionAnswering."
        )


def _part(root: Any, path: str) -> Any:
    """The module at `path`, or None."""
    return reduce(lambda module, name: getattr(module, name, None), path.split("."), root)
