"""`train_fid`: teaches a T5 to answer from many passages."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import nn

from skimqa.ape.model import T5, generates
from skimqa.ape.training import Example, LoraWeights, fusion_loss
from skimqa.ape.weights import Weights
from skimqa.data import Record
from skimqa.engine.adapter import Adapter, Merged
from skimqa.engine.checks import check_count
from skimqa.engine.operations import Operations
from skimqa.engine.precision import fastest_precision
from skimqa.fit.loop import Schedule, train
from skimqa.fit.workspace import Workspace, launched
from skimqa.metrics import contains_answer
from skimqa.reader.fingerprint import fingerprint
from skimqa.reader.fusion import FusionJobs
from skimqa.reader.jobs import texts_of
from skimqa.reader.loading import check_usable, load_model
from skimqa.reader.reader import as_records
from skimqa.reader.skimmer import write_atomically

ADAPTER_FILE = "adapter.safetensors"
_TARGET_TOKENS = 50


class FidTraining(msgspec.Struct, frozen=True, kw_only=True):
    rank: int = 16  # of the LoRA updates; 0 trains every weight instead
    frozen_layers: int = 0  # of the encoder, from the bottom, that LoRA leaves alone
    steps: int | None = None  # one pass over the data
    batch: int = 4  # questions
    passages: int = 20  # the most windows read for a question
    rate: float | None = None  # 1e-3 with LoRA, else 1e-4
    guidance: float = 0.5  # the weight of the loss on cross-attention; 0 is the paper's training
    checkpointing: bool = False  # compute encoder layers twice, and keep less in memory
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in {"rank": 0, "frozen_layers": 0, "batch": 1, "passages": 1}.items():
            check_count(name, getattr(self, name), least)
        if self.steps is not None:
            check_count("steps", self.steps, 1)
        if not (self.guidance >= 0 and (self.rate is None or self.rate > 0)):
            raise ValueError("rate must be above 0, and guidance at least 0.")
        if self.frozen_layers and not self.rank:
            raise ValueError("frozen_layers needs LoRA, and rank 0 trains every weight.")


def train_fid(
    model: str | os.PathLike[str],
    data: Iterable[Record | Mapping[str, Any]],
    out: str | os.PathLike[str],
    settings: FidTraining | None = None,
    *,
    device: str | None = None,
    overwrite: bool = False,
    show_progress_bar: bool = False,
    max_seq_len: int | None = None,
    stride: int | None = None,
) -> None:
    """Train on questions with passages and answers, and save the reader in `out`.

    Call it again to resume. LoRA's updates are merged into the saved model, and written beside it.
    """
    settings, out = settings or FidTraining(), Path(out)
    records = [r for r in as_records(data) if r.answers and any(map(str.strip, texts_of(r)))]
    if not records:
        raise ValueError("Training needs questions that have both passages and answers.")
    if not overwrite and (out / "config.json").exists():
        raise FileExistsError(f"{out} holds a model. Choose a new folder or overwrite.")
    accelerator, place = launched(device)
    network, tokenizer = load_model(model)
    if not generates(network.config):
        raise ValueError(f"{model} is no T5, so it cannot be trained as Fusion-in-Decoder.")
    view = T5(network.to(place))
    check_usable(view, tokenizer)
    jobs = FusionJobs(view, tokenizer, max_seq_len, stride)
    jobs.check(records)
    job = (fingerprint(view), settings, max_seq_len, stride, records)
    signature = hashlib.sha256(msgspec.json.encode(job)).hexdigest()[:16]
    space = Workspace(out / f".fit-{signature}", accelerator, show_progress_bar)

    weights, learners = _trainable(network, place, settings)
    steps = settings.steps or space.steps(len(records), settings.batch)
    rate = settings.rate or (1e-3 if settings.rank else 1e-4)
    schedule = Schedule(steps, settings.batch, rate, decay=0.0, seed=settings.seed)
    loss_of = partial(_loss, weights, jobs, settings, network.config.eos_token_id)
    train("reader", learners, space.mine(records), loss_of, schedule, space)
    if accelerator.is_main_process:
        (out / ADAPTER_FILE).unlink(missing_ok=True)  # of a model that is being overwritten
        if isinstance(weights, LoraWeights):
            state = weights.adapter().state()
            write_atomically(out / ADAPTER_FILE, safetensors.torch.save(state))
            for linear, update in Adapter.from_state(state).of(network).items():
                linear.weight.data = Merged(linear, update).weight
        tokenizer.save_pretrained(out)
        network.save_pretrained(out)
    space.discard()


def _trainable(
    model: Any, device: torch.device, settings: FidTraining
) -> tuple[Weights, nn.Module]:
    native = fastest_precision(device, allow_int8=False) == "bf16"  # T5 overflows in fp16
    operations = Operations(torch.bfloat16 if native else torch.float32, device)
    if not settings.rank:
        return Weights(model, operations), nn.ParameterList(model.parameters())
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        weights = LoraWeights(model, operations, settings.rank, settings.frozen_layers)
    return weights, weights.learnt.updates


def _loss(
    weights: Weights, jobs: FusionJobs, settings: FidTraining, eos: int, records: list[Record]
) -> torch.Tensor:
    examples = []
    for job in jobs.each(records):
        windows, answers = jobs.windows(job)[: settings.passages], job.record.answers or ()
        holds = [contains_answer(window.text, answers) for window in windows]
        # An alias that the passages lack could only be learnt by heart.
        present = (a for a in answers if any(a in window.text for window in windows))
        (target,) = jobs.text.encode_short([next(present, answers[0])])
        examples.append(Example(windows, holds, [*target[:_TARGET_TOKENS].tolist(), eos]))
    return fusion_loss(weights, examples, settings.guidance, settings.checkpointing)
