"""Every way to call skimqa, on small and large inputs.

python experiments/interfaces.py DATA_FOLDER [doors] [large-model] [commands]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import peers
import psutil
import torch
import transformers
from common import one_at_a_time, print_table, sample

import skimqa
from skimqa import Reader
from skimqa.measure import clocked, interleaved

LARGE = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"


def rates(systems, records, turn):
    interleaved(systems, records[:2], turn)
    timed = interleaved(systems, records[2:], turn)
    return {name: f"{len(own.outputs) / own.seconds:.1f}" for name, own in timed.items()}


def on_one_thread(system, records):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return system(records)
    finally:
        torch.set_num_threads(threads)


def doors(data):
    reader, answer, rows = Reader.from_pretrained(), skimqa.pipeline(skimqa.DEFAULT_MODEL), []
    systems = {
        "`ask_many`": reader.ask_many,
        "`ask`": partial(one_at_a_time, reader),
        "`pipeline`": lambda some: [answer(question=r.question, context=r.context) for r in some],
        "`ask_many`, one thread": partial(on_one_thread, reader.ask_many),
    }
    for name, count, turn in (("eval/reddit", 98, 48), ("eval/covid-qa", 14, 6)):
        records = sample(data, name, count, skip=200)
        list(reader.jobs.each(records))  # or the first system would tokenise for the others
        rows.append({"Data": name, **rates(systems, records, turn)})
    print_table("Questions a second", rows)


def large_model(data):
    reader = Reader.from_pretrained(LARGE, skim=False)
    systems = {
        f"skimqa, {reader.precision}": reader.ask_many,
        "skimqa, int8": Reader(
            reader.model, reader.tokenizer, skim=False, precision="int8"
        ).ask_many,
        "transformers fp32": peers.Peer(
            reader, peers.transformers_forward(reader.model, torch.float32)
        ),
    }
    row = rates(systems, sample(data, "eval/squad-dev", 18), 8)
    print_table("bert-large with no skimmer, questions a second", [row])


def command(label, *arguments):
    def run():
        words = [sys.executable, "-m", "skimqa", *map(str, arguments)]
        process, peak = psutil.Popen(words, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            psutil.wait_procs([process], timeout=0.05)
        return peak

    peak, seconds = clocked(run)
    return {"Command": label, "Seconds": f"{seconds:.1f}", "Peak memory": f"{peak / 1e9:.2f} GB"}


def commands(data):
    """With a reader of one tiny layer, what is left of `predict` is its own overhead."""
    records, rows = sample(data, "eval/squad-dev"), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(skimqa.DEFAULT_MODEL)
        sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
        config = transformers.AutoConfig.from_pretrained(
            skimqa.DEFAULT_MODEL, num_hidden_layers=1, **sizes
        )
        for part in (tokenizer, transformers.AutoModelForQuestionAnswering.from_config(config)):
            part.save_pretrained(folder / "tiny")
        tiny = ["--model", folder / "tiny", "--no-skim"]
        for count, options in ((500, []), (10_000, tiny), (100_000, tiny)):
            path, out = folder / f"{count}.jsonl", folder / f"{count}-answers.jsonl"
            chosen = (records[index % len(records)] for index in range(count))
            lines = ({"question": r.question, "context": r.context} for r in chosen)
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
            label = f"`predict`, {count:,} questions{', tiny reader' if options else ''}"
            rows.append(command(label, "predict", path, "--out", out, *options))
            assert len(out.read_text().splitlines()) == count
    print_table("Whole commands, loading included", rows)


if __name__ == "__main__":
    parts = {"doors": doors, "large-model": large_model, "commands": commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given.data)
