import mmap
from unittest import mock

import numpy as np
import psutil
import pytest
import torch

from skimqa.measure import time_systems, timing


def test_systems_warm_up_take_turns_and_are_summarised(monkeypatch):
    now, calls = [0.0], []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def system(name, factor):
        def run(items):
            now[0] += factor * sum(items) + (1000 if name not in calls else 0)  # a cold start
            calls.append(name)
            return items

        return run

    timings = time_systems({"a": system("a", 1), "b": system("b", 2)}, range(21), repeats=2)
    assert "".join(calls[:10]) == "ab" + "abba" + "abba"
    assert timings["a"].passes == [210, 210] and timings["b"].questions_per_second == 21 / 420
    assert (timings["a"].median_ms, timings["a"].p95_ms) == pytest.approx((10_000, 19_000))


def test_peak_memory_sees_what_is_freed_before_the_end(monkeypatch):
    before, real, samples = psutil.Process().memory_info().rss, psutil.Process.memory_info, []
    monkeypatch.setattr(psutil.Process, "memory_info", lambda p: samples.append(1) or real(p))

    def work():
        block = np.frombuffer(mmap.mmap(-1, 100 << 20), np.uint8)  # malloc could reuse its pages
        block[:], seen = 1, len(samples)
        while len(samples) < seen + 2:
            block[0] += 0

    assert timing.peak_memory(work) > before + (90 << 20)


def test_a_gpu_is_timed_by_events_that_enclose_the_work():
    with mock.patch("torch.cuda") as cuda:
        cuda.Event.return_value.elapsed_time.return_value = 250
        assert timing.clocked(cuda.work, torch.device("cuda"))[1] == 0.25
    steps = [call[0].removeprefix("Event().") for call in cuda.mock_calls]
    order = [step for step in steps if step in ("synchronize", "record", "work")]
    assert order == ["synchronize", "record", "work", "record", "synchronize"]
