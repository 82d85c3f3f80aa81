"""The options that commands share."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from skimqa import DEFAULT_MAX_LOSS, DEFAULT_MODEL
from skimqa.data import Record, read_records

if TYPE_CHECKING:
    from skimqa import Reader
    from skimqa.measure import Team

DEFAULT_T5 = "google/flan-t5-small"

Data = Annotated[
    str,
    Argument(
        help="A JSON, JSON lines, CSV, TSV or Parquet file; a `datasets` folder; or Hub NAME:SPLIT."
    ),
]
Device = Annotated[str | None, Option(help="cpu or cuda.  [default: cuda if present]")]
Limit = Annotated[int | None, Option(min=1, help="Use only the first questions.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
NoAnswer = Annotated[bool, Option("--allow-no-answer", help="Let an empty answer win.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]


@dataclass
class RunOptions:
    device: Device = None
    threads: Annotated[int | None, Option(min=1, help="CPU threads.")] = None
    max_seq_len: Annotated[int | None, Option(help="Window, in tokens.  [default: 384]")] = None
    stride: Annotated[int | None, Option(help="Overlap of windows.  [default: 128]")] = None
    max_answer_len: Annotated[int, Option(help="Longest answer, in tokens.")] = 30
    plugin: Annotated[
        list[Path] | None, Option(help="Run this Python file, for its policies; repeatable.")
    ] = None

    def __post_init__(self) -> None:
        for path in self.plugin or ():
            name = f"skimqa_plugin_{path.stem}"
            spec = importlib.util.spec_from_file_location(name, path)
            if not (spec and spec.loader):
                raise ValueError(f"--plugin takes a .py file, not {path}.")
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])

    def prepare(self) -> dict[str, Any]:
        """Set up this process, and give the keywords that `Reader` and `fit` both take."""
        import torch
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        if self.threads:
            torch.set_num_threads(self.threads)
        names = ("device", "max_seq_len", "stride", "max_answer_len")
        return {name: getattr(self, name) for name in names}

    def team(self) -> "Team":
        from skimqa.measure import Team

        return Team.launched(self.device)


@dataclass
class ReaderOptions(RunOptions):
    model: Annotated[str, Option(help="A Hub name or a folder.")] = DEFAULT_MODEL
    skim: Annotated[Path | None, Option(help="A folder made by `skimqa fit`.")] = None
    no_skim: Annotated[bool, Option("--no-skim", help="Read everything.")] = False
    max_loss: Annotated[float, Option(help="F1 points to give up for speed, at most.")] = (
        DEFAULT_MAX_LOSS
    )
    precision: Annotated[str, Option(help="auto, fp32, bf16, int8 (CPU) or fp16 (GPU).")] = "auto"

    def reader(self) -> "Reader":
        if self.skim and self.no_skim:
            raise ValueError("Give either --skim or --no-skim, not both.")
        options = self.prepare()
        from skimqa import Reader

        skim = self.skim or not self.no_skim
        return Reader.from_pretrained(
            self.model, skim=skim, max_loss=self.max_loss, precision=self.precision, **options
        )


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of the command's first parameter, a dataclass, as options."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(first.annotation(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def load_records(data: str, limit: int | None, keep_text: bool = True) -> list[Record]:
    return list(islice(read_records(data, keep_text=keep_text), limit))
