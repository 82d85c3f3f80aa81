"""`ChoiceReader`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from skimqa.choice import saving
from skimqa.choice.design import STOCK
from skimqa.choice.encodings import Encoding, Question
from skimqa.choice.network import Heads, Network, Scoring, encoder_flops, logits_of
from skimqa.choice.stock import OwnForward, PackedHead
from skimqa.data.choices import ChoiceRecord, as_choice_record
from skimqa.data.layouts import with_plain_keys
from skimqa.data.textfile import naming
from skimqa.engine import PackedRunner, Runner, StockRunner
from skimqa.engine.families import view_of
from skimqa.engine.precision import check_precision, fastest_precision, resolve_device
from skimqa.reader import Cost
from skimqa.reader.text import TextEncoder

_QUESTIONS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class Choice:
    index: int  # in the caller's list
    text: str
    probabilities: list[float]  # in the caller's order
    cost: Cost  # its `full_flops` are those of one pass for each candidate


class ChoiceReader:
    """Picks one of a question's candidates. docs/choice.md describes the options."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        heads: Heads | None = None,
        *,
        precision: str = "auto",
        device: str | torch.device | None = None,
    ) -> None:
        """Without `heads`, `model` is a stock multiple-choice model, which stays as it is."""
        self.model, self.tokenizer, self.heads = model, tokenizer, heads
        self.encoder = encoder = view_of(model, headless=True)
        if not (heads or "ForMultipleChoice" in type(encoder.model).__name__):
            raise ValueError(f"{type(encoder.model).__name__} has no multiple-choice head.")
        self.design, text = heads.design if heads else STOCK, TextEncoder(tokenizer)
        self.encoding = Encoding(self.design.encoding, text, encoder.max_tokens)
        self.device = resolve_device(device) if encoder.is_plain else encoder.device
        check_precision(precision, self.device)
        self.runner: Runner
        if encoder.is_plain:
            fastest = fastest_precision(self.device, allow_int8=False)
            self.precision = fastest if precision == "auto" else precision
            self.runner = PackedRunner(encoder, self.precision, self.device)
        elif (
            precision in ("auto", "fp32") and encoder.dtype == torch.float32 and not model.training
        ):
            self.precision, self.runner = "fp32", StockRunner(encoder)
        else:
            raise ValueError("This model runs on its own modules: only in fp32, and in eval mode.")
        self.scoring: Scoring
        if heads:
            self.scoring = Network(encoder, heads.to(self.device), text)
        else:
            self.scoring = (
                PackedHead(encoder, self.device) if encoder.is_plain else OwnForward(encoder)
            )

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        precision: str = "auto",
        device: str | torch.device | None = None,
        revision: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
        token: str | bool | None = None,
    ) -> ChoiceReader:
        """Load what `fit` saved, or a stock `AutoModelForMultipleChoice` checkpoint."""
        hub = {"revision": revision, "cache_dir": cache_dir, "token": token}
        model, tokenizer, heads = saving.load(name, local_files_only=local_files_only, **hub)
        if not view_of(model, headless=True).is_plain:
            model.to(resolve_device(device))
        return cls(model, tokenizer, heads, precision=precision, device=device)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `from_pretrained(folder)` needs, the knowledge graph included."""
        fitted_on = getattr(self.model.config, saving.CONFIG_KEY, {}).get("fitted_on", {})
        saving.save(Path(folder), self.model, self.tokenizer, self.heads, fitted_on)

    def choose(self, question: str, choices: Sequence[str]) -> Choice:
        return self._read([as_choice_record({"question": question, "choices": choices})])[0]

    def choose_many(self, items: Iterable[ChoiceRecord | Mapping[str, Any]]) -> list[Choice]:
        """A choice for each item, in order. Items may differ in their number of candidates."""
        records, step = as_choice_records(items), _QUESTIONS_AT_ONCE
        batches = (records[first : first + step] for first in range(0, len(records), step))
        return [choice for batch in batches for choice in self._read(batch)]

    def _read(self, records: list[ChoiceRecord]) -> list[Choice]:
        # The blind encoding has no order, but sums of floats do, and ties need breaking.
        arrange = sorted if self.design.encoding == "blind" else list
        orders = [arrange((text, i) for i, text in enumerate(r.choices)) for r in records]
        questions = self.encoding(
            [
                replace(record, choices=tuple(text for text, _ in order))
                for record, order in zip(records, orders, strict=True)
            ]
        )
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            rows = (
                logits_of(self.scoring, questions, self.runner).cpu().double().softmax(1).tolist()
            )
        choices = []
        for question, order, row in zip(questions, orders, rows, strict=True):
            text, index = order[row.index(max(row))]
            placed = sorted(zip((index for _, index in order), row, strict=False))
            choices.append(
                Choice(index, text, [share for _, share in placed], self._cost(question))
            )
        return choices

    def _cost(self, question: Question) -> Cost:
        shape, heads = self.encoder.shape, question.head_flops
        return Cost(
            flops=heads + sum(tower.flops for tower in question.towers),
            full_flops=heads + sum(encoder_flops(shape, tokens) for tokens in question.pairs),
            layers=shape.depth * len(question.towers),
            full_layers=shape.depth * len(question.pairs),
        )


def as_choice_records(items: Iterable[Any]) -> list[ChoiceRecord]:
    if isinstance(items, str | Mapping):
        raise ValueError("Expected a list of items, each with a question and its choices.")
    records = []
    for index, item in enumerate(items):
        with naming(f"Item {index}"):
            records.append(as_choice_record(with_plain_keys(item), str(index)))
    return records
