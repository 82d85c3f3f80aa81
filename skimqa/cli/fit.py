"""`skimqa fit` and `skimqa calibrate`"""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

from skimqa import DEFAULT_MAX_LOSS, DEFAULT_MODEL
from skimqa.cli import options as shared
from skimqa.cli.choices import FitOptions, fit_choices, refuse
from skimqa.cli.terminal import note, print_json
from skimqa.data import read_records
from skimqa.data.choices import ChoiceRecord, read_either

if TYPE_CHECKING:
    from skimqa import Skimmer


@shared.with_options
def fit(
    options: FitOptions,
    model: Annotated[str, Argument(help="A Hub name or a folder.")],
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for the skimmer, or the choice reader.")],
    head: Annotated[
        str, Option(help="hidden, attention (the paper's), or a BlockScorer of a --plugin.")
    ] = "hidden",
    block_size: Annotated[int | None, Option(help="Tokens.  [default: 8; attention: 32]")] = None,
    layer: Annotated[list[int] | None, Option(help="Skim after this layer; repeatable.")] = None,
    tune: Annotated[bool, Option("--tune", help="Add an adapter that skims harder.")] = False,
    joint: Annotated[bool, Option("--joint", help="Fine-tune the reader too.")] = False,
    index: Annotated[
        Path | None, Option(help="Find each answer's text in this index, in place of DATA's own.")
    ] = None,
    epochs: int | None = None,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: shared.Limit = None,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Fit and calibrate a skimmer, or train a multiple-choice reader. Run it again to resume.

    A skimmer needs no answers.
    """
    records = list(
        islice(read_records(data, keep_text=False) if index else read_either(data), limit)
    )
    if isinstance(records[0], ChoiceRecord):
        skimming = {"head": head != "hidden", "block_size": block_size, "layer": layer}
        refuse(skimming | {"tune": tune, "joint": joint}, "DATA is multiple choice")
        training = {"epochs": epochs, "seed": seed}
        return fit_choices(options, model, records, out, training, overwrite, as_json)
    refuse(dict.fromkeys(options.for_choices(), True), "DATA is not multiple choice")
    keywords = options.prepare()
    if index:
        from skimqa.search import Index
        from skimqa.search.labelling import supervise

        asked, records = len(records), list(supervise(Index.from_pretrained(index), records))
        note(f"found the answers of {len(records)} of the {asked} questions in {index}")
    import skimqa.fit as fitting

    settings = fitting.FitSettings(
        head=head,
        block_size=block_size,
        layers=layer,
        tune=tune,
        joint=joint,
        epochs=epochs,
        seed=seed,
    )
    skimmer = fitting.fit(
        model, records, out, settings, overwrite=overwrite, show_progress_bar=True, **keywords
    )
    _report(skimmer, as_json, f"{'--model' if joint else '--skim'} {out}")


@shared.with_options
def calibrate(
    options: shared.RunOptions,
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for the recalibrated skimmer.")],
    model: Annotated[str, Option(help="A Hub name or a folder.")] = DEFAULT_MODEL,
    skim: Annotated[Path | None, Option(help="The skimmer.  [default: the model's own]")] = None,
    limit: shared.Limit = None,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Measure a skimmer's operating points on your own questions. Answers are optional."""
    records, keywords = shared.load_records(data, limit), options.prepare()
    from skimqa.fit import recalibrate

    skimmer = recalibrate(
        model, records, out, skim=skim, overwrite=overwrite, show_progress_bar=True, **keywords
    )
    _report(skimmer, as_json, f"--skim {out}")


def _report(skimmer: "Skimmer", as_json: bool, usage: str) -> None:
    from accelerate import PartialState

    if not PartialState().is_main_process:
        return
    calibration = skimmer.description.calibration
    default = calibration.point_within(DEFAULT_MAX_LOSS)
    if as_json:
        print_json(msgspec.to_builtins(skimmer.description))
    else:
        print(f"On {calibration.questions} held-out questions, in {calibration.precision}:")
        _print_points("threshold", calibration.points, default.threshold if default else None)
        if calibration.passage_points:
            print(f"\nOn {calibration.passage_questions} with many passages:")
            margin = default.many.margin if default and default.many else None
            _print_points("margin", calibration.passage_points, margin)
    if not (default and default.threshold):
        note("no threshold is shown to lose under 1 F1: use more questions, or raise --max-loss")
    elif not default.many:
        note("too little was shown about choosing among passages, so all of them will be read")
    note(f"saved; use it with {usage}")


def _print_points(dial: str, points: list[Any], default: float | None) -> None:
    print(f"{dial:<9}  fewer FLOPs  estimated F1 loss (95% interval)")
    for point in points:
        value, loss = (
            getattr(point, dial),
            "{:.2f} ({:.2f} to {:.2f})".format(point.loss, *point.interval),
        )
        print(f"{value:<9}  {point.saving:>10.2f}x  {loss}{'  <- default' * (value == default)}")
