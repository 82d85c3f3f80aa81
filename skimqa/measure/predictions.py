"""The lines of `skimqa predict`, and the official SQuAD predictions file."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from skimqa.data import Record
from skimqa.measure.log import read_lines
from skimqa.reader import Answer, Result
from skimqa.reader.skimmer import write_atomically


def prediction(record: Record, result: Result) -> dict[str, Any]:
    best: Answer | None = result.answers[0] if result.answers else None
    return {
        "id": record.id,
        "answer": best.text if best else "",
        "score": best.score if best else 0.0,
        **{name: best and getattr(best, name) for name in ("start", "end", "passage")},
    }


def write_squad(predictions: Path, out: Path, overwrite: bool = False) -> None:
    """One JSON object from id to answer. An earlier file may only be added to."""
    answers: dict[str, str] = {}
    for line in read_lines(predictions):
        if line["id"] in answers:
            raise ValueError(f"Two questions have the id {line['id']}, so {out} would lose one.")
        answers[line["id"]] = line["answer"]
    if not overwrite and out.exists() and out.stat().st_size and not _within(out, answers):
        raise FileExistsError(
            f"{out} holds something else. Choose another --squad-out; {predictions} is complete, "
            "so no question will be read again."
        )
    write_atomically(out, f"{json.dumps(answers, indent=1)}\n".encode())


def _within(path: Path, answers: dict[str, str]) -> bool:
    with suppress(ValueError):
        earlier = json.loads(path.read_bytes())
        return isinstance(earlier, dict) and earlier.items() <= answers.items()
    return False
