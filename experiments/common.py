"""What the recipes share: seeded samples of a data folder, and the stock model's cached answers."""

import json
import random
from pathlib import Path

import numpy as np

from skimqa import DEFAULT_MODEL, Reader
from skimqa.data import Record, read_records
from skimqa.metrics import paired_interval, score_answers

RUNS = Path("runs")


def sample(data: Path, name: str, count: int | None = None, skip: int = 0) -> list[Record]:
    """Questions of `data/name.*` in a fixed random order, so a smaller sample is a prefix."""
    records = list(read_records(next(data.glob(f"{name}.json*"))))
    random.Random(0).shuffle(records)
    return records[skip:][:count]


def stock_answers(
    records: list[Record], name: str, model: str = DEFAULT_MODEL, allow_no_answer: bool = False
) -> list[list[tuple[str, float]]]:
    """The full fp32 reader's five best (text, score) for each record. Resumes where it stopped.

    The packed runner in fp32 gives the stock model's logits, as the tests hold, in half the time.
    Delete `runs/stock` after a change to windows or decoding.
    """
    label = f"{Path(name).name}{'-abstaining' if allow_no_answer else ''}"
    path = RUNS / "stock" / Path(model).name / f"{label}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    known = dict(map(json.loads, path.read_text().splitlines()))
    if missing := [record for record in records if record.id not in known]:
        reader = Reader.from_pretrained(model, skim=False, precision="fp32")
        for first in range(0, len(missing), 10):
            batch = missing[first : first + 10]
            results = reader.ask_many(batch, top_k=5, allow_no_answer=allow_no_answer)
            with path.open("a") as file:
                for record, result in zip(batch, results, strict=True):
                    known[record.id] = [(answer.text, answer.score) for answer in result.answers]
                    file.write(json.dumps([record.id, known[record.id]]) + "\n")
    return [known[record.id] for record in records]


def one_at_a_time(reader: Reader, records: list[Record]) -> list:
    return [reader.ask(r.question, r.context, passages=r.passages) for r in records]


def texts(outputs: list) -> list[str]:
    """The best answers, from results or from a peer's plain strings."""
    return [output if isinstance(output, str) else output.answers[0].text for output in outputs]


def f1_scores(records: list[Record], answers: list[str]) -> np.ndarray:
    return score_answers(answers, [record.answers for record in records]).f1


def f1_change(records: list[Record], answers: list[str], stock: list[str]) -> dict[str, str]:
    """`stock` may answer only the first questions, and then the change is over those."""
    own = f1_scores(records, answers)
    change = paired_interval(own[: len(stock)], f1_scores(records[: len(stock)], stock))
    interval = f"{change.mean:+.2f} ({change.low:+.2f}, {change.high:+.2f})"
    return {"F1": f"{own.mean():.2f}", "Against stock fp32": interval}


def print_table(title: str, rows: list[dict]) -> None:
    print(f"\n{title}\n")
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
