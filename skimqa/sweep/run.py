"""`sweep`"""

import os
import random
import time
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from tqdm.auto import tqdm

from skimqa.data import Record, read_records
from skimqa.engine.precision import check_precision, resolve_device
from skimqa.fit import fit
from skimqa.measure import Log, Team, environment, identity
from skimqa.measure.provenance import digest
from skimqa.sweep import folder
from skimqa.sweep.config import SweepConfig
from skimqa.sweep.methods import parse
from skimqa.sweep.reading import read_entries
from skimqa.sweep.rows import Row, rows_of
from skimqa.sweep.stages import Entry, Stage
from skimqa.sweep.times import time_stage

Data = str | os.PathLike[str] | Iterable[Record | Mapping[str, Any]]
_REPORT_SECONDS, _SAMPLE_SEED = 60, 0


def sweep(
    data: Data,
    out: str | os.PathLike[str],
    config: SweepConfig | None = None,
    *,
    device: str | None = None,
    overwrite: bool = False,
    show_progress_bar: bool = False,
) -> list[Row]:
    """Measure every setting of `config`, write it all to `out`, and give `results.jsonl`'s rows.

    Call it again to resume. Among several processes, all but the first get no rows.
    """
    config, out = SweepConfig.load(**msgspec.to_builtins(config or SweepConfig())), Path(out)
    code = [method.code for words in config.methods for method in parse(words).values()]
    for precision in config.precisions:
        check_precision(precision, resolve_device(device))
    first, *fitted = (Stage(out, config, device, own) for own in (None, *config.fits()))
    records = _sample(data, config.limit, config.shuffle)
    training = _sample(config.fit_data, config.fit_limit, config.shuffle) if config.fit_data else []
    if config.passages and not any(record.passages for record in records):
        raise ValueError("Passage counts need questions that have passages.")

    team, full = Team.launched(device), first.reader()
    shape, shown = full.encoder.shape, show_progress_bar and team.leads
    stages: list[tuple[Stage, list[Entry]]] = [(first, first.entries(full, records))]
    for own in config.fits():
        own.settings.heads_for(shape)  # refused now, not after the other fits
    fitted_on = full.skimmer.description.fitted_on if full.skimmer else {}
    about = {
        "model": config.model,
        "data": os.fspath(data) if isinstance(data, str | os.PathLike) else None,
        "sample_seed": _SAMPLE_SEED if config.shuffle else None,
        "skimmer_seed": fitted_on.get("settings", {}).get("seed"),
        "environment": environment(full.device) | {"processes": team.size},
    }
    settings = msgspec.to_builtins(config) | {"timed": None, "repeats": None}  # see `time_stage`
    settings |= {"questions": digest(records), "fit questions": digest(training)}
    settings |= {"reader": identity(full), "policy code": code}
    team.lead(partial(folder.claim, out, settings, about, overwrite))

    longest = full.jobs.cutter.length
    padded_window = shape.full_flops(longest) - shape.span_head_flops(longest)

    def report(questions: int, finished: bool = False) -> list[Row]:
        rows = rows_of(stages, records[:questions], padded_window)
        folder.write_tables(out, rows := [row | about | {"finished": finished} for row in rows])
        return rows

    due = time.monotonic()
    for stage in (first, *fitted):
        if stage.fit:
            _fit(stage, training, overwrite, show_progress_bar)
        reader = stage.reader() if stage.fit else full
        if stage.fit:
            stages.append((stage, stage.entries(reader, records)))
        entries = stages[-1][1]
        log = Log(stage.predictions, identity(reader) | {"rows": [e.name for e in entries]}, about)
        work = partial(read_entries, reader, entries, config.allow_no_answer)
        with tqdm(desc=stage.name, total=len(records), unit="question", disable=not shown) as bar:
            for done in log.fill(records, work, team):
                bar.update(done - bar.n)
                # All rows cover the same questions, and a later stage takes none away.
                ready = done > log.resumed and (not stage.fit or done == len(records))
                if team.leads and ready and time.monotonic() >= due:
                    report(done)
                    due = time.monotonic() + _REPORT_SECONDS
    if not team.leads:  # the leader is timed with the machine to itself
        return []
    if config.timed != 0:
        report(len(records))
        for stage, entries in stages:
            load = stage.reader if stage.fit else lambda: full
            time_stage(stage, load, entries, full, records, shown)
    from skimqa.sweep.plots import save_plots

    save_plots(rows := report(len(records), finished=True), out / "plots")
    return rows


def _sample(data: Data, limit: int | None, shuffle: bool) -> list[Record]:
    records = list(islice(read_records(data), None if shuffle else limit))
    if not records:
        raise ValueError("There are no questions to sweep on.")
    if shuffle:
        random.Random(_SAMPLE_SEED).shuffle(records)
    return records[:limit]


def _fit(stage: Stage, records: list[Record], overwrite: bool, show_progress_bar: bool) -> None:
    """Even `overwrite` keeps a skimmer that the same fit would make again."""
    assert stage.fit is not None
    run = partial(fit, stage.config.model, records, stage.folder, stage.fit.settings)
    options: Any = stage.reader_options | {"show_progress_bar": show_progress_bar}
    try:
        run(**options)
    except FileExistsError:
        if not overwrite:
            raise
        run(**options, overwrite=True)
