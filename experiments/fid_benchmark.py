"""The shipped Fusion-in-Decoder: memory with 100 passages a question, and speed with 20.

python experiments/fid_benchmark.py DATA_FOLDER
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from common import one_at_a_time, print_table, sample, texts
from fid_train import MODEL
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from skimqa import Policy, Reader
from skimqa.engine.adapter import Merged
from skimqa.measure.timing import interleaved, peak_memory

QUESTIONS, TURN = 80, 20
PLAIN, PLAIN_STEP = "transformers fp32, all 20", 10  # it reads every tenth, and is scaled by FLOPs


@torch.inference_mode()
def with_transformers(reader: Reader, records: list) -> list[str]:
    """Passages are encoded in length-sorted batches of four, and `generate` sees no padding."""
    model, answers = reader.model, []
    for job in reader.jobs.each(records):
        rows, states = sorted((torch.tensor(w.ids) for w in reader.jobs.windows(job)), key=len), []
        for first in range(0, len(rows), 4):
            ids = pad_sequence(rows[first : first + 4], batch_first=True)
            states.append(model.encoder(ids, ids > 0).last_hidden_state[ids > 0])
        memory = BaseModelOutput(torch.cat(states)[None])
        written = model.generate(encoder_outputs=memory, min_new_tokens=1, max_new_tokens=30)
        answers.append(reader.tokenizer.decode(written[0], skip_special_tokens=True))
    return answers


def fresh(reader: Reader, read, records: list) -> list:
    reader.jobs.text.forget()
    return read(records)


def memory(reader: Reader, records: list) -> None:
    """Eight such questions fill one of the reader's batches."""
    passages = [passage for record in records for passage in record.passages]
    wide = [replace(r, passages=tuple(passages[20 * i :][:100])) for i, r in enumerate(records[:8])]
    for label, max_loss in {"by default": None, "all read in fp32": 0}.items():
        peak = peak_memory(partial(reader.ask_many, wide, max_loss=max_loss))
        print(f"8 questions of 100 passages, {label}: the process peaks at {peak / 1e9:.2f} GB")


def speed(default: Reader, records: list) -> None:
    whole = Reader(default.model, default.tokenizer, skim=Policy(), precision=default.precision)
    for linear, update in default.skimmer.adapter.of(default.model).items():
        linear.weight.data = Merged(linear, update).weight  # the readers have their own copies
    same = f"skimqa {whole.precision}, all 20"
    systems = {
        "Default, `ask_many`": partial(fresh, default, default.ask_many),
        "Default, `ask`": partial(fresh, default, partial(one_at_a_time, default)),
        same: partial(fresh, whole, whole.ask_many),
        PLAIN: partial(fresh, whole, lambda own: with_transformers(whole, own[::PLAIN_STEP])),
    }
    for system in systems.values():
        system(records[-1:])
    timed = interleaved(systems, records, TURN)
    seconds = {label: own.seconds for label, own in timed.items()}
    work = [result.cost.flops for result in timed[same].outputs]
    seconds[PLAIN] *= sum(work) / sum(work[::PLAIN_STEP])
    rows = [
        {
            "System": label,
            "ms a question": f"{1000 * own / len(records):.0f}",
            "Against the same precision": f"{seconds[same] / own:.2f}×",
            "Against transformers": f"{seconds[PLAIN] / own:.1f}×",
        }
        for label, own in seconds.items()
    ]
    print_table(f"{len(records)} questions, {torch.get_num_threads()} threads", rows)
    pairs = list(zip(timed[PLAIN].outputs, texts(timed[same].outputs)[::PLAIN_STEP], strict=True))
    print(f"transformers agrees with {same} on {sum(a == b for a, b in pairs)} of {len(pairs)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    records = sample(parser.parse_args().data, "eval/squad-open-20", QUESTIONS)
    reader = Reader.from_pretrained(MODEL, device="cpu")
    memory(reader, records)
    speed(reader, records)
