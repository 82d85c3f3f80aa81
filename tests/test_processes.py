"""Two real processes against one. A launch is slow, so one runs every command."""

import json

import pytest
import running
import tiny

from skimqa.measure import log
from skimqa.measure.log import read_lines

cli = pytest.fixture(running.cli)
# int8 rounding would magnify a difference in a float's last digit.
FAST = ["--device", "cpu", "--max-loss", "100", "--precision", "fp32"]

SCRIPT = """
import os
from skimqa.cli import main
from skimqa.measure import log

log.CHUNK_QUESTIONS = 4
for command, status in {commands!r}:
    try:
        main(command)
    except SystemExit as end:
        assert (end.code or 0) == status, (os.environ["RANK"], command)
"""


def assert_same_lines(one, two):
    """But for a score's last digits, which torch's float products do not always repeat."""
    for first, second in zip(read_lines(one), read_lines(two), strict=True):
        assert first.pop("score", 0) == pytest.approx(second.pop("score", 0), abs=1e-5)
        assert first == second


def test_two_processes_give_what_one_gives(cli, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "CHUNK_QUESTIONS", 4)
    items = [item | {"answers": item["context"].split()[:9]} for item in tiny.items(11, seed=6)]
    running.write_lines(tmp_path / "in.jsonl", items)  # chunks of 4, 4 and 3
    too_long = {"question": "road " * 500, "context": "slate"}
    running.write_lines(tmp_path / "bad.jsonl", [*items[:4], too_long, *items[5:]])
    sweep = ["sweep", "in.jsonl", "--timed", "0", "--out"]
    commands = [
        (["predict", "bad.jsonl", "--out", "two.jsonl"], 1),  # only the second process meets it
        (["predict", "in.jsonl", "--out", "two.jsonl", "--json"], 0),
        (["predict", "in.jsonl", "--out", "two.jsonl", "--stride", "9"], 1),  # only the first
        (["eval", "in.jsonl", "--json", "--against-full"], 0),
        (["eval", "in.jsonl", "--json", "--limit", "1"], 0),
        ([*sweep, "two", "--json"], 0),
    ]
    model = ["--model", str(saved / "model"), "--skim", str(saved / "skimmer"), *FAST]
    script = SCRIPT.format(commands=[(words + model, status) for words, status in commands])
    (tmp_path / "script.py").write_text(script)
    printed = [line for line in running.launch("script.py").splitlines() if line.startswith("{")]
    predicted, evaluated, single, swept = map(json.loads, printed)

    cli("predict", "in.jsonl", "--out", "one.jsonl", *FAST)
    assert (predicted["resumed"], predicted["questions"], single["questions"]) == (4, 11, 1)
    assert_same_lines(tmp_path / "one.jsonl", tmp_path / "two.jsonl")

    alone = json.loads(cli("eval", "in.jsonl", "--json", "--against-full", *FAST))
    assert evaluated["environment"]["processes"] == 2
    assert all(evaluated[key] == alone[key] for key in ("questions", "f1", "flops"))
    assert evaluated["against_full"]["changed"] == alone["against_full"]["changed"]

    monkeypatch.setattr("skimqa.sweep.plots.save_plots", lambda *_: None)
    cli(*sweep, "one", *FAST)
    assert swept["results"][0]["environment"]["processes"] == 2
    assert_same_lines(*(tmp_path / out / "predictions/model.jsonl" for out in ("one", "two")))
