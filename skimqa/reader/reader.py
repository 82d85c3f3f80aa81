"""The `Reader`."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from skimqa import DEFAULT_MAX_LOSS, DEFAULT_MODEL
from skimqa.adaptive import Scheduler
from skimqa.data import Passage, Record, as_record
from skimqa.engine import Runner, StockRunner
from skimqa.engine.adapted import AdaptedRunner
from skimqa.engine.adapter import Adapter
from skimqa.engine.checks import check_count
from skimqa.engine.families import Opaque, OpaqueRunner
from skimqa.engine.precision import DTYPES, resolve_device
from skimqa.reader.dial import Setting, Skim
from skimqa.reader.jobs import Job
from skimqa.reader.kinds import EXTRACTIVE, kind_of
from skimqa.reader.loading import check_usable, load_model, place
from skimqa.reader.points import OperatingPoint
from skimqa.reader.ranking import MultiPassage
from skimqa.reader.reading import Reading
from skimqa.reader.result import Result
from skimqa.reader.skimmer import Skimmer
from skimqa.reader.spans import Decoder, best_answers


class Reader:
    """Answers questions from text. It wraps `model` and `tokenizer`, and changes neither.

    docs/reader.md describes the options. The packed runner copies the weights, so make a new
    Reader after training the model.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        skim: Skim = True,
        max_loss: float = DEFAULT_MAX_LOSS,
        precision: str = "auto",
        device: str | torch.device | None = None,
        max_seq_len: int | None = None,
        stride: int | None = None,
        max_answer_len: int = 30,
        scheduler: Scheduler | None = None,
        multi_passage: MultiPassage | None = None,
        runner: str | None = None,
    ) -> None:
        self.kind = kind = kind_of(model)
        self.model, self.tokenizer, self.encoder = model, tokenizer, kind.view(model)
        self.jobs = kind.jobs(self.encoder, tokenizer, max_seq_len, stride)
        check_usable(self.encoder, tokenizer)
        check_count("max_answer_len", max_answer_len, 1)
        self.max_answer_len = max_answer_len
        self.decode: Decoder = best_answers
        self.runner = runner or ("packed" if self.encoder.is_plain else "stock")
        self.device = resolve_device(device)
        if self.runner not in kind.runners:
            known = " or ".join(map(repr, kind.runners))
            raise ValueError(f"runner must be {known} for this model, not {runner!r}.")
        if self.runner == "stock":
            precision, self.device = self._stock_placement(precision, device)
        elif not self.encoder.is_plain:
            raise ValueError(
                "This model has adapters, quantised modules or layers that the packed runner "
                "does not compute: use runner='stock'."
            )
        self.dial = kind.dial(self.encoder, skim, self.device, precision, scheduler, multi_passage)
        self._setting = self.dial.setting(max_loss)
        self._runners: dict[tuple[str, Adapter | None], Runner] = {}
        self._lock = threading.Lock()
        self.reading(self._setting)  # so that the first question does not wait for a runner
        if self._setting.least_flops:
            self.reading(self.dial.whole(self._setting))

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
        token: str | bool | None = None,
        **options: Any,
    ) -> Reader:
        """Load a Hub model or a folder. `options` are those of `Reader(...)`."""
        hub = {"revision": revision, "cache_dir": cache_dir, "token": token}
        model, tokenizer = load_model(name, local_files_only=local_files_only, **hub)
        place(model, options)
        return cls(model, tokenizer, **options)

    def variant(
        self, decode: Decoder, max_seq_len: int | None, stride: int | None, max_answer_len: int
    ) -> Reader:
        """A reader with other windows and decoding. It is cheap: it shares the weights."""
        if self.kind is not EXTRACTIVE:
            raise ValueError("This needs an extractive reader, and T5 writes its answers.")
        check_count("max_answer_len", max_answer_len, 1)
        twin = copy.copy(self)
        twin.jobs, twin.decode, twin.max_answer_len = copy.copy(self.jobs), decode, max_answer_len
        twin.jobs.cut_into(max_seq_len, stride)
        return twin

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, its tokenizer and its skimmer, for `from_pretrained(folder)`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.skimmer:
            self.skimmer.save_pretrained(folder)

    @property
    def precision(self) -> str:
        return self._setting.precision

    @property
    def operating_point(self) -> OperatingPoint | None:
        return self._setting.point

    @property
    def skimmer(self) -> Skimmer | None:
        return self.dial.skimmer if self.dial.skims else None

    def __repr__(self) -> str:
        return (
            f"Reader({self.model.config.name_or_path!r}, precision={self.precision!r}, "
            f"device={str(self.device)!r}, operating_point={self.operating_point})"
        )

    def ask(
        self,
        question: str,
        context: str | None = None,
        *,
        passages: Sequence[str | Mapping[str, Any] | Passage] | None = None,
        top_k: int = 1,
        allow_no_answer: bool = False,
        max_loss: float | None = None,
    ) -> Result:
        """Answer from one `context` of any length, or from `passages` in the retriever's order."""
        record = as_record({"question": question, "context": context, "passages": passages})
        return next(self.results([record], self.setting(max_loss), top_k, allow_no_answer))

    def ask_many(
        self,
        items: Iterable[Mapping[str, Any] | Record],
        *,
        top_k: int = 1,
        allow_no_answer: bool = False,
        max_loss: float | None = None,
        show_progress_bar: bool = False,
    ) -> list[Result]:
        """Answer items with a `question` and a `context` or `passages`. Results are in order."""
        records = as_records(items)
        results = self.results(records, self.setting(max_loss), top_k, allow_no_answer)
        if show_progress_bar:
            return list(tqdm(results, total=len(records), unit="question"))
        return list(results)

    def reading(self, setting: Setting) -> Reading:
        model = self.dial.skimmer.adaptive if self.dial.skimmer else None
        runner = self.runner_for(setting.precision, self.dial.adapter(setting))
        return self.kind.reading(
            self.jobs, runner, setting, model, self.max_answer_len, self.decode
        )

    def runner_for(self, precision: str, adapter: Adapter | None = None) -> Runner:
        with self._lock:
            if self.runner == "stock":
                if precision != self.dial.precision:
                    raise ValueError("max_loss=0 means fp32, and this model is not in fp32.")
                if isinstance(self.encoder, Opaque):
                    return OpaqueRunner(self.encoder)
                return (
                    AdaptedRunner(self.encoder, adapter) if adapter else StockRunner(self.encoder)
                )
            if (key := (precision, adapter)) not in self._runners:
                stats = self.dial.skimmer.stats if self.dial.skimmer else None
                runner = self.kind.packed(self.encoder, precision, self.device, stats, adapter)
                self._runners[key] = runner
            return self._runners[key]

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients, no autocast, and no dropout in a model that is being trained."""
        with (
            self.encoder.evaluating() if self.runner == "stock" else nullcontext(),
            torch.inference_mode(),
            torch.autocast(self.device.type, enabled=False),
        ):
            yield

    def setting(self, max_loss: float | None = None) -> Setting:
        return self._setting if max_loss is None else self.dial.setting(max_loss)

    def results(
        self, records: list[Record], setting: Setting, top_k: int = 1, allow_no_answer: bool = False
    ) -> Iterator[Result]:
        return (result for _, result in self.finished(records, setting, top_k, allow_no_answer))

    def finished(
        self, records: list[Record], setting: Setting, top_k: int = 1, allow_no_answer: bool = False
    ) -> Iterator[tuple[Job, Result]]:
        """Each result with its job, whose windows tell what was read."""
        check_count("top_k", top_k, 1)
        if setting.multi_passage:
            setting.multi_passage.check(records)
        for jobs in self.jobs.batches(records):
            results: dict[Job, Result] = {}
            for own, some in self.dial.suited(setting, jobs, allow_no_answer):
                reading = self.reading(own)
                with self.inference():
                    reading.read(some, top_k)
                    found = reading.results(some, top_k, allow_no_answer)
                results.update(zip(some, found, strict=True))
            yield from ((job, results[job]) for job in jobs)

    def _stock_placement(
        self, precision: str, device: str | torch.device | None
    ) -> tuple[str, torch.device]:
        dtype, where = self.encoder.dtype, self.encoder.device
        own = next((name for name, kind in DTYPES.items() if kind == dtype), str(dtype))
        if precision not in ("auto", own) or (device and self.device.type != where.type):
            raise ValueError(
                f"The stock runner uses the model as it is, in {own} on {where}. "
                "Convert or move the model yourself."
            )
        return own, where


def as_records(items: Iterable[Mapping[str, Any] | Record]) -> list[Record]:
    if isinstance(items, str | Mapping):
        raise ValueError("Expected a list of items, each with a question and its text.")
    records = []
    for index, item in enumerate(items):
        try:
            records.append(as_record(item, str(index)))
        except ValueError as error:
            raise ValueError(f"Item {index}: {error}") from None
    return records
