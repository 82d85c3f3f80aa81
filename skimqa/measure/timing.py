"""Times rival systems in turns, so that a machine's changing speed treats them alike."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import psutil  # type: ignore[import-untyped, unused-ignore]
import torch
from tqdm.auto import tqdm

from skimqa.engine.checks import check_count

type Systems[Item] = Mapping[str, Callable[[Sequence[Item]], Sequence[Any]]]

_CPU = torch.device("cpu")
_SAMPLE_SECONDS = 0.002


@dataclass
class Timed:
    outputs: list[Any] = field(default_factory=list)  # one for each item
    turns: list[float] = field(default_factory=list)  # seconds

    @property
    def seconds(self) -> float:
        return sum(self.turns)


@dataclass(frozen=True)
class Timing:
    questions_per_second: float  # in the median pass
    median_ms: float  # for one question on its own
    p95_ms: float
    peak_bytes: int
    passes: list[float]  # seconds for all questions in one call
    latencies: list[float]  # seconds for each question on its own


def clocked[Item](work: Callable[[], Item], device: torch.device = _CPU) -> tuple[Item, float]:
    """What `work` returns, and its seconds: by CUDA events on a GPU, else by the wall clock."""
    if device.type != "cuda":
        began = time.perf_counter()
        return work(), time.perf_counter() - began
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize(device)
    start.record(torch.cuda.current_stream(device))
    outcome = work()
    stop.record(torch.cuda.current_stream(device))
    stop.synchronize()
    return outcome, start.elapsed_time(stop) / 1000


def peak_memory(work: Callable[[], object], device: torch.device = _CPU) -> int:
    """Bytes during `work`: of tensors on a GPU, else the whole process's resident memory."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        work()
        return torch.cuda.max_memory_allocated(device)
    process, finished = psutil.Process(), threading.Event()
    peak: int = process.memory_info().rss

    def watch() -> None:  # the system's own high-water mark cannot be reset between systems
        nonlocal peak
        while not finished.wait(_SAMPLE_SECONDS):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        finished.set()
        watcher.join()
    return peak


def interleaved[Item](
    systems: Systems[Item],
    items: Sequence[Item],
    turn: int,
    show_progress_bar: bool = False,
    device: torch.device = _CPU,
) -> dict[str, Timed]:
    """Each system handles every `turn` items in its turn; who goes first rotates."""
    names, timed = list(systems), {name: Timed() for name in systems}
    with tqdm(total=len(items), unit="question", disable=not show_progress_bar) as bar:
        for number, start in enumerate(range(0, len(items), turn)):
            batch, first = items[start : start + turn], number % len(names)
            for name in names[first:] + names[:first]:
                outputs, seconds = clocked(partial(systems[name], batch), device)
                timed[name].turns.append(seconds)
                timed[name].outputs += outputs
            bar.update(len(batch))
    return timed


def time_systems[Item](
    systems: Systems[Item],
    items: Sequence[Item],
    repeats: int = 3,
    device: torch.device = _CPU,
    show_progress_bar: bool = False,
) -> dict[str, Timing]:
    """An untimed pass that warms up and watches memory, `repeats` passes, then item by item."""
    check_count("repeats", repeats, 1)
    check_count("The number of items", len(items), 1)
    peaks = {name: peak_memory(partial(system, items), device) for name, system in systems.items()}
    passes = interleaved(systems, [*items] * repeats, len(items), show_progress_bar, device)
    singles, timings = interleaved(systems, items, 1, show_progress_bar, device), {}
    for name in systems:
        whole, each = passes[name].turns, singles[name].turns
        median, p95 = (1000 * np.percentile(each, (50, 95))).tolist()
        speed = len(items) / float(np.median(whole))
        timings[name] = Timing(speed, median, p95, peaks[name], whole, each)
    return timings
