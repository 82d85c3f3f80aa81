"""Runs the code of docs/policies.md."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import running
import tiny

from skimqa import Reader
from skimqa.cli import main
from skimqa.measure import audit_flops
from skimqa.measure.log import read_lines

GUIDE = (Path(__file__).parent.parent / "docs/policies.md").read_text(encoding="utf-8")
*CLASSES, USAGE = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
(COMMANDS,) = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)


def status(command):
    with pytest.raises(SystemExit) as end:
        main(shlex.split(command)[1:])
    return end.value.code or 0


def test_the_guide_works_as_written(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    monkeypatch.setattr("skimqa.sweep.plots.save_plots", lambda *_: None)
    shutil.copytree(saved / "model", "my-model")
    Path("mine.py").write_text("\n".join(CLASSES))
    running.write_lines(Path("fit.jsonl"), tiny.items(20))
    running.write_lines(Path("dev.jsonl"), items := tiny.items(3, seed=2))
    assert len(CLASSES) == 3 and all(len(code.splitlines()) < 25 for code in CLASSES)

    exec(USAGE, made := {})
    assert made["result"].answers and made["trace"].flops < made["trace"].full_flops
    for margin, layers in ((-1e9, 4), (1e9, 12)):
        own = Reader.from_pretrained("my-model", skim=False, scheduler=made["UntilSure"](margin))
        assert own.ask("Which?", passages=["sea", "road", "slate"]).cost.layers == layers
    probed = Reader.from_pretrained("my-model", skim="my-probe", max_loss=100, precision="fp32")
    assert {type(head).__name__ for head in probed.skimmer.heads.values()} == {"Probe"}
    ledger, counted = audit_flops(probed, items)
    assert counted.heads == ledger.heads > 0

    assert [status(command) for command in COMMANDS.splitlines()] == [0, 0]
    rows = list(read_lines(Path("mine/results.jsonl")))
    assert {row["method"] for row in rows} >= {"block-skim", "Overlap", "UntilSure+Overlap"}
    mild, harsh = (row["saving"] for row in rows if row["method"] == "Overlap")
    assert 1 < mild < harsh

    Path("mine.py").write_text("\n".join(CLASSES).replace("size=16", "size=4"))
    capsys.readouterr()
    assert [status(command) for command in COMMANDS.splitlines()] == [1, 1]
    assert "policy code" in capsys.readouterr().err


def test_a_skimmer_cannot_load_code(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(saved / "skimmer", "skimmer")
    about = json.loads(Path("skimmer/skimmer.json").read_text())
    about["heads"]["kind"] = "absent.py:Head"
    Path("skimmer/skimmer.json").write_text(json.dumps(about))
    Path("absent.py").write_text("raise SystemExit")
    with pytest.raises(ValueError, match=r"hidden, attention.*--plugin"):
        Reader.from_pretrained(saved / "model", skim="skimmer")
