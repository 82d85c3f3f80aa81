"""What `fit`, `predict` and `eval` do when DATA is multiple choice."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Option

from skimqa.cli.options import ReaderOptions, RunOptions
from skimqa.cli.terminal import note, print_json
from skimqa.data import Record

if TYPE_CHECKING:
    from skimqa import ChoiceReader


@dataclass
class FitOptions(RunOptions):
    encoding: Annotated[
        str | None, Option(help="Multiple choice: blind, nA1P, nAnP or 1AnP.  [default: blind]")
    ] = None
    pooling: Annotated[
        str | None, Option(help="Multiple choice: max, first, mean, attentive or layerwise.")
    ] = None
    gate: Annotated[
        bool | None, Option(help="Multiple choice: let candidates see each other.  [default: on]")
    ] = None
    graph: Annotated[str | None, Option(help="Multiple choice: a file of tuples.")] = None
    interaction: Annotated[
        bool | None,
        Option("--interaction", help="Multiple choice: join --graph to the top layers."),
    ] = None

    def for_choices(self) -> dict[str, Any]:
        own = fields(self)[len(fields(RunOptions)) :]
        return {f.name: value for f in own if (value := getattr(self, f.name)) is not None}


def refuse(given: dict[str, Any], reason: str) -> None:
    """Options that would be ignored."""
    if names := [f"--{name.replace('_', '-')}" for name, value in given.items() if value]:
        raise ValueError(f"{names[0]} does not apply: {reason}.")


def fit_choices(
    options: FitOptions,
    model: str,
    records: list[Record],
    out: Path,
    training: dict[str, int | None],
    overwrite: bool,
    as_json: bool,
) -> None:
    options.prepare()
    from accelerate import PartialState

    from skimqa import choice

    given = options.for_choices()
    given |= {name: value for name, value in training.items() if value is not None}
    settings = choice.ChoiceSettings(**given)
    keywords: dict[str, Any] = {"device": options.device, "overwrite": overwrite}
    description = choice.fit(model, records, out, settings, show_progress_bar=True, **keywords)
    if PartialState().is_main_process:
        if as_json:
            print_json(msgspec.to_builtins(description))
        note(f"saved; use it with --model {out}")


def choice_reader(options: ReaderOptions, **others: Any) -> "ChoiceReader":
    refuse({"skim": options.skim, **others}, "DATA is multiple choice")
    options.prepare()
    from skimqa import ChoiceReader

    precision = "fp32" if options.max_loss == 0 else options.precision
    return ChoiceReader.from_pretrained(options.model, precision=precision, device=options.device)
