"""Scores with the head of a stock `AutoModelForMultipleChoice`."""

import numpy as np
import torch
from torch import nn

from skimqa.choice.encodings import Question
from skimqa.choice.heads import row_flops
from skimqa.choice.network import climb, encoder_flops
from skimqa.engine import Encoder, Pack, Runner
from skimqa.engine.packed import float32_twin


class PackedHead:
    """The model's own pooler and classifier, on the first token's state."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        model, base = encoder.model, encoder.model.base_model
        if hasattr(model, "pre_classifier"):  # DistilBERT
            steps = [model.pre_classifier, nn.ReLU()]
        elif hasattr(model, "sequence_summary"):  # ELECTRA
            steps = [model.sequence_summary]
        else:  # ALBERT keeps the pooler's activation beside it
            steps = [base.pooler, getattr(base, "pooler_activation", nn.Identity())]
        self.head = float32_twin(nn.Sequential(*steps, model.classifier), device)

    def __call__(self, questions: list[Question], runner: Runner) -> torch.Tensor:
        towers, each = [tower for own in questions for tower in own.towers], row_flops(self.head)
        *_, states = climb(runner, towers)
        for question in questions:
            question.head_flops += each * len(question.pairs)
        first = states[Pack([*towers], states).bounds[:-1]]
        scores: torch.Tensor = self.head(first[:, None])
        return scores.flatten()


class OwnForward:
    """For a model whose layers the packed runner does not compute."""

    def __init__(self, encoder: Encoder) -> None:
        self.model, self.shape = encoder.model, encoder.shape

    def __call__(self, questions: list[Question], runner: Runner) -> torch.Tensor:
        towers, shape = [tower for own in questions for tower in own.towers], self.shape
        scores = torch.empty(len(towers))
        # Only equal lengths share a batch: padding changes some models' results.
        for length in {len(tower.ids) for tower in towers}:
            rows = [row for row, tower in enumerate(towers) if len(tower.ids) == length]
            columns = np.stack([(towers[row].ids, towers[row].types) for row in rows], 1)
            ids, types = torch.from_numpy(columns)[:, None].to(self.model.device)
            typed = {"token_type_ids": types} if types.any() else {}
            output = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), **typed)
            scores[rows] = output.logits[0].float().cpu()
        for tower in towers:
            tower.flops = encoder_flops(shape, len(tower.ids))
        return scores
