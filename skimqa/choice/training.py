"""`fit`: teaches an encoder to choose."""

import json
import os
import random
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.nn.functional as F
from torch import nn

from skimqa.choice import saving
from skimqa.choice.design import Design
from skimqa.choice.encodings import Encoding
from skimqa.choice.knowledge import Knowledge
from skimqa.choice.learner import Learner
from skimqa.choice.network import Heads, Network, logits_of
from skimqa.choice.reader import as_choice_records
from skimqa.data import Record
from skimqa.data.choices import ChoiceRecord
from skimqa.data.tuples import read_tuples
from skimqa.engine import Encoder, Runner, StockRunner
from skimqa.engine.checks import check_count
from skimqa.fit.loop import Schedule, train
from skimqa.fit.workspace import Workspace, launched
from skimqa.measure.provenance import digest
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.text import TextEncoder

Batch = list[ChoiceRecord]
_BATCHES_SORTED_TOGETHER = 16


class ChoiceSettings(Design, frozen=True, kw_only=True):
    graph: str | None = None  # a file of tuples
    epochs: int = 2
    batch: int = 32  # questions
    rate: float | None = None  # 2e-4 for an encoder 384 wide, and less for wider ones
    frozen_layers: int = 0  # from the bottom; the embeddings are always frozen
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"epochs": 1, "batch": 1, "frozen_layers": 0, "seed": 0}.items():
            check_count(name, getattr(self, name), least)
        if self.rate is not None and not 0 < self.rate < 1:
            raise ValueError(f"rate must lie between 0 and 1, not {self.rate}.")


def fit(
    model: str | os.PathLike[str],
    data: Iterable[Record | Mapping[str, Any]],
    out: str | os.PathLike[str],
    settings: ChoiceSettings | None = None,
    *,
    device: str | None = None,
    overwrite: bool = False,
    show_progress_bar: bool = False,
) -> dict[str, Any]:
    """Train on labelled questions, and save a reader in `out`. Call it again to resume.

    Gives the description that is saved in the reader's config.json.
    """
    settings, out = settings or ChoiceSettings(), Path(out)
    msgspec.convert(msgspec.structs.asdict(settings), ChoiceSettings)  # refuses unknown names
    design = Design(**{name: getattr(settings, name) for name in Design.__struct_fields__})
    records = [record for record in as_choice_records(data) if record.label is not None]
    if not records:
        raise ValueError("Training needs questions whose right choice is given.")
    facts = None if settings.graph is None else list(read_tuples(settings.graph))
    accelerator, place = launched(device)
    base, tokenizer = saving.load_encoder(model)
    encoder = Encoder(base.to(place).requires_grad_(False), headless=True)

    signature = digest((fingerprint(encoder), settings, facts, records))
    folder, config = out / f".fit-{signature}", out / "config.json"
    if config.exists() and not (overwrite or folder.exists()):
        earlier: dict[str, Any] = json.loads(config.read_bytes()).get(saving.CONFIG_KEY, {})
        if earlier.get("fitted_on", {}).get("signature") != signature:
            raise FileExistsError(f"{out} holds another model. Choose a new folder or overwrite.")
        return earlier

    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        heads = Heads(encoder, design, None if facts is None else Knowledge(facts)).to(place)
    network = Network(encoder, heads, TextEncoder(tokenizer))
    encoding = Encoding(design.encoding, network.text, encoder.max_tokens)
    batches = _batches(records, encoding, settings.batch)
    learners = _learners(encoder, heads, settings.frozen_layers)
    runner = Learner(encoder, settings.frozen_layers) if encoder.is_plain else StockRunner(encoder)

    space = Workspace(folder, accelerator, show_progress_bar)
    steps = space.steps(settings.epochs * len(batches), 1)
    rate = settings.rate or 2e-4 * (384 / max(384, encoder.shape.width)) ** 2
    schedule = Schedule(steps, 1, rate, decay=0.01, seed=settings.seed)
    loss_of = partial(_loss, network, encoding, runner)
    train("choice", learners, space.mine(batches) or batches, loss_of, schedule, space)
    fitted_on = {"base_model": os.fspath(model), "questions": len(records), "signature": signature}
    if accelerator.is_main_process:
        saving.save(out, base, tokenizer, heads, fitted_on)
    space.discard()
    return saving.describe(heads, fitted_on)


def _batches(records: list[ChoiceRecord], encoding: Encoding, size: int) -> list[Batch]:
    """Of like lengths, since attention is padded. What cannot be encoded is refused here, early."""
    mixed = random.Random(0).sample(records, len(records))
    batches, step = [], size * _BATCHES_SORTED_TOGETHER
    for first in range(0, len(mixed), step):
        ranked = sorted(encoding(mixed[first : first + step]), key=lambda q: len(q.towers[0].ids))
        batches += [
            [q.record for q in ranked[at : at + size]] for at in range(0, len(ranked), size)
        ]
    return batches


def _learners(encoder: Encoder, heads: Heads, frozen: int) -> nn.Module:
    if frozen > encoder.shape.depth:
        raise ValueError(f"frozen_layers is {frozen}, but there are {encoder.shape.depth} layers.")
    if set(encoder.layers[:frozen]) & set(encoder.layers[frozen:]):
        raise ValueError(
            "This model's layers share their weights, so frozen_layers cannot part them."
        )
    return nn.ParameterList(nn.ModuleList([heads, *encoder.layers[frozen:]]).parameters())


def _loss(network: Network, encoding: Encoding, runner: Runner, dealt: list[Batch]) -> torch.Tensor:
    """Cross-entropy over shuffled candidates, so that no position is learnt."""
    batch = [shuffled(record, torch.randperm(len(record.choices)).tolist()) for record in dealt[0]]
    logits = logits_of(network, encoding(batch), runner)
    return F.cross_entropy(logits, torch.tensor([r.label for r in batch], device=logits.device))


def shuffled(record: ChoiceRecord, order: list[int]) -> ChoiceRecord:
    label = None if record.label is None else order.index(record.label)
    return replace(record, choices=tuple(record.choices[i] for i in order), label=label, names=())
