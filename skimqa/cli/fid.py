"""`skimqa train-fid`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skimqa.cli import options as shared
from skimqa.cli.terminal import note


@shared.with_options
def train_fid(
    options: shared.RunOptions,
    model: Annotated[str, Argument(help="A T5: a Hub name or a folder.")],
    data: shared.Data,
    out: Annotated[Path, Option(help="The folder for the trained reader.")],
    rank: Annotated[int, Option(help="Of LoRA's updates; 0 trains every weight.")] = 16,
    steps: Annotated[int | None, Option(help="[default: one pass over the data]")] = None,
    batch: Annotated[int, Option(help="Questions in a step.")] = 4,
    passages: Annotated[int, Option(help="The most passages read for a question.")] = 20,
    rate: Annotated[float | None, Option(help="[default: 1e-3; rank 0: 1e-4]")] = None,
    checkpointing: Annotated[
        bool, Option("--checkpointing", help="Trade time for memory.")
    ] = False,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: shared.Limit = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a T5 as Fusion-in-Decoder on passages and answers. Run it again to resume."""
    records, keywords = shared.load_records(data, limit), options.prepare()
    from skimqa.fit import fid_training

    settings = fid_training.FidTraining(
        rank=rank,
        steps=steps,
        batch=batch,
        passages=passages,
        rate=rate,
        checkpointing=checkpointing,
        seed=seed,
    )
    del keywords["max_answer_len"]
    fid_training.train_fid(
        model, records, out, settings, overwrite=overwrite, show_progress_bar=True, **keywords
    )
    note(f"saved; make it adaptive with: skimqa fit {out} DATA --out {out}")
