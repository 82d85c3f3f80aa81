"""Compares `skimqa.pipeline` with the question-answering pipeline of transformers 5.2.

    pip install --no-deps --target old transformers==5.2.0 \\
        "huggingface-hub<2" "tokenizers<0.23" "kernels<0.11"
    PYTHONPATH=old python experiments/old_pipeline.py DATA --record
    python experiments/old_pipeline.py DATA

One question in ten has a context of several windows, cut from its article.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from common import RUNS, print_table, sample

LONG_CHARACTERS = 3200


def examples(data: Path, count: int) -> list[dict]:
    short = sample(data, "eval/squad-dev", count - count // 10)
    made = [{"question": record.question, "context": record.context} for record in short]
    for record in sample(data, "eval/squad-articles", count // 10):
        start = max(0, record.answer_starts[0] - LONG_CHARACTERS // 2)
        context = record.context[start : start + LONG_CHARACTERS]
        made.append({"question": record.question, "context": context})
    return made


def record_old(model: str, items: list[dict], path: Path) -> None:
    """Resumes where it stopped."""
    from transformers import pipeline

    old = pipeline("question-answering", model=model)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        file.seek(0)
        for item in items[len(file.readlines()) :]:
            print(json.dumps(old(**item)), file=file, flush=True)


def compare(model: str, items: list[dict], path: Path) -> None:
    import skimqa

    old = list(map(json.loads, path.read_text().splitlines()))
    new = skimqa.pipeline(model, skim=False, precision="fp32")(items)
    pairs, rows = list(zip(old, new, strict=True)), []
    cut = len(items) - len(items) // 10
    for name, part in (("Paragraphs", pairs[:cut]), ("Long contexts", pairs[cut:])):
        same = [(a, b) for a, b in part if all(a[k] == b[k] for k in ("answer", "start", "end"))]
        gaps = [abs(min(a["score"], 1) - b["score"]) for a, b in same]
        rows.append(
            {
                "Input": name,
                "Questions": len(part),
                "Same text and offsets": len(same),
                "Score gap, 99th percentile": f"{np.percentile(gaps, 99):.1e}",
                "Old scores above 1": sum(a["score"] > 1 for a, _ in part),
            }
        )
    print_table(model, rows)
    for item, (a, b) in zip(items, pairs, strict=True):
        if a["answer"] != b["answer"]:
            print(f"{item['question']!r}: {a} became {b}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--questions", type=int, default=1000)
    parser.add_argument("--record", action="store_true", help="run the old pipeline")
    options = parser.parse_args()
    cache = RUNS / "old-pipeline" / f"{Path(options.model).name}-{options.questions}.jsonl"
    step = record_old if options.record else compare
    step(options.model, examples(options.data, options.questions), cache)
