"""How long a new process takes to print help, and to have a cached model ready.

python experiments/start_up.py
"""

import argparse
import os
import subprocess
import sys
import time
from statistics import median

from common import print_table

from skimqa import DEFAULT_MODEL

PLAIN = """
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
model = AutoModelForQuestionAnswering.from_pretrained({0!r})
tokenizer = AutoTokenizer.from_pretrained({0!r})
"""
OURS = "from skimqa import Reader; reader = Reader.from_pretrained({0!r})"


def seconds(*arguments: str) -> float:
    """From before the interpreter starts until it prints its first line."""
    began, offline = time.perf_counter(), os.environ | {"HF_HUB_OFFLINE": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-u", *arguments], env=offline, **pipes) as process:
        if not process.stdout.readline():
            raise SystemExit(f"This failed. Is the model in the cache? {arguments}")
        taken = time.perf_counter() - began
        process.kill()
    return taken


def main(model: str, rounds: int) -> None:
    programs = {
        "`skimqa --help`": ("-m", "skimqa", "--help"),
        "transformers": ("-c", f"{PLAIN.format(model)}\nprint()"),
        "`Reader.from_pretrained`": ("-c", f"{OURS.format(model)}\nprint()"),
    }
    times = [{name: seconds(*words) for name, words in programs.items()} for _ in range(rounds)]
    middle = {name: median(own[name] for own in times) for name in programs}
    rows = [{"Ready": name, "Seconds": f"{own:.2f}"} for name, own in middle.items()]
    ratio = middle["`Reader.from_pretrained`"] / middle["transformers"]
    print_table(f"Medians of {rounds}. The reader takes {ratio:.2f} times as long.", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
