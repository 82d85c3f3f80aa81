"""Times a stage's settings, with no work shared, in turns with full fp32 reading."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

from skimqa.data import Record
from skimqa.measure import environment, time_systems
from skimqa.reader import Reader, Result
from skimqa.sweep.folder import check_same, write_json
from skimqa.sweep.stages import REFERENCE, Entry, Stage

_FEWEST, _MOST = 8, 64


def time_stage(
    stage: Stage,
    load: Callable[[], Reader],
    entries: list[Entry],
    full: Reader,
    records: list[Record],
    show_progress_bar: bool,
) -> None:
    config = stage.config
    records = records[: config.timed or min(max(len(records) // 10, _FEWEST), _MOST)]
    settings = {"timed": len(records), "repeats": config.repeats, **environment(full.device)}
    if stage.times.exists():
        check_same(stage.times, settings, f"Delete {stage.times.parent} to time again.")
        return

    def ask(reader: Reader, entry: Entry, some: Sequence[Record]) -> list[Result]:
        reader.jobs.text.forget()  # or only the first to come would pay for tokenising
        given = list(map(entry.given, some))
        return list(reader.results(given, entry.setting, 1, config.allow_no_answer))

    reader = load()
    systems = {REFERENCE.name: partial(ask, full, REFERENCE)}
    systems |= {entry.name: partial(ask, reader, entry) for entry in entries}
    timings = time_systems(systems, records, config.repeats, full.device, show_progress_bar)
    slowest, written = timings[REFERENCE.name].questions_per_second, {}
    for name, timing in timings.items():
        speed_up = timing.questions_per_second / slowest
        written[name] = asdict(timing) | {"speed_up": speed_up, "timed_on": settings}
    write_json(stage.times, {"settings": settings, "timings": written})
