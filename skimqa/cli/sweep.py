"""`skimqa sweep`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from skimqa.cli import options as shared
from skimqa.cli.terminal import note, print_json, wants_progress


def _list(words: str) -> Any:
    return Option(help=f"{words}; repeatable, or with commas.")


@shared.with_options
def sweep(
    options: shared.RunOptions,
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for results, tables and plots.")],
    config: Annotated[Path | None, Option(help="A TOML file. Flags replace its keys.")] = None,
    model: Annotated[str | None, Option(help="A Hub name or a folder.")] = None,
    skim: Annotated[str | None, Option(help="A folder made by `skimqa fit`.")] = None,
    no_skim: Annotated[bool, Option("--no-skim", help="Use no skimmer.")] = False,
    method: Annotated[
        list[str] | None, Option(help="NAME, NAME=VALUE,VALUE or NAME+NAME; repeatable.")
    ] = None,
    max_loss: Annotated[list[str] | None, _list("For the method default")] = None,
    threshold: Annotated[list[str] | None, _list("For block-skim")] = None,
    budget: Annotated[list[str] | None, _list("Layers a question, for greedy and learned")] = None,
    passages: Annotated[list[str] | None, _list("Give the reader only the first so many")] = None,
    precision: Annotated[list[str] | None, _list("auto, fp32, bf16, int8 or fp16")] = None,
    no_baselines: Annotated[
        bool, Option("--no-baselines", help="Leave out top-k and random dropping.")
    ] = False,
    ranker: Annotated[str | None, Option(help="A cross-encoder, as one more baseline.")] = None,
    fit_data: Annotated[str | None, Option(help="Fit skimmers on these questions.")] = None,
    fit_limit: Annotated[int | None, Option(help="Fit on only the first questions.")] = None,
    block_size: Annotated[list[str] | None, _list("To fit")] = None,
    layers: Annotated[
        list[str] | None, Option(help="One fit's skimming layers, as 2,4,6; repeatable.")
    ] = None,
    seed: Annotated[list[str] | None, _list("To fit")] = None,
    timed: Annotated[
        int | None, Option(help="Questions to time, or 0.  [default: a tenth, from 8 to 64]")
    ] = None,
    repeats: Annotated[int | None, Option(help="Timed passes.  [default: 3]")] = None,
    limit: shared.Limit = None,
    shuffle: Annotated[bool, Option("--shuffle", help="Limits take a seeded sample.")] = False,
    allow_no_answer: shared.NoAnswer = False,
    overwrite: shared.Overwrite = False,
    as_json: shared.AsJson = False,
) -> None:
    """Measure accuracy against FLOPs and time, beside baselines. Run it again to resume."""
    if skim and no_skim:
        raise ValueError("Give either --skim or --no-skim, not both.")
    methods = [*(method or ()), *(f"default={losses}" for losses in max_loss or ())]
    lists = {
        "methods": methods,
        "thresholds": _values(threshold, float),
        "budgets": _values(budget, int),
        "passages": _values(passages, int),
        "precisions": _values(precision, str.strip),
        "block_sizes": _values(block_size, int),
        "layers": [_values([listed], int) for listed in layers or ()],
        "seeds": _values(seed, int),
    }
    keys: dict[str, Any] = options.prepare() | {
        key: values or None for key, values in lists.items()
    }
    keys |= {"model": model, "skim": False if no_skim else skim, "ranker": ranker, "limit": limit}
    keys |= {"fit_data": fit_data, "fit_limit": fit_limit, "timed": timed, "repeats": repeats}
    keys |= {"shuffle": shuffle or None, "allow_no_answer": allow_no_answer or None}
    keys["baselines"] = False if no_baselines else None
    if keys["max_answer_len"] == shared.RunOptions.max_answer_len:
        del keys["max_answer_len"]
    device = keys.pop("device")
    import skimqa.sweep as sweeping
    from skimqa.sweep.tables import table

    settings = sweeping.SweepConfig.load(config, **{k: v for k, v in keys.items() if v is not None})
    rows = sweeping.sweep(
        data, out, settings, device=device, overwrite=overwrite, show_progress_bar=wants_progress()
    )
    if not rows:
        return
    if as_json:
        print_json({"out": str(out), "results": rows})
    else:
        print(table(rows), end="")
    if not rows[0]["labelled"]:
        note("there are no gold answers, so EM and F1 are against full reading's answers")
    note(f"results, tables and plots are in {out}")


def _values(given: list[str] | None, kind: Any) -> list[Any]:
    try:
        return [kind(value) for listed in given or () for value in listed.split(",")]
    except ValueError:
        expected = "whole numbers" if kind is int else "numbers"
        raise ValueError(f"Expected {expected} with commas between, not {given}.") from None
