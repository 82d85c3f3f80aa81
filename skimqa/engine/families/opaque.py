"""Any other question-answering model: read in full, through its own forward pass."""

import sys
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import nn

from skimqa.engine.cost import Shape
from skimqa.engine.families.encoder import Encoder, check_answers_questions, unwrapped
from skimqa.engine.families.layouts import family_of
from skimqa.engine.towers import Pack, Tower


def view_of(model: Any, headless: bool = False) -> Encoder:
    return (Encoder if family_of(unwrapped(model).config) else Opaque)(model, headless)


class Opaque(Encoder):
    """A view with no layers to hook. Its shape is that of a BERT with as many weights."""

    def __init__(self, model: Any, headless: bool = False) -> None:
        self.model, self.layers, self.parts = unwrapped(model), [], []
        if not headless:
            check_answers_questions(self.model)
        config, base = self.model.config, self.model.base_model
        self.span_head = getattr(self.model, "qa_outputs", None)
        self.max_tokens = max(0, getattr(config, "max_position_embeddings", 0)) or sys.maxsize
        table = getattr(getattr(base, "embeddings", None), "position_embeddings", None)
        if isinstance(table, nn.Embedding) and table.padding_idx is not None:
            self.max_tokens -= table.padding_idx + 1

        modules = (m for m in self.model.modules() if not isinstance(m, nn.Embedding))
        weights = sum(w.numel() for m in modules for w in m.parameters(False) if w.dim() > 1)
        depth, width = config.num_hidden_layers, config.hidden_size
        inner = max(0, weights // (2 * depth * width) - 2 * width)
        self.shape = Shape(depth, width, getattr(config, "num_attention_heads", 1), inner)

    @property
    def is_plain(self) -> bool:
        return False


class OpaqueRunner:
    """Does all of its work in `finish`."""

    pack_tokens = 2048

    def __init__(self, view: Encoder) -> None:
        self.view, self.shape = view, view.shape

    def embed(self, towers: list[Tower]) -> torch.Tensor:
        return torch.empty(sum(len(tower.ids) for tower in towers), 0, device=self.view.device)

    def layer(self, pack: Pack, with_attention: bool) -> None:
        pass

    def finish(self, pack: Pack) -> torch.Tensor:
        logits = []
        # Only equal lengths share a batch: padding changes some models' results.
        for _, group in groupby(pack.towers, lambda tower: len(tower.ids)):
            ids, types = pack.tensor(np.stack([(tower.ids, tower.types) for tower in group], 1))
            typed = {"token_type_ids": types} if types.any() else {}
            out = self.view.model(
                input_ids=ids, attention_mask=torch.ones_like(ids), return_dict=True, **typed
            )
            logits.append(torch.stack([out.start_logits, out.end_logits], 2).flatten(0, 1))
        return torch.cat(logits).float().cpu()
