"""Helpers for tests of the command line."""

import json
import os
import socket
import subprocess
import sys

import pytest

from skimqa import Reader
from skimqa.cli import main
from skimqa.engine.adapter import Adapter


def cli(saved, capsys, tmp_path, monkeypatch):
    """For `pytest.fixture`: runs a command on the tiny model, and gives its output or its error."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments, status=0):
        model = ["--model", saved / "model", "--skim", saved / "skimmer"]
        named = command in ("fit", "index") or "--model" in arguments
        model = [] if named else model
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main([str(word) for word in (command, *model, *arguments)])
        out, err = capsys.readouterr()
        assert (end.value.code or 0) == status, err
        return out if status == 0 else err

    return run


def tuned_reader(saved):
    """The saved skimmer, with an adapter that changes every answer."""
    plain = Reader.from_pretrained(saved / "model", skim=saved / "skimmer")
    adapter = Adapter.fresh(plain.model, [parts.up for parts in plain.encoder.parts], rank=4)
    for update in adapter.updates.values():
        update.up.data += 1
    plain.skimmer.adopt(adapter)
    plain.skimmer.save_pretrained(saved / "tuned")
    return Reader(
        plain.model, plain.tokenizer, skim=saved / "tuned", max_loss=100, precision="fp32"
    )


def write_lines(path, items):
    path.write_text("".join(json.dumps(item) + "\n" for item in items))


def launch(script):
    """What a Python file prints when accelerate runs it in two CPU processes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = "--multi_gpu --num_processes 2 --num_machines 1 --main_process_ip 127.0.0.1"
    command = ["-m", "accelerate.commands.launch", *options.split(), "--main_process_port", port]
    settings = {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    words = [sys.executable, *map(str, command), script]
    return subprocess.check_output(words, env=os.environ | settings, text=True)
