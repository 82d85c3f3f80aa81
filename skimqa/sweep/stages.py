"""A sweep's settings, in stages: one for each skimmer, so that one reader is loaded at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from skimqa.adaptive import Learned
from skimqa.data import Record
from skimqa.engine import Policy
from skimqa.reader import Reader
from skimqa.reader.dial import Setting, Skim
from skimqa.reader.fusion_dial import check_fusable
from skimqa.reader.kinds import GENERATIVE
from skimqa.sweep.config import Fit, SweepConfig
from skimqa.sweep.methods import Bench, parse

_SAMPLED_QUESTIONS = 64
_BASELINES = {"full", "top-k", "ranker"}


@dataclass(frozen=True)
class Entry:
    """One row of the table."""

    method: str
    dials: dict[str, Any]
    setting: Setting
    passages: int | None = None  # only the first so many are given to the reader
    fit: str | None = None
    rivalled: bool = False  # random dropping is run at its cost

    def _words(self, dials: dict[str, Any]) -> str:
        method = " ".join([self.method, *(f"{name}={value:g}" for name, value in dials.items())])
        passages = f"passages={self.passages}" if self.passages else None
        return ", ".join(filter(None, [method, self.fit, passages, self.setting.precision]))

    @property
    def name(self) -> str:
        return self._words(self.dials)

    @property
    def curve(self) -> str:
        return self._words({})

    @property
    def rival(self) -> str:
        return f"random, at the cost of {self.name}"

    def given(self, record: Record) -> Record:
        cut = self.passages and record.passages
        return replace(record, passages=(record.passages or ())[: self.passages]) if cut else record


REFERENCE = Entry("full", {}, Setting("fp32"))


@dataclass
class Stage:
    out: Path
    config: SweepConfig
    device: str | None
    fit: Fit | None = None

    @property
    def name(self) -> str:
        return f"{self.fit.name} seed={self.seed}".replace(" ", "-") if self.fit else "model"

    @property
    def seed(self) -> int | None:
        return self.fit.settings.seed if self.fit else None

    @property
    def folder(self) -> Path:
        return self.out / "skimmers" / self.name

    @property
    def predictions(self) -> Path:
        return self.out / "predictions" / f"{self.name}.jsonl"

    @property
    def times(self) -> Path:
        return self.out / "times" / f"{self.name}.json"

    @property
    def reader_options(self) -> dict[str, Any]:
        names = ("max_seq_len", "stride", "max_answer_len")
        return {"device": self.device} | {name: getattr(self.config, name) for name in names}

    def reader(self) -> Reader:
        config = self.config
        model = self.folder if self.fit and self.fit.settings.joint else config.model
        skim: Skim = self.folder if self.fit else config.skim
        if config.fit_data and not self.fit:
            skim = Policy()  # False would leave out the adapter that makes a T5 a FiD
        return Reader.from_pretrained(model, skim=skim, **self.reader_options)

    def entries(self, reader: Reader, records: list[Record]) -> list[Entry]:
        """Where skimmers are fitted, the model's own stage has only the reference."""
        entries = [] if self.fit else [REFERENCE]
        if self.fit or not self.config.fit_data:
            bench = Bench(reader, self.config)
            for words in self._methods(reader, records):
                entries += self._expanded(words, bench)
        return list({entry.name: entry for entry in entries}.values())

    def _methods(self, reader: Reader, records: list[Record]) -> list[str]:
        config, skimmer = self.config, reader.skimmer
        windows = [job.full_windows for job in reader.jobs.each(records[:_SAMPLED_QUESTIONS])]
        many = sum(windows) >= 2 * len(windows)
        chooses = many and skimmer and skimmer.adaptive
        blocks = skimmer and not chooses
        usual = {"default": skimmer, "block-skim": blocks, "cascade": chooses, "greedy": chooses}
        usual["gated"] = chooses and reader.kind is GENERATIVE
        baselines = {"full": True, "top-k": many, "ranker": many and config.ranker}
        methods = config.methods or [name for name, suits in usual.items() if suits]
        named = {"+".join(parse(words)) for words in methods}
        added = [name for name, suits in baselines.items() if suits and name not in named]
        return [*added, *methods] if config.baselines else methods

    def _expanded(self, words: str, bench: Bench) -> Iterator[Entry]:
        config, parts, reader = self.config, parse(words), bench.reader
        fastest = reader.setting(math.inf).precision
        precisions = [p.replace("auto", fastest) for p in config.precisions or ["auto"]]
        if reader.runner == "stock" and set(precisions) != {fastest}:
            raise ValueError(f"This model runs on its own modules, so only in {fastest}.")
        if not reader.encoder.layers and not parts.keys() <= _BASELINES:
            raise ValueError(f"This model can only be read in full, so not by {words}.")
        ladders = [method.values(bench) for method in parts.values()]
        counts: list[Any] = config.passages
        for precision, count, *values in product(precisions, counts or [None], *ladders):
            setting = Setting(precision)
            dials: dict[str, Any] = {}
            for method, value in zip(parts.values(), values, strict=True):
                setting = method.apply(bench, setting, value)
                dials |= {} if value is None else {method.dial: value}
            _check(reader, setting, words)
            rivalled = config.baselines and not parts.keys() <= _BASELINES
            fit = self.fit.name if self.fit else None
            yield Entry("+".join(parts), dials, setting, count, fit, rivalled)


def _check(reader: Reader, setting: Setting, words: str) -> None:
    """Raise now for what a Reader would refuse."""
    if reader.kind is GENERATIVE:
        check_fusable(setting)
    if scheduler := setting.scheduler:
        depth, model = reader.encoder.shape.depth, reader.skimmer and reader.skimmer.adaptive
        scheduler.check(depth)
        if scheduler.needs_model(depth) and not model:
            raise ValueError(f"{words} needs a skimmer with has-answer heads.")
        if model and isinstance(scheduler, Learned):
            scheduler.priority(model)
